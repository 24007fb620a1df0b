//! Makes, joins and spends ToolApprovals for sidecars. Any replica can: the API server settles races.

mod ledger;
mod notify;
mod outbox;
mod tend;

use callward_crds::ToolApproval;
use callward_engine::approval::{
    Caller as Agent, Entry, Escalation, Phase, Placement, Redemption, Ticket, place,
};
use callward_engine::audit::Digest;
use callward_engine::bundle::FEED_HOLD;
use futures::TryFutureExt;
use http::header::IF_NONE_MATCH;
use http::{HeaderMap, Method, Request, StatusCode};
use hyper::body::Incoming;
use jiff::Timestamp;
use kube::Api;
use kube::api::Patch;
use serde_json::{Value, json};

pub use self::ledger::Ledger;
pub use self::notify::Channel;
pub use self::outbox::{Outbox, ship};
pub use self::tend::tend;
use crate::Operator;
use crate::identity::Caller;
use crate::server::{Reply, json, read_json, text};
use crate::world::Key;

/// An escalation's texts are bounded well below this.
const LARGEST_REQUEST: usize = 192 * 1024;
/// Each lost race teaches the ledger something, so few tries are needed.
const MOST_TRIES: usize = 8;

/// A sidecar, as TokenReview and the API server's record of its pod describe it.
struct Asker {
    namespace: String,
    agent: Agent,
    /// A pod or a Job that is made again under the same name is another workload.
    owner_uid: Option<String>,
    /// Changes when the webhooks are put back, so that no vote cast while they were away counts.
    webhooks: Option<String>,
}

impl Asker {
    fn binding(&self, call: &Escalation) -> String {
        call.binding(&(
            &self.namespace,
            &self.agent.workload,
            &self.agent.service_account,
            &self.owner_uid,
            &self.webhooks,
        ))
    }

    fn key(&self, name: &str) -> Key {
        Key { namespace: self.namespace.clone(), name: name.into() }
    }
}

fn api(operator: &Operator, namespace: &str) -> Api<ToolApproval> {
    Api::namespaced(operator.client.clone(), namespace)
}

/// Tells the ledger the result, so that this replica need not wait for its watch.
async fn patch_status(operator: &Operator, entry: &Entry, patch: Value) -> kube::Result<()> {
    let api = api(operator, &entry.namespace);
    let patched = api.patch_status(&entry.name, &Default::default(), &Patch::Merge(patch)).await?;
    operator.ledger.learn(patched);
    Ok(())
}

pub async fn answer(operator: &Operator, caller: &Caller, request: Request<Incoming>) -> Reply {
    let (head, body) = request.into_parts();
    let asker = match identify(operator, caller, &head.headers).await {
        Ok(asker) => asker,
        Err(refusal) => return *refusal,
    };
    let ticket = match head.method {
        Method::GET => return news(operator, &asker, &head.headers).await,
        Method::POST => {
            read_json(body, LARGEST_REQUEST).and_then(|call| ask(operator, &asker, call)).await
        }
        _ => read_json(body, LARGEST_REQUEST)
            .and_then(|redemption| spend(operator, &asker, redemption))
            .await
            .map(Some),
    };
    match ticket {
        Ok(Some(ticket)) => json(&ticket),
        Ok(None) => text(StatusCode::TOO_MANY_REQUESTS, "there are too many approvals"),
        Err(error) => text(StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}")),
    }
}

async fn identify(
    operator: &Operator,
    caller: &Caller,
    headers: &HeaderMap,
) -> Result<Asker, Box<Reply>> {
    let identity = caller
        .identify(operator, headers, true)
        .await
        .map_err(|refusal| Box::new(refusal.into()))?;
    let world = operator.world.read();
    let pod = world.pod(&identity.pod).map(|(_, tracked)| &tracked.pod);
    // Only the webhooks stand between a patch and a forged vote.
    let pod = pod.filter(|pod| identity.is_sidecar_of(pod) && world.injector.is_some());
    let pod = pod.ok_or_else(|| {
        Box::new(text(
            StatusCode::FORBIDDEN,
            "the token's pod has no sidecar, or the webhooks are missing",
        ))
    })?;
    Ok(Asker {
        namespace: identity.pod.namespace.clone(),
        agent: Agent {
            workload: pod.owner.to_string(),
            pod: identity.pod.name.clone(),
            service_account: pod.service_account.clone(),
        },
        owner_uid: pod.owner.uid.clone(),
        webhooks: world.injector.clone(),
    })
}

/// Waits until the workload's board differs from the one that the sidecar has.
async fn news(operator: &Operator, asker: &Asker, headers: &HeaderMap) -> Reply {
    let board = || operator.ledger.board(&asker.namespace, &asker.agent.workload, Timestamp::now());
    let mut changes = operator.ledger.changes();
    let differs = async {
        while headers
            .get(IF_NONE_MATCH)
            .is_some_and(|known| *known == Digest::of_json(&board()).short())
        {
            let _ = changes.changed().await;
        }
    };
    operator.life.stopping.run_until_cancelled(tokio::time::timeout(FEED_HOLD, differs)).await;
    json(&board())
}

/// Absent if there is no room for another approval.
async fn ask(
    operator: &Operator,
    asker: &Asker,
    call: Escalation,
) -> anyhow::Result<Option<Ticket>> {
    let (ledger, api) = (&operator.ledger, api(operator, &asker.namespace));
    let most_pending = operator.settings.limits.limits.pending_approvals;
    // One at a time, so that a burst cannot slip past the caps.
    let _turn = ledger.asking.lock().await;
    for _ in 0..MOST_TRIES {
        let (own, now) =
            (ledger.of_workload(&asker.namespace, &asker.agent.workload), Timestamp::now());
        let request = (asker.agent.clone(), call.clone(), asker.binding(&call));
        let mut entry =
            match place(own.iter().map(|stored| &stored.entry), request, most_pending, now) {
                Ok(Placement::Join(entry)) => return Ok(Some(entry.ticket(now))),
                Ok(Placement::Create(entry)) if ledger.has_room(&asker.namespace, most_pending) => {
                    entry
                }
                Ok(Placement::Create(_)) | Err(_) => return Ok(None),
            };
        entry.namespace.clone_from(&asker.namespace);
        match api.create(&Default::default(), &ToolApproval::of(&entry)).await {
            Ok(created) => {
                ledger.learn(created);
                operator.metrics.approvals(Phase::Pending).inc();
                return Ok(Some(Ticket { is_new: true, ..entry.ticket(now) }));
            }
            Err(kube::Error::Api(status)) if status.is_already_exists() => {
                ledger.learn(api.get(&entry.name).await?)
            }
            Err(error) => return Err(error.into()),
        }
    }
    anyhow::bail!("an object that is not this call's approval has its name")
}

/// The write names the resource version that was read, so only one of any number of racers succeeds.
async fn spend(
    operator: &Operator,
    asker: &Asker,
    redemption: Redemption,
) -> anyhow::Result<Ticket> {
    let api = api(operator, &asker.namespace);
    let (binding, name) = (asker.binding(&redemption.call), &redemption.name);
    let cached = operator.ledger.get(&asker.key(name));
    let mut known = cached.clone();
    for _ in 0..MOST_TRIES {
        let is_cached = known.is_some();
        if !is_cached {
            let Some(current) = api.get_opt(name).await? else {
                cached.iter().for_each(|stored| operator.ledger.forget(stored));
                break;
            };
            known = ledger::Stored::of(current);
        }
        let Some(stored) = known.take() else { break };
        let mut entry = stored.entry.clone();
        let ticket = entry.spend(&binding, &redemption, Timestamp::now());
        if entry.spent == stored.entry.spent {
            // The other replica may have seen an answer that this one's watch has not brought yet.
            if is_cached && entry.spent.is_none() {
                continue;
            }
            return Ok(ticket);
        }
        let patch = json!({"metadata": {"resourceVersion": stored.version}, "status": {"spent": entry.spent}});
        match patch_status(operator, &entry, patch).await {
            Ok(()) => return Ok(ticket),
            Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(redemption.void())
}
