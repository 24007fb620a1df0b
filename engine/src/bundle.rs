//! Everything one sidecar needs in order to decide, as the operator sends it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::labels::Environment;
use crate::normalize::Cluster;
use crate::policy::Policy;

/// Where sidecars ask for their bundle.
pub const FEED_PATH: &str = "/v1/bundle";
/// The header in which a sidecar names the bundle that it enforces.
pub const ENFORCING_HEADER: &str = "callward-enforcing";
/// Where the sidecar takes the agent's traffic, on loopback.
pub const PROXY_PORT: u16 = 14100;
/// Where the sidecar serves its metrics and probes.
pub const ADMIN_PORT: u16 = 14101;
/// Where a pod's sidecar has a folder for each Secret that its policies name.
pub const SECRETS_DIR: &str = "/var/run/callward/secrets";
/// What points an agent at the sidecar, where no redirect does.
pub const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
/// What makes an agent trust the sidecar.
pub const TRUST_VARIABLES: [&str; 7] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
];
/// How long the operator holds a request for news before it answers that there is none.
pub const FEED_HOLD: std::time::Duration = std::time::Duration::from_secs(45);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bundle {
    pub environment: Environment,
    pub agent: Agent,
    pub cluster_domain: String,
    pub policies: Vec<Arc<Policy>>,
    /// Policies that may select this pod but do not compile. While there is one, all is denied.
    pub broken: Vec<String>,
    /// The pods behind declared Services, which no passthrough entry may open a way to.
    pub backends: Vec<SocketAddr>,
    /// The authorities that sign the operator's certificate, in PEM, so that sidecars follow a renewal.
    pub operator_ca: String,
    pub store: Option<Store>,
}

/// Where a sidecar ships its audit records. The store shows the operator's certificate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Store {
    /// A host and port.
    pub address: String,
    /// How much may wait for it.
    pub spool_bytes: usize,
}

/// Who is calling. The operator vouches for it; the agent has no say.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Agent {
    pub namespace: String,
    pub pod: String,
    pub service_account: String,
    pub workload: String,
    pub labels: BTreeMap<String, String>,
}

impl Bundle {
    /// A bundle for an agent outside any cluster.
    pub fn local(environment: Environment, policies: Vec<Policy>) -> Self {
        Self {
            environment,
            agent: Agent::default(),
            cluster_domain: Cluster::default().domain,
            policies: policies.into_iter().map(Arc::new).collect(),
            broken: Vec::new(),
            backends: Vec::new(),
            operator_ca: String::new(),
            store: None,
        }
    }

    pub fn cluster(&self) -> Cluster {
        Cluster { namespace: self.agent.namespace.clone(), domain: self.cluster_domain.clone() }
    }
}
