//! The operator's command line, which the chart writes.

use callward_engine::bundle::Store;
use callward_engine::labels::Environment;
use callward_engine::limits::Limits;
use callward_engine::normalize::Cluster;
use jiff::SignedDuration;
use serde_json::Value;

/// Where the operator serves its webhooks and the feed.
pub const TLS_PORT: u16 = 8443;
/// Where it serves its metrics and probes.
pub const ADMIN_PORT: u16 = 8080;
/// The audience of the tokens that the feed accepts.
pub const AUDIENCE: &str = "callward.dev";

/// Injects Callward's sidecar, feeds it policies and reports on them. Install it with the Helm chart.
///
/// `callward-operator store` runs the audit store instead.
#[derive(clap::Parser, Debug)]
#[command(version)]
pub struct Settings {
    /// The name of the operator's Service, service account, lease, Secret and webhook configurations
    #[arg(long)]
    pub name: String,
    #[arg(long, env = "POD_NAMESPACE")]
    pub namespace: String,
    #[arg(long, env = "POD_NAME")]
    pub pod: String,
    /// A token for the feed's audience, with which replicas ask each other for acknowledgements
    #[arg(long)]
    pub token_file: String,
    #[arg(long, default_value = "cluster.local")]
    pub cluster_domain: String,
    /// More values of the environment label, such as uat=pre_prod
    #[arg(long = "environment", value_name = "NAME=ENV", value_parser = alias)]
    pub environments: Vec<(String, Environment)>,
    #[arg(long)]
    pub sidecar_image: String,
    #[arg(long, default_value = "IfNotPresent")]
    pub sidecar_pull_policy: String,
    /// A Secret in the agent's namespace for pulling the sidecar's image
    #[arg(long = "sidecar-pull-secret", value_name = "NAME")]
    pub sidecar_pull_secrets: Vec<String>,
    #[arg(long, default_value_t = 14100)]
    pub sidecar_uid: u32,
    /// The sidecar's requests and limits, in JSON
    #[arg(long, default_value = "{}", value_parser = |json: &str| serde_json::from_str::<Value>(json))]
    pub sidecar_resources: Value,
    /// The sidecar's limits, such as bodyBytes=1048576,connections=64
    #[arg(long, default_value = "", value_parser = |text: &str| text.parse().map(|limits| SidecarLimits { text: text.into(), limits }))]
    pub limits: SidecarLimits,
    /// How often to make a new certificate authority
    #[arg(long, default_value = "2160h")]
    pub renew_every: SignedDuration,
    /// How long a new authority is trusted before it is used
    #[arg(long, default_value = "168h")]
    pub overlap: SignedDuration,
    /// How long a spent or expired approval is kept
    #[arg(long, default_value = "1h")]
    pub keep_approvals: SignedDuration,
    /// A folder with the files slackUrl, or webhookUrl and signingKey, or all three
    #[arg(long, value_name = "DIR")]
    pub notifications_dir: Option<std::path::PathBuf>,
    /// The audit store, to which sidecars and the operator ship their records
    #[arg(long, value_name = "HOST:PORT")]
    pub store_address: Option<String>,
    /// How many bytes of records may wait for the store in each pod
    #[arg(long, default_value_t = 4 << 20)]
    pub spool_bytes: usize,
    /// Serve the certificate that cert-manager keeps in the Secret NAME-issued
    #[arg(long)]
    pub cert_manager: bool,
    /// The emergency switch: put every policy in shadow mode, and restart nothing
    #[arg(long)]
    pub bypass: bool,
}

#[derive(Clone, Debug)]
pub struct SidecarLimits {
    pub text: String,
    pub limits: Limits,
}

fn alias(text: &str) -> Result<(String, Environment), &'static str> {
    (text
        .split_once('=')
        .and_then(|(name, environment)| Some((name.into(), Environment::from_name(environment)?))))
    .ok_or("write NAME=ENV, where ENV is development, staging, pre_prod or production")
}

impl Settings {
    /// Absent for a name that is not known, which counts as production.
    pub fn environment(&self, label: &str) -> Option<Environment> {
        let alias = self.environments.iter().find(|(name, _)| name.eq_ignore_ascii_case(label));
        alias.map(|&(_, environment)| environment).or_else(|| Environment::from_name(label))
    }

    /// The name that the API server and sidecars verify.
    pub fn host(&self) -> String {
        format!("{}.{}.svc", self.name, self.namespace)
    }

    pub fn cluster(&self, namespace: &str) -> Cluster {
        Cluster { namespace: namespace.into(), domain: self.cluster_domain.clone() }
    }

    pub fn store(&self) -> Option<Store> {
        self.store_address.clone().map(|address| Store { address, spool_bytes: self.spool_bytes })
    }

    /// The webhooks never cover these, so that they cannot block their own recovery.
    pub fn is_exempt(&self, namespace: &str) -> bool {
        namespace == self.namespace || namespace == "kube-system"
    }

    #[cfg(test)]
    pub fn for_tests(more: &[&str]) -> std::sync::Arc<Self> {
        let required = [
            "operator",
            "--name=callward",
            "--namespace=system",
            "--pod=one",
            "--token-file=token",
            "--sidecar-image=callward:1",
        ];
        std::sync::Arc::new(clap::Parser::parse_from(required.iter().chain(more)))
    }
}
