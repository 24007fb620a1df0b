//! Which cluster and namespace to ask, chosen as with kubectl and with the user's own identity.

use anyhow::{Context, anyhow};
use clap::{Arg, Args, Command};
use k8s_openapi::NamespaceResourceScope;
use kube::config::KubeConfigOptions;
use kube::{Api, Client, Config, Resource};

/// What it means when the API server does not know Callward's resources.
pub const NOT_INSTALLED: &str = "Callward is not installed in this cluster";

#[derive(Args, Default, PartialEq)]
pub struct Connection {
    /// The namespace [default: the context's]
    #[arg(short, long, global = true)]
    namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, global = true, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// The kubeconfig context [default: the current one]
    #[arg(long, global = true)]
    context: Option<String>,
}

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    /// Absent for every namespace.
    pub namespace: Option<String>,
}

impl Connection {
    /// For `callward -n shop status`. Clap hands these on to a command that has the same options,
    /// and the help of the other commands stays free of them.
    pub fn before_the_command() -> Vec<Arg> {
        let options = Self::augment_args(Command::default());
        options.get_arguments().map(|option| option.clone().global(false).hide(true)).collect()
    }

    pub async fn open(self) -> anyhow::Result<Cluster> {
        let config = match self.context {
            None => Config::infer().await.context("no cluster is configured")?,
            context => {
                Config::from_kubeconfig(&KubeConfigOptions { context, ..Default::default() })
                    .await?
            }
        };
        let namespace = self.namespace.unwrap_or_else(|| config.default_namespace.clone());
        let namespace = (!self.all_namespaces).then_some(namespace);
        Ok(Cluster { client: Client::try_from(config)?, namespace })
    }
}

impl Cluster {
    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        match &self.namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        }
    }

    pub fn place(&self) -> &str {
        self.namespace.as_deref().unwrap_or("any namespace")
    }
}

/// For an error that is no answer of the API server's.
pub fn cannot_reach(error: kube::Error) -> anyhow::Error {
    anyhow!("cannot reach the cluster: {}", anyhow!(error).root_cause())
}
