//! Looks names up with the system's resolver, and remembers the answers briefly.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use callward_engine::normalize::{Destination, Host};
use dns_lookup::{AddrInfoHints, LookupErrorKind, SockType};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

/// The time for which cluster DNS gives its answers by default.
const LIFETIME: Duration = Duration::from_secs(5);
const MOST_NAMES: usize = 1024;

/// DNS did not say whether the name exists.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NoAnswer;

type Lookup = Arc<OnceCell<Result<Vec<IpAddr>, NoAnswer>>>;

#[derive(Default)]
pub(crate) struct Resolver {
    lookups: Mutex<HashMap<String, (Instant, Lookup)>>,
}

impl Resolver {
    /// A name that does not exist has no addresses.
    pub async fn resolve(&self, destination: &Destination) -> Result<Vec<SocketAddr>, NoAnswer> {
        let with_port = |address: &IpAddr| SocketAddr::new(*address, destination.port);
        let name = match &destination.host {
            Host::Address(address) => return Ok(vec![with_port(address)]),
            Host::Name(name) => name,
        };
        let lookup = self.lookup(name);
        let answer = lookup.get_or_init(|| ask(name.clone())).await.as_deref();
        if !answer.is_ok_and(|addresses| !addresses.is_empty()) {
            // A Service may be about to exist, and must then be known at once.
            self.lookups.lock().remove(name);
        }
        answer.map(|addresses| addresses.iter().map(with_port).collect()).map_err(|_| NoAnswer)
    }

    /// Callers that ask at the same time share one lookup.
    fn lookup(&self, name: &str) -> Lookup {
        let mut lookups = self.lookups.lock();
        if let Some((_, lookup)) = lookups.get(name).filter(|(since, _)| since.elapsed() < LIFETIME)
        {
            return lookup.clone();
        }
        if lookups.len() == MOST_NAMES {
            lookups.clear();
        }
        let lookup = Lookup::default();
        lookups.insert(name.to_owned(), (Instant::now(), lookup.clone()));
        lookup
    }
}

async fn ask(name: String) -> Result<Vec<IpAddr>, NoAnswer> {
    let hints = AddrInfoHints { socktype: SockType::Stream.into(), ..AddrInfoHints::default() };
    let lookup = move || match dns_lookup::getaddrinfo(Some(&name), None, Some(hints)) {
        Ok(answers) => {
            Ok(answers.flatten().map(|answer| answer.sockaddr.ip().to_canonical()).collect())
        }
        Err(error) if matches!(error.kind(), LookupErrorKind::NoName | LookupErrorKind::NoData) => {
            Ok(Vec::new())
        }
        Err(_) => Err(NoAnswer),
    };
    tokio::task::spawn_blocking(lookup).await.unwrap_or(Err(NoAnswer))
}
