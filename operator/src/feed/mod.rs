//! Gives each sidecar its bundle. A request names the bundle in force, and is held until there is another.

mod peers;

use callward_engine::bundle::{ENFORCING_HEADER, FEED_HOLD};
use http::header::{ETAG, IF_NONE_MATCH};
use http::{HeaderMap, StatusCode};

pub use self::peers::{ACKS_PATH, Peers, answer_peer, connect};
use crate::Operator;
use crate::identity::{Caller, Refusal};
use crate::server::{Reply, json, text};

pub async fn answer(operator: &Operator, caller: &Caller, headers: HeaderMap) -> Reply {
    let header = |name: &str| {
        headers
            .get(name)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default()
            .chars()
            .take(64)
            .collect()
    };
    let (seen, enforcing): (String, String) =
        (header(IF_NONE_MATCH.as_str()), header(ENFORCING_HEADER));
    let identity = match Box::pin(caller.identify(operator, &headers, enforcing.is_empty())).await {
        Ok(identity) => identity,
        Err(refusal) => return refusal.into(),
    };
    drop(headers);
    let held = async {
        loop {
            let (bundle, is_acknowledged, mut news) = {
                let world = operator.world.read();
                let found = world.pod(&identity.pod);
                let Some((namespace, tracked)) =
                    found.filter(|(_, tracked)| identity.is_sidecar_of(&tracked.pod))
                else {
                    return Refusal::NoSidecar.into();
                };
                let is_news =
                    world.assignment(&identity.pod.namespace, namespace, tracked).tag != seen;
                let bundle = is_news.then(|| world.bundle(&identity.pod)).flatten();
                (bundle, tracked.enforcing.as_ref() == Some(&enforcing), tracked.news())
            };
            if !is_acknowledged {
                operator.update(|world| world.acknowledge(&identity.pod, &enforcing));
            }
            if let Some((tag, bundle)) = bundle {
                let mut reply = json(&bundle);
                reply.headers_mut().extend(tag.parse().map(|tag| (ETAG, tag)));
                return reply;
            }
            // The channel closes when the pod is deleted, which the next turn reports.
            let _ = news.changed().await;
        }
    };
    let held =
        operator.life.stopping.run_until_cancelled(tokio::time::timeout(FEED_HOLD, held)).await;
    held.and_then(Result::ok).unwrap_or_else(|| text(StatusCode::NOT_MODIFIED, ""))
}
