//! Who may ship lines: a pod that has a sidecar, and the operator.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use callward_engine::audit::Digest;
use http::{HeaderMap, StatusCode};
use k8s_openapi::api::core::v1 as core;
use kube::Api;
use parking_lot::Mutex;

use super::Store;
use super::database::Writer;
use crate::feed::{REMEMBER, Refusal, Reviewer, bearer};
use crate::server::{Reply, text};
use crate::world::Pod;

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

pub async fn identify(store: &Store, headers: &HeaderMap) -> Result<Arc<Writer>, Box<Reply>> {
    let refuse = |refusal: Refusal| Box::new(Reply::from(refusal));
    let token = bearer(headers).map_err(refuse)?;
    let (digest, writers) = (Digest::of(token.as_bytes()), &store.writers);
    if let Some((_, writer)) = writers.known.lock().get(&digest) {
        return Ok(writer.clone());
    }
    let identity = writers.reviewer.review(&store.client, token, false).await.map_err(refuse)?;
    let (uid, namespace, pod) = (identity.pod_uid, identity.pod.namespace, identity.pod.name);
    let writer = Arc::new(
        if namespace == store.settings.namespace && identity.service_account == store.settings.name
        {
            Writer::Operator { uid }
        } else {
            let pods = Api::<core::Pod>::namespaced(store.client.clone(), &namespace);
            let Ok(Ok(found)) = tokio::time::timeout(PATIENCE, pods.get_opt(&pod)).await else {
                return Err(refuse(Refusal::Unreviewed));
            };
            let found = found.and_then(|pod| Pod::from_json(serde_json::json!(pod)).ok());
            let found = found.filter(|pod| pod.uid == uid && pod.capture.is_some());
            let why = "the token's pod does not exist or has no sidecar";
            let workload = found.ok_or_else(|| text(StatusCode::FORBIDDEN, why))?.owner.to_string();
            Writer::Sidecar { uid, namespace, pod, workload }
        },
    );
    writers.known.lock().insert(digest, (Instant::now(), writer.clone()));
    Ok(writer)
}
