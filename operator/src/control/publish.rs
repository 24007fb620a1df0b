//! Writes what the leader found: to status, to Events and to metrics.

use std::sync::Arc;

use callward_crds::{ClusterToolPolicy, PolicyStatus, Problem, ProblemReason, ToolPolicy};
use callward_engine::policy::{API_VERSION, Kind};
use futures::StreamExt;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::runtime::events::{Event, EventType, Recorder};
use serde_json::json;

use super::census::Census;
use super::rollout::{Progress, Rollouts};
use crate::Operator;
use crate::metrics::Metrics;
use crate::world::StoredPolicy;

const WRITES_AT_ONCE: usize = 4;
/// The API server refuses a longer note.
const LONGEST_NOTE: usize = 1024;

pub async fn statuses(operator: &Operator, mut statuses: Vec<(Arc<StoredPolicy>, PolicyStatus)>) {
    statuses.retain(|(policy, status)| policy.status.lock().as_ref() != Some(status));
    let write = async |(policy, status): (Arc<StoredPolicy>, PolicyStatus)| {
        if let Err(error) = write_status(operator, &policy, status).await {
            tracing::warn!(
                "cannot write the status of {} in {:?}: {error}",
                policy.title(),
                policy.key.namespace
            );
        }
    };
    futures::stream::iter(statuses).for_each_concurrent(WRITES_AT_ONCE, write).await;
}

async fn write_status(
    operator: &Operator,
    policy: &StoredPolicy,
    status: PolicyStatus,
) -> kube::Result<()> {
    let (client, key) = (operator.client.clone(), &policy.key);
    let (api, namespace): (Api<DynamicObject>, _) = match policy.kind {
        Kind::ToolPolicy => (
            Api::namespaced_with(client, &key.namespace, &ApiResource::erase::<ToolPolicy>(&())),
            Some(key.namespace.clone()),
        ),
        Kind::ClusterToolPolicy => {
            (Api::all_with(client, &ApiResource::erase::<ClusterToolPolicy>(&())), None)
        }
    };
    let patch = json!({"apiVersion": API_VERSION, "kind": policy.kind, "metadata": {"uid": policy.uid}, "status": status});
    api.patch_status(&key.name, &PatchParams::apply("callward").force(), &Patch::Apply(patch))
        .await?;
    let before = policy.status.lock().replace(status.clone()).unwrap_or_default();

    let reference = ObjectReference {
        api_version: Some(API_VERSION.into()),
        kind: Some(format!("{:?}", policy.kind)),
        namespace,
        name: Some(key.name.clone()),
        uid: Some(policy.uid.clone()),
        ..ObjectReference::default()
    };
    // The milder ones come and go with every rollout.
    let is_news = |problem: &&Problem| {
        problem.reason <= ProblemReason::CannotRestart && !before.problems.contains(problem)
    };
    for Problem { reason, message, fix } in status.problems.iter().filter(is_news) {
        event(
            operator,
            &reference,
            EventType::Warning,
            &format!("{reason:?}"),
            format!("{message} {fix}"),
        )
        .await;
    }
    Ok(())
}

pub async fn event(
    operator: &Operator,
    about: &ObjectReference,
    kind: EventType,
    reason: &str,
    mut note: String,
) {
    note.truncate(note.floor_char_boundary(LONGEST_NOTE));
    let event = Event {
        type_: kind,
        reason: reason.into(),
        note: Some(note),
        action: "Protect".into(),
        secondary: None,
    };
    // A fresh recorder, since a shared one would fold events with different notes into a series.
    let recorder = Recorder::new(operator.client.clone(), "callward.dev/operator".into());
    if let Err(error) = recorder.publish(&event, about).await {
        tracing::warn!("cannot record the event {reason}: {error}");
    }
}

pub fn metrics(metrics: &Metrics, census: &Census, rollouts: &Rollouts) {
    let gauges = metrics.by_namespace.lock();
    gauges.pods.reset();
    gauges.unrollable_pods.reset();
    for (namespace, counts) in &census.namespaces {
        let states = [
            ("protected", counts.protected),
            ("advisory", counts.advisory),
            ("unprotected", counts.unprotected),
            ("out_of_date", counts.out_of_date()),
        ];
        for (state, count) in states {
            gauges.pods.with_label_values(&[namespace, state]).set(count.into());
        }
        gauges.unrollable_pods.with_label_values(&[namespace]);
    }
    for (workload, need) in &census.needs {
        if let Some(Progress::Stuck(..)) = rollouts.progress(workload) {
            gauges.unrollable_pods.with_label_values(&[&workload.namespace]).add(need.pods.into());
        }
    }
}
