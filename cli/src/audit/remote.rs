//! The store, reached through the API server with a pass that the user's own rights create.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use callward_engine::audit::trail::{Filter, Inquiry, PASS_HEADER, Pass, Question, READ_PATH};
use callward_engine::policy::API_VERSION;
use http::Request;
use http::header::CONTENT_TYPE;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::connection::{Cluster, cannot_reach};
use crate::random;

const PATIENCE: Duration = Duration::from_secs(45);
const SECRET_BYTES: usize = 32;

#[derive(Clone)]
pub struct Remote {
    pub cluster: Cluster,
    ticket: Arc<Mutex<Option<Ticket>>>,
}

#[derive(Clone, Deserialize)]
struct Ticket {
    /// The path of the store's proxy, which the pass's definition fills in.
    store: String,
    #[serde(skip)]
    header: String,
}

impl Remote {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, ticket: Arc::default() }
    }

    pub async fn ask<T: DeserializeOwned>(
        &self,
        filter: &Filter,
        question: Question,
    ) -> anyhow::Result<T> {
        let namespace = self.cluster.namespace.clone().or_else(|| filter.namespace.clone());
        let inquiry = Inquiry { filter: Filter { namespace, ..filter.clone() }, question };
        let inquiry = serde_json::to_vec(&inquiry)?;
        let query: String = form_urlencoded::byte_serialize(&inquiry).collect();
        let asking = async {
            loop {
                let known = self.ticket.lock().clone();
                let (is_old, Ticket { store, header }) = match known {
                    Some(ticket) => (true, ticket),
                    None => (false, self.renew().await?),
                };
                let request = Request::get(format!("{store}{READ_PATH}?q={query}"));
                match self
                    .cluster
                    .client
                    .request(request.header(PASS_HEADER, header).body(Vec::new())?)
                    .await
                {
                    Err(kube::Error::Api(status)) if status.code == 401 && is_old => {
                        *self.ticket.lock() = None
                    }
                    answer => return answer.map_err(|error| failure("the audit store", error)),
                }
            }
        };
        tokio::time::timeout(PATIENCE, asking)
            .await
            .ok()
            .context("the audit store does not answer")?
    }

    async fn renew(&self) -> anyhow::Result<Ticket> {
        let namespace = self.cluster.namespace.as_deref();
        let mut created = self.create(namespace).await?;
        // The records of a namespace outlive it, and a pass cannot be made in one that is gone.
        if created.is_err() && namespace.is_some() {
            created = self.create(None).await?.or(created);
        }
        let ticket = created.map_err(|error| match error {
            kube::Error::Api(status) if status.is_forbidden() => {
                let place = namespace.unwrap_or("every namespace");
                anyhow!("you may not read the audit trail of {place}; that takes the callward-auditor role")
            }
            kube::Error::Api(status) if status.code == 404 && status.message.starts_with("namespaces") => {
                anyhow!(status.message)
            }
            kube::Error::Api(status) if status.code == 404 => {
                anyhow!("this cluster has no audit store; read a log with --file")
            }
            other => failure("the cluster", other),
        })?;
        *self.ticket.lock() = Some(ticket.clone());
        Ok(ticket)
    }

    async fn create(&self, namespace: Option<&str>) -> anyhow::Result<kube::Result<Ticket>> {
        let secret = random::hex(SECRET_BYTES)?;
        let (kind, path) = Pass::resource(namespace);
        let metadata = json!({"name": Pass::name(&secret)});
        let pass = json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata});
        let request = Request::post(path).header(CONTENT_TYPE, "application/json");
        let created = self.cluster.client.request(request.body(pass.to_string().into())?).await;
        let header = format!("{}/{secret}", namespace.unwrap_or_default());
        Ok(created.map(|ticket| Ticket { header, ..ticket }))
    }
}

fn failure(what: &str, error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!("cannot ask {what}: {}", status.message.trim()),
        other => cannot_reach(other),
    }
}
