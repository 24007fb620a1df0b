//! Approvals as ToolApproval resources.

use std::pin::pin;

use anyhow::{Context, anyhow};
use callward_crds::ToolApproval;
use callward_engine::approval::{Answer, Entry};
use futures::StreamExt;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::Api;
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::runtime::reflector;
use kube::runtime::watcher::{self, Event, watcher};
use serde_json::json;

use super::Target;
use crate::connection::{Cluster, NOT_INSTALLED, cannot_reach};
use crate::exit::Refused;

pub async fn user(cluster: &Cluster) -> anyhow::Result<String> {
    let api = Api::<SelfSubjectReview>::all(cluster.client.clone());
    let review = api.create(&PostParams::default(), &SelfSubjectReview::default()).await;
    let user = review.map_err(plain)?.status.and_then(|status| status.user_info?.username);
    user.context("the cluster does not say who you are")
}

pub async fn list(cluster: &Cluster) -> anyhow::Result<Vec<Entry>> {
    let listed = cluster.api::<ToolApproval>().list(&ListParams::default()).await;
    Ok(oldest_first(listed.map_err(plain)?.iter()))
}

pub async fn get(cluster: &Cluster, target: &Target) -> anyhow::Result<ToolApproval> {
    let found =
        Api::namespaced(cluster.client.clone(), &target.namespace).get_opt(&target.name).await;
    found.map_err(plain)?.ok_or_else(|| target.missing(&target.namespace))
}

pub async fn answer(cluster: &Cluster, target: &Target, answer: Answer) -> anyhow::Result<Entry> {
    let approval = get(cluster, target).await?;
    target.confirm(approval.entry()?)?;
    // With the uid, the API server refuses the patch if the name has passed to another approval.
    let patch = json!({"metadata": {"uid": approval.metadata.uid}, "spec": {"answer": answer}});
    let api = Api::<ToolApproval>::namespaced(cluster.client.clone(), &target.namespace);
    match api.patch(&target.name, &PatchParams::default(), &Patch::Merge(patch)).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => {
            Err(target.missing(&target.namespace))
        }
        Err(kube::Error::Api(status)) => Err(refusal(&status, &target.namespace)),
        patched => Ok(patched.map_err(plain)?.entry()?),
    }
}

/// Publishes all approvals after each change, until something fails. The watcher would carry on by
/// itself, but would not say when it has recovered.
pub async fn watch(cluster: &Cluster, publish: impl Fn(Vec<Entry>)) -> anyhow::Error {
    let (store, writer) = reflector::store::<ToolApproval>();
    let mut events = pin!(reflector(writer, watcher(cluster.api(), watcher::Config::default())));
    loop {
        match events.next().await {
            Some(Ok(Event::Init | Event::InitApply(_))) => {}
            Some(Ok(_)) => publish(oldest_first(store.state().iter().map(AsRef::as_ref))),
            Some(Err(
                watcher::Error::InitialListFailed(error)
                | watcher::Error::WatchStartFailed(error)
                | watcher::Error::WatchFailed(error),
            )) => return plain(error),
            Some(Err(_)) | None => return anyhow!("the cluster ended the watch"),
        }
    }
}

fn oldest_first<'a>(approvals: impl Iterator<Item = &'a ToolApproval>) -> Vec<Entry> {
    let mut entries: Vec<_> = approvals.filter_map(|approval| approval.entry().ok()).collect();
    entries.sort_by_key(|entry| entry.spec.asked_at);
    entries
}

/// The client's own text for an error has the whole status object in it.
fn plain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) if status.is_not_found() => {
            anyhow!(NOT_INSTALLED)
        }
        kube::Error::Api(status) => anyhow!(status.message),
        other => cannot_reach(other),
    }
}

fn refusal(status: &kube::core::Status, namespace: &str) -> anyhow::Error {
    if let Some((_, why)) = status.message.split_once("denied the request: ") {
        Refused(why.into()).into()
    } else if status.is_forbidden() {
        let why = "that takes the callward-approver role";
        Refused(format!("you may not answer approvals in {namespace}; {why}")).into()
    } else if status.message.contains("failed calling webhook") {
        anyhow!("Callward's operator cannot be reached, so the answer was not recorded")
    } else {
        anyhow!(status.message.clone())
    }
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    #[test]
    fn the_api_servers_refusals_read_as_one_sentence() {
        for (message, reason, expected, is_refusal) in [
            (
                r#"admission webhook "x" denied the request: a-1 is already spent"#,
                "Forbidden",
                "a-1 is already spent",
                true,
            ),
            (
                "User cannot patch resource",
                "Forbidden",
                "you may not answer approvals in shop;",
                true,
            ),
            (
                "Internal error occurred: failed calling webhook",
                "InternalError",
                "Callward's operator",
                false,
            ),
        ] {
            let error = refusal(&Status::failure(message, reason), "shop");
            assert!(error.to_string().starts_with(expected), "{error}");
            assert_eq!(error.is::<Refused>(), is_refusal);
        }
    }
}
