//! A declared server and its tools.

use std::collections::HashMap;
use std::sync::Arc;

use http::{HeaderValue, Uri};
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;

use super::{check_names, each, http_method};
use crate::labels::{Action, AgentClass, Environment};
use crate::normalize::{Cluster, Origin, Outline, Path, mcp};
use crate::policy::{self, FieldError, Protocol};
use crate::score::Factors;

#[derive(Debug)]
pub struct Server {
    pub name: String,
    pub protocol: Protocol,
    /// As the policy spells it. This is what the sidecar dials.
    pub declared: Origin,
    /// The `Host` header that goes with `declared`.
    pub authority: HeaderValue,
    /// In its canonical spelling.
    pub origin: Origin,
    /// The URL's path, without a final slash.
    pub path: String,
    /// The only authorities to trust for this server. Empty for the usual ones.
    pub authorities: Arc<[CertificateDer<'static>]>,
    pub(crate) url: Uri,
    /// The labels of a plain read.
    pub(crate) factors: Factors,
    pub(crate) tools: HashMap<String, Arc<Tool>>,
    pub(crate) reads: Vec<Arc<Tool>>,
}

#[derive(Debug)]
pub struct Tool {
    pub name: String,
    pub(crate) factors: Factors,
    pub(crate) upgrade: bool,
    pub(crate) outline: Outline,
}

impl Server {
    pub(super) fn compile(
        server: &policy::Server,
        agent_class: AgentClass,
        cluster: &Cluster,
    ) -> Result<Self, FieldError> {
        let (url, declared, authority, path) =
            parse_url(&server.url).map_err(|cause| FieldError::new("url", cause))?;
        let factors = Factors {
            environment: server.environment.unwrap_or(Environment::Development),
            data_class: server.data_class,
            agent_class,
            ..Factors::MILDEST
        };
        check_names("tools", server.tools.iter().map(|tool| &tool.name))?;
        let tools = each("tools", &server.tools, |_, tool| {
            Ok((tool.name.clone(), Arc::new(Tool::compile(tool, server.protocol, factors)?)))
        })?;
        let reads = mcp::READS.iter().filter(|_| server.protocol == Protocol::Mcp);
        let read = |name: &&str| Arc::new(Tool::new(name, factors, false));
        let authorities = server.tls.as_ref().map(|tls| parse_authorities(&tls.ca, declared.tls));
        Ok(Self {
            name: server.name.clone(),
            protocol: server.protocol,
            origin: declared.canonical(cluster),
            declared,
            authority,
            path,
            url,
            authorities: authorities.transpose()?.unwrap_or_default().into(),
            factors,
            tools: tools.into_iter().collect(),
            reads: reads.map(read).collect(),
        })
    }

    pub(crate) fn all_tools(&self) -> impl Iterator<Item = &Arc<Tool>> {
        self.tools.values().chain(&self.reads)
    }
}

impl Tool {
    fn new(name: &str, factors: Factors, upgrade: bool) -> Self {
        Self { name: name.to_owned(), factors, upgrade, outline: Outline::of(name) }
    }

    fn compile(
        tool: &policy::Tool,
        protocol: Protocol,
        server: Factors,
    ) -> Result<Self, FieldError> {
        let action = match protocol {
            Protocol::Http => tool.action.unwrap_or(Action::of_method(&tool.http_method()?)),
            Protocol::Mcp => {
                let http_fields = [
                    ("method", tool.method.is_some()),
                    ("path", tool.path.is_some()),
                    ("upgrade", tool.upgrade),
                ];
                if let Some((field, _)) = http_fields.into_iter().find(|&(_, is_set)| is_set) {
                    return Err(FieldError::new(
                        field,
                        "only a tool on an http server has this field",
                    ));
                }
                let cause =
                    "is required for an MCP tool: read, create, write, external, delete or grant";
                tool.action.ok_or_else(|| FieldError::new("action", cause))?
            }
        };
        let factors = Factors {
            action,
            data_class: tool.data_class.unwrap_or(server.data_class),
            domain: tool.domain,
            irreversible: tool.irreversible,
            ..server
        };
        Ok(Self::new(&tool.name, factors, tool.upgrade))
    }
}

impl policy::Tool {
    pub(super) fn http_method(&self) -> Result<http::Method, FieldError> {
        (self.method.as_deref().ok_or_else(|| "is required for a tool on an http server".into()))
            .and_then(http_method)
            .map_err(|cause| FieldError::new("method", cause))
    }
}

fn parse_url(text: &str) -> Result<(Uri, Origin, HeaderValue, String), String> {
    // The text is not repeated here, as a URL can carry a password or a key.
    if text.contains(['?', '#', '{', '*', '@']) {
        return Err("must be a plain address, without a user, query, fragment or pattern".into());
    }
    let parsed = text.parse::<Uri>().ok().and_then(|url| {
        let authority = HeaderValue::from_str(url.authority()?.as_str()).ok()?;
        Some((Origin::of_url(&url)?, authority, url))
    });
    let (origin, authority, url) =
        parsed.ok_or_else(|| format!("{text:?} is not a URL such as https://host:port/path"))?;
    let path = Path::parse(url.path()).map_err(|fault| fault.detail)?;
    Ok((url, origin, authority, path.plain.trim_end_matches('/').to_owned()))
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
