//! Destinations that are relayed without being judged.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::normalize::{Cluster, Destination, Host};
use crate::policy::{self, FieldError};

#[derive(Clone, Debug)]
pub(crate) enum Passthrough {
    Name { declared: Destination, canonical: Destination },
    Range { network: IpNet, port: u16 },
}

impl Passthrough {
    pub(super) fn compile(
        entry: &policy::Passthrough,
        cluster: &Cluster,
    ) -> Result<Self, FieldError> {
        let port = entry.port;
        match (&entry.host, &entry.cidr) {
            _ if port == 0 => Err(FieldError::new("port", "must be from 1 to 65535")),
            (Some(text), None) => match Host::parse(text) {
                Some(Host::Address(address)) => Ok(Self::Range { network: address.into(), port }),
                Some(host) => {
                    let declared = Destination { host, port };
                    Ok(Self::Name { canonical: declared.canonical(cluster), declared })
                }
                None => Err(FieldError::new(
                    "host",
                    format!("{text:?} is not a host name; leave out any scheme, port or pattern"),
                )),
            },
            (None, Some(text)) => (text
                .parse()
                .or_else(|_| text.parse::<IpAddr>().map(IpNet::from)))
            .map(|network| Self::Range { network, port })
            .map_err(|_| {
                FieldError::new("cidr", format!("{text:?} is not a range such as 10.20.0.0/24"))
            }),
            _ => Err(FieldError::new("host", "give either host or cidr")),
        }
    }

    /// `destination` is canonical.
    pub fn covers(&self, destination: &Destination) -> bool {
        match (self, &destination.host) {
            (Self::Name { canonical, .. }, _) => canonical == destination,
            (Self::Range { network, port }, Host::Address(address)) => {
                *port == destination.port && network.contains(address)
            }
            (Self::Range { .. }, Host::Name(_)) => false,
        }
    }

    pub fn port(&self) -> u16 {
        match self {
            Self::Name { declared, .. } => declared.port,
            Self::Range { port, .. } => *port,
        }
    }
}
