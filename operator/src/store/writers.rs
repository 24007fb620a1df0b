//! Who may ship lines: a pod that has a sidecar, and the operator.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use callward_engine::audit::Digest;
use http::HeaderMap;
use k8s_openapi::api::core::v1 as core;
use kube::Api;
use parking_lot::Mutex;

use super::Store;
use super::database::Writer;
use crate::identity::{Identity, REMEMBER, Refusal, Reviewer, bearer};
use crate::world::{Key, Pod};

const PATIENCE: Duration = Duration::from_secs(10);

/// Reviews are remembered across connections, so that a pod that was just deleted can still ship its
/// last lines.
#[derive(Default)]
pub struct Writers {
    reviewer: Reviewer,
    known: Mutex<HashMap<Digest, (Instant, Arc<Writer>)>>,
}

impl Writers {
    pub fn forget_old(&self) {
        self.known.lock().retain(|_, (since, _)| since.elapsed() < REMEMBER);
    }
}

pub async fn identify(store: &Store, headers: &HeaderMap) -> Result<Arc<Writer>, Refusal> {
    let token = bearer(headers)?;
    let (digest, writers) = (Digest::of(token.as_bytes()), &store.writers);
    if let Some((_, writer)) = writers.known.lock().get(&digest) {
        return Ok(writer.clone());
    }
    let identity = writers.reviewer.review(&store.client, token, false).await?;
    let writer = Arc::new(writer(store, identity).await?);
    writers.known.lock().insert(digest, (Instant::now(), writer.clone()));
    Ok(writer)
}

async fn writer(store: &Store, identity: Identity) -> Result<Writer, Refusal> {
    if identity.runs_as(&store.settings.namespace, &store.settings.name) {
        return Ok(Writer::Operator { uid: identity.pod_uid });
    }
    let pods = Api::<core::Pod>::namespaced(store.client.clone(), &identity.pod.namespace);
    let Ok(Ok(found)) = tokio::time::timeout(PATIENCE, pods.get_opt(&identity.pod.name)).await
    else {
        return Err(Refusal::Unreviewed);
    };
    let found = found.and_then(|pod| Pod::from_json(serde_json::json!(pod)).ok());
    let pod = found.filter(|pod| identity.is_sidecar_of(pod)).ok_or(Refusal::NoSidecar)?;
    let Key { namespace, name } = identity.pod;
    Ok(Writer::Sidecar { uid: pod.uid, namespace, pod: name, workload: pod.owner.to_string() })
}
