//! Where a call goes, in one spelling.

use std::fmt::{self, Display};
use std::net::{IpAddr, SocketAddr};

use http::uri::Authority;

/// What it takes to see that `ops`, `ops.tools` and `ops.tools.svc.cluster.local` are one host.
#[derive(Clone, Debug)]
pub struct Cluster {
    /// The pod's namespace. Empty outside a cluster.
    pub namespace: String,
    pub domain: String,
}

impl Default for Cluster {
    fn default() -> Self {
        Self { namespace: String::new(), domain: "cluster.local".into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    /// In lower case, without a final dot.
    Name(String),
    Address(IpAddr),
}

impl Host {
    pub fn parse(text: &str) -> Option<Self> {
        let unbracketed = text.strip_prefix('[').and_then(|text| text.strip_suffix(']'));
        if let Ok(address) = unbracketed.unwrap_or(text).parse::<IpAddr>() {
            return Some(Self::Address(address.to_canonical()));
        }
        let name = text.strip_suffix('.').unwrap_or(text);
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        (name.len() <= 253 && name.split('.').all(is_label))
            .then(|| Self::Name(name.to_ascii_lowercase()))
    }

    /// The same host, with a Service spelled `name.namespace`.
    pub fn canonical(&self, cluster: &Cluster) -> Self {
        let Self::Name(name) = self else { return self.clone() };
        if !name.contains('.') && !cluster.namespace.is_empty() && !self.is_loopback() {
            return Self::Name(format!("{name}.{}", cluster.namespace));
        }
        let in_cluster = name.strip_suffix(&cluster.domain).and_then(|name| name.strip_suffix('.'));
        let service = in_cluster.unwrap_or(name).strip_suffix(".svc");
        let service = service.filter(|service| service.split('.').count() == 2);
        Self::Name(service.unwrap_or(name).to_owned())
    }

    /// The name and namespace, if this canonical host could be a Service.
    pub fn service(&self) -> Option<(&str, &str)> {
        let Self::Name(name) = self else { return None };
        name.split_once('.').filter(|(_, namespace)| !namespace.contains('.'))
    }

    /// Every way to write this canonical host, for patterns to match.
    pub(crate) fn spellings(&self, cluster: &Cluster) -> Vec<String> {
        let mut spellings = vec![self.to_string()];
        if let Some((name, namespace)) = self.service() {
            spellings.extend([format!("{self}.svc"), format!("{self}.svc.{}", cluster.domain)]);
            spellings.extend((namespace == cluster.namespace).then(|| name.to_owned()));
        }
        spellings
    }

    /// Only a policy's server can have such a host, as in `*.example.com`.
    pub fn is_wildcard(&self) -> bool {
        matches!(self, Self::Name(name) if name.starts_with('*'))
    }

    /// The wildcards that cover this host, longest first.
    pub(crate) fn wildcards(&self) -> impl Iterator<Item = Self> {
        let name = if let Self::Name(name) = self { name.as_str() } else { "" };
        name.match_indices('.')
            .filter_map(|(dot, _)| Some(Self::Name(format!("*{}", name.get(dot..)?))))
    }

    /// Whether this is the host, or a wildcard that covers it.
    pub(crate) fn covers(&self, host: &Self) -> bool {
        self == host || self.is_wildcard() && host.wildcards().any(|wildcard| wildcard == *self)
    }

    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost",
            Self::Address(address) => address.is_loopback() || address.is_unspecified(),
        }
    }
}

impl Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

impl Destination {
    /// Reads `host` or `host:port`. User information has no place in either.
    pub fn parse(authority: &str, default_port: u16) -> Option<Self> {
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !authority.ends_with(']') => {
                let digits = port.bytes().all(|byte| byte.is_ascii_digit());
                (host, port.parse().ok().filter(|&port| digits && port != 0)?)
            }
            _ => (authority, default_port),
        };
        if host.contains(':') && !host.starts_with('[') {
            return None;
        }
        Some(Self { host: Host::parse(host)?, port })
    }

    pub fn canonical(&self, cluster: &Cluster) -> Self {
        Self { host: self.host.canonical(cluster), port: self.port }
    }
}

impl From<SocketAddr> for Destination {
    fn from(address: SocketAddr) -> Self {
        Self { host: Host::Address(address.ip().to_canonical()), port: address.port() }
    }
}

impl Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Address(address) => SocketAddr::new(*address, self.port).fmt(f),
            name => write!(f, "{name}:{}", self.port),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub tls: bool,
    pub destination: Destination,
}

impl Origin {
    pub fn default_port(tls: bool) -> u16 {
        if tls { 443 } else { 80 }
    }

    /// Where tools that never use the network are. No request can name port 0.
    pub fn local() -> Self {
        Self {
            tls: false,
            destination: Destination { host: Host::Name("localhost".into()), port: 0 },
        }
    }

    pub fn is_local(&self) -> bool {
        self.destination.port == 0
    }

    /// The origin that an absolute `http` or `https` URL names.
    pub fn of_url(url: &http::Uri) -> Option<Self> {
        let tls = match url.scheme_str()? {
            "https" => true,
            "http" => false,
            _ => return None,
        };
        let authority = url.authority().map(Authority::as_str)?;
        Some(Self { tls, destination: Destination::parse(authority, Self::default_port(tls))? })
    }

    pub fn canonical(&self, cluster: &Cluster) -> Self {
        Self { tls: self.tls, destination: self.destination.canonical(cluster) }
    }
}

/// As a URL, without the scheme's usual port.
impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, usual_port) = if self.tls { ("https", ":443") } else { ("http", ":80") };
        let address = self.destination.to_string();
        write!(f, "{scheme}://{}", address.strip_suffix(usual_port).unwrap_or(&address))
    }
}
