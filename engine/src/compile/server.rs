//! A declared server.

use std::sync::Arc;

use http::{HeaderValue, Uri};
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;

use super::check_names;
use super::tool::{Catalogue, Setting, Tool};
use crate::condition::Scope;
use crate::contract::{self, Credential};
use crate::labels::{AgentClass, Environment};
use crate::limits::Limits;
use crate::normalize::{Cluster, Host, Origin, Path, mcp};
use crate::policy::{self, FieldError, Protocol};
use crate::score::Factors;

#[derive(Debug)]
pub struct Server {
    pub name: String,
    pub protocol: Protocol,
    /// As the policy spells it. This is what the sidecar dials, unless it is a wildcard.
    pub declared: Origin,
    /// The `Host` header that goes with `declared`.
    pub authority: HeaderValue,
    /// In its canonical spelling.
    pub origin: Origin,
    /// The URL's path, without a final slash.
    pub path: String,
    /// The only authorities to trust for this server. Empty for the usual ones.
    pub authorities: Arc<[CertificateDer<'static>]>,
    /// Its own and its tools'. No reply of the server may show any of them.
    pub credentials: Vec<Arc<Credential>>,
    /// Whether the result of some tool has to be shaped.
    pub shapes_results: bool,
    /// Whether it has credentials, bindings or shaping, which apply in shadow mode too.
    pub(crate) alters_calls: bool,
    pub(crate) shows_denied_tools: bool,
    pub(crate) credential: Option<Arc<Credential>>,
    /// For a wildcard, with some label in place of the `*`.
    pub(crate) url: Uri,
    /// The labels of a plain read.
    pub(crate) factors: Factors,
    pub(crate) tools: Catalogue,
    pub(crate) reads: Vec<Arc<Tool>>,
}

impl Server {
    pub(super) fn compile(
        server: &policy::Server,
        agent_class: AgentClass,
        scope: Scope,
        cluster: &Cluster,
        limits: &Limits,
    ) -> Result<Self, FieldError> {
        let Address { url, declared, authority, path } =
            Address::of(server, cluster).map_err(|cause| FieldError::new("url", cause))?;
        let factors = Factors {
            environment: server.environment.unwrap_or(Environment::Development),
            data_class: server.data_class,
            agent_class,
            ..Factors::MILDEST
        };
        // A name can stand for several entries that tell their calls apart.
        let names = server.tools.iter().map(|it| (&it.name, (&it.when, it.operation)));
        check_names("tools", names, true)?;
        let shared = contract::Contract::of_server(server)?;
        let tools =
            Catalogue::compile(&Setting { written: server, path: &path, factors, scope, limits })?;
        contract::check_references(server, &tools)?;
        let reads = mcp::READS.iter().filter(|_| server.protocol == Protocol::Mcp).map(|name| {
            let mut read = Tool::plain(name, factors);
            read.contract.clone_from(&shared);
            Arc::new(read)
        });
        let contracts =
            || tools.all.iter().filter_map(|tool| tool.contract.as_ref()).chain(&shared);
        let mut credentials: Vec<_> = contracts().filter_map(|it| it.credential.clone()).collect();
        credentials.sort_by(|a, b| a.file.cmp(&b.file));
        credentials.dedup();
        if !credentials.is_empty() && declared.destination.host.is_wildcard() {
            let cause = "a server with credentials cannot be a wildcard, as the agent would choose who gets them";
            return Err(FieldError::new("url", cause));
        }
        if !credentials.is_empty() && tools.all.iter().any(|tool| tool.upgrade) {
            let cause = "a server with credentials can have no tool with upgrade, as an echo could not be caught";
            return Err(FieldError::new("tools", cause));
        }
        if server.show_denied_tools && server.protocol != Protocol::Mcp {
            return Err(FieldError::new("showDeniedTools", "only an mcp server has this field"));
        }
        let authorities = server.tls.as_ref().map(|tls| parse_authorities(&tls.ca, declared.tls));
        Ok(Self {
            name: server.name.clone(),
            protocol: server.protocol,
            origin: declared.canonical(cluster),
            declared,
            authority,
            url,
            authorities: authorities.transpose()?.unwrap_or_default().into(),
            credentials,
            shapes_results: contracts().any(|contract| contract.shape.is_some()),
            shows_denied_tools: server.show_denied_tools,
            alters_calls: contracts().any(|contract| contract.alters_calls()),
            credential: shared.as_ref().and_then(|shared| shared.credential.clone()),
            factors,
            reads: reads.collect(),
            tools,
            path,
        })
    }

    /// Whether this is the API of the pod's own cluster.
    pub fn is_kubernetes(&self) -> bool {
        self.origin.tls && self.origin.destination.host.service() == Some(("kubernetes", "default"))
    }

    pub fn is_wildcard(&self) -> bool {
        self.origin.destination.host.is_wildcard()
    }

    pub(crate) fn all_tools(&self) -> impl Iterator<Item = &Arc<Tool>> {
        self.tools.all.iter().chain(&self.reads)
    }
}

struct Address {
    url: Uri,
    declared: Origin,
    authority: HeaderValue,
    path: String,
}

impl Address {
    fn of(server: &policy::Server, cluster: &Cluster) -> Result<Self, String> {
        match (server.protocol, server.url.as_str()) {
            (Protocol::Local, "") => Ok(Self {
                url: Uri::from_static(crate::normalize::local::PATH),
                declared: Origin::local(),
                authority: HeaderValue::from_static("localhost"),
                path: crate::normalize::local::path_of(&server.name),
            }),
            (Protocol::Local, _) => Err("a local server has none".into()),
            (_, "") => Err("is required".into()),
            (_, url) if url.contains("://*.") => Self::wildcard(url, cluster),
            (_, url) => Self::parse(url),
        }
    }

    fn wildcard(text: &str, cluster: &Cluster) -> Result<Self, String> {
        let mut address = Self::parse(&text.replacen("://*.", "://x.", 1))?;
        let host = &mut address.declared.destination.host;
        let name = host.canonical(cluster).to_string();
        // With less, a namespace of Services could not be told from a top-level domain.
        if name.split('.').count() < 3 {
            return Err(
                "a wildcard needs a domain such as *.example.com, and cannot cover Services".into(),
            );
        }
        *host = Host::Name(name.replacen('x', "*", 1));
        Ok(address)
    }

    fn parse(text: &str) -> Result<Self, String> {
        // The text is not repeated here, as a URL can carry a password or a key.
        if text.contains(['?', '#', '{', '*', '@']) {
            return Err("must be a plain address, without a user, query or fragment, and with a * only as its host's first label".into());
        }
        let parsed = text.parse::<Uri>().ok().and_then(|url| {
            let authority = HeaderValue::from_str(url.authority()?.as_str()).ok()?;
            Some((Origin::of_url(&url)?, authority, url))
        });
        let (declared, authority, url) = parsed
            .ok_or_else(|| format!("{text:?} is not a URL such as https://host:port/path"))?;
        let path = Path::parse(url.path()).map_err(|fault| fault.detail)?;
        Ok(Self { url, declared, authority, path: path.plain.trim_end_matches('/').to_owned() })
    }
}

fn parse_authorities(pem: &str, tls: bool) -> Result<Vec<CertificateDer<'static>>, FieldError> {
    let certificates =
        CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    let cause = match certificates {
        _ if !tls => "has no effect unless the url starts with https://",
        _ if pem.contains("PRIVATE KEY") => "holds a private key; give certificates only",
        Ok(certificates) if !certificates.is_empty() => return Ok(certificates),
        _ => "must be PEM text that starts with -----BEGIN CERTIFICATE-----",
    };
    Err(FieldError::new("tls.ca", cause))
}
