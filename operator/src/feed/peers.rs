//! Sidecars acknowledge to whichever replica feeds them, so the leader asks the others.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http::request::Parts;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};

use crate::Operator;
use crate::identity::Caller;
use crate::server::{Reply, json, text};
use crate::settings::TLS_PORT;

/// Followed by the fingerprint that the asker saw last.
pub const ACKS_PATH: &str = "/v1/acknowledgements/";
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default, Serialize, Deserialize)]
struct Acknowledged {
    fingerprint: u64,
    /// A tag belongs to one pod, so no names are needed.
    tags: HashSet<String>,
}

pub async fn answer_peer(operator: &Operator, caller: &Caller, head: Parts) -> Reply {
    let identity = match caller.identify(operator, &head.headers, true).await {
        Ok(identity) => identity,
        Err(refusal) => return refusal.into(),
    };
    if !identity.runs_as(&operator.settings.namespace, &operator.settings.name) {
        return text(StatusCode::FORBIDDEN, "only the operator's replicas may ask");
    }
    let world = operator.world.read();
    let tags = || {
        let pods = world.namespaces.values().flat_map(|namespace| namespace.pods.values());
        pods.filter_map(|tracked| tracked.enforcing.as_ref())
    };
    let hash = |tag| BuildHasherDefault::<DefaultHasher>::new().hash_one(tag);
    let fingerprint = tags().map(hash).fold(0, u64::wrapping_add);
    let is_news = head.uri.path() != format!("{ACKS_PATH}{fingerprint}");
    json(&is_news.then(|| Acknowledged { fingerprint, tags: tags().cloned().collect() }))
}

#[derive(Default)]
pub struct Peers {
    /// By pod UID.
    replicas: HashMap<String, Peer>,
}

struct Peer {
    client: kube::Client,
    trust: Arc<str>,
    acknowledged: Acknowledged,
}

impl Peers {
    pub fn acknowledged(&self, tag: &str) -> bool {
        self.replicas.values().any(|peer| peer.acknowledged.tags.contains(tag))
    }

    /// Whether there was news. A replica that does not answer keeps what it said last.
    pub async fn refresh(&mut self, operator: &Operator) -> bool {
        let (settings, before) = (&operator.settings, self.replicas.len());
        let (trust, addresses): (_, HashMap<_, _>) = {
            let world = operator.world.read();
            let pods = world
                .namespaces
                .get(&settings.namespace)
                .into_iter()
                .flat_map(|namespace| &namespace.pods);
            let others = pods.filter(|(name, tracked)| {
                **name != settings.pod && tracked.pod.service_account == settings.name
            });
            (
                world.trust.clone(),
                others
                    .filter_map(|(_, tracked)| {
                        Some((tracked.pod.uid.clone(), tracked.pod.address?))
                    })
                    .collect(),
            )
        };
        self.replicas.retain(|uid, peer| addresses.contains_key(uid) && peer.trust == trust);
        let some_left = self.replicas.len() != before;
        for (uid, address) in addresses {
            if !self.replicas.contains_key(&uid)
                && let Ok(client) = connect(operator, SocketAddr::new(address, TLS_PORT), &trust)
            {
                self.replicas.insert(
                    uid,
                    Peer { client, trust: trust.clone(), acknowledged: Acknowledged::default() },
                );
            }
        }
        let news = futures::future::join_all(self.replicas.values_mut().map(Peer::refresh)).await;
        some_left || news.iter().any(Option::is_some)
    }
}

impl Peer {
    async fn refresh(&mut self) -> Option<()> {
        let request = http::Request::get(format!("{ACKS_PATH}{}", self.acknowledged.fingerprint))
            .body(Vec::new())
            .ok()?;
        let news: Option<Acknowledged> =
            tokio::time::timeout(PATIENCE, self.client.request(request)).await.ok()?.ok()?;
        self.acknowledged = news?;
        Some(())
    }
}

/// A client for whatever shows the operator's certificate: a replica, or the store.
pub fn connect(
    operator: &Operator,
    address: impl Display,
    trust: &str,
) -> anyhow::Result<kube::Client> {
    let mut config = kube::Config::new(format!("https://{address}").parse()?);
    config.root_cert = Some(
        CertificateDer::pem_slice_iter(trust.as_bytes())
            .flatten()
            .map(|der| der.to_vec())
            .collect(),
    );
    config.tls_server_name = Some(operator.settings.host());
    config.auth_info.token_file = Some(operator.settings.token_file.clone());
    Ok(config.try_into()?)
}
