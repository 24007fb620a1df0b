//! Restarts workloads whose pods lack the sidecar that they need, once, by their own strategy.

#![expect(clippy::indexing_slicing, reason = "a missing JSON field reads as null")]

use std::collections::HashMap;
use std::time::{Duration, Instant};

use callward_engine::audit::Digest;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch};
use kube::runtime::events::EventType;
use serde_json::{Value, json};

use super::census::{Census, Need, Workload};
use super::publish;
use crate::Operator;
use crate::admission::PodReview;
use crate::world::{RESTART_ANNOTATION, World};

/// How long to go by what a workload looked like before reading it again.
const FRESH: Duration = Duration::from_secs(10);
/// Workloads to read in one pass, so that status keeps flowing while very many wait.
const PER_PASS: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    Restarting,
    /// Why not, and what to do.
    Stuck(String, &'static str),
}

#[derive(Debug, PartialEq, Eq)]
enum Step {
    Restart,
    Report(Progress),
}

#[derive(Default)]
pub struct Rollouts {
    /// With the cause for which each was looked at, and when.
    known: HashMap<Workload, (Progress, String, Instant)>,
    /// The cause of each one's last restart. Its annotation is not enough, as its owner may remove it.
    restarted: HashMap<Workload, String>,
}

fn stuck(why: impl Into<String>, fix: &'static str) -> Step {
    Step::Report(Progress::Stuck(why.into(), fix))
}

const RECREATE: &str = "Delete the pods when that is safe; new ones get the sidecar.";

/// What can be said without reading the workload.
fn obstacle(workload: &Workload, need: &Need, has_injector: bool) -> Option<Progress> {
    let stuck = |why: &str, fix| Progress::Stuck(why.into(), fix);
    let owner = &workload.owner;
    if !has_injector {
        Some(stuck(
            "the injecting webhook is not installed",
            "Upgrade the Helm release to put it back.",
        ))
    } else if need.is_blocked {
        Some(stuck("its new pods would be denied everything", "Mend its policies first."))
    } else if need.is_manual {
        Some(stuck(
            "a policy says rollout: manual",
            "Run kubectl rollout restart on it when that suits you.",
        ))
    } else if owner.api_version != "apps/v1"
        || !["Deployment", "StatefulSet", "DaemonSet"].contains(&owner.kind.as_str())
    {
        Some(stuck(&format!("a {} has no rolling update", owner.kind), RECREATE))
    } else {
        None
    }
}

/// `cause` changes only when a person changes something, so this can never loop.
fn plan(spec: &Value, template: &PodReview, need: &Need, cause: &str, was_restarted: bool) -> Step {
    let strategy = &spec["updateStrategy"];
    let current = spec["template"]["metadata"]["annotations"][RESTART_ANNOTATION].as_str();
    let has_current_pods = need.restarted_for.contains(&current.map(Into::into));
    if !template.needs_sidecar() {
        stuck(
            "its pod template lacks the labels that select its pods",
            "Put the labels in the template.",
        )
    } else if let Err(error) = template.inject() {
        stuck(
            format!("its new pods would be refused: {error}"),
            "Change that field, and the workload rolls by itself.",
        )
    } else if spec["paused"] == true {
        stuck("its rollout is paused", "Run kubectl rollout resume on it.")
    } else if strategy["type"] == "OnDelete" {
        stuck("its update strategy is OnDelete", RECREATE)
    } else if !has_current_pods && strategy["rollingUpdate"]["partition"].as_u64() > Some(0) {
        stuck("its partition holds some pods back", "Lower the partition to 0.")
    } else if !has_current_pods {
        Step::Report(Progress::Restarting)
    } else if current == Some(cause) {
        stuck(
            "it was restarted, and its pods still came without a sidecar",
            "Check the webhook, then run kubectl rollout restart on it.",
        )
    } else if was_restarted {
        stuck("something undid its restart", "Restart it through whatever manages it.")
    } else {
        Step::Restart
    }
}

impl Rollouts {
    /// Absent while the workload has not been looked at yet.
    pub fn progress(&self, workload: &Workload) -> Option<&Progress> {
        self.known.get(workload).map(|(progress, ..)| progress)
    }

    pub async fn advance(&mut self, operator: &Operator, census: &Census) {
        self.known.retain(|workload, _| census.needs.contains_key(workload));
        self.restarted.retain(|workload, _| census.needs.contains_key(workload));
        if operator.settings.bypass {
            return;
        }
        let injector = operator.world.read().injector.clone();
        let causes = census.needs.iter().map(|(workload, need)| {
            (workload, need, Digest::of_json(&(&injector, &need.policies)).short())
        });
        let looked_at = |workload, cause: &String| {
            self.known.get(workload).filter(|known| known.1 == *cause).map(|known| known.2)
        };
        let mut due: Vec<_> = causes
            .filter(|(workload, _, cause)| {
                looked_at(*workload, cause).is_none_or(|at| at.elapsed() > FRESH)
            })
            .collect();
        due.sort_by_key(|(workload, _, cause)| looked_at(*workload, cause));
        for (workload, need, cause) in due.into_iter().take(PER_PASS) {
            let mut uid = workload.owner.uid.clone();
            let progress = match obstacle(workload, need, injector.is_some()) {
                Some(progress) => progress,
                None => look_at(operator, workload, need, &cause, &mut self.restarted, &mut uid)
                    .await
                    .unwrap_or_else(|error| {
                        Progress::Stuck(
                            format!("the API server refused: {error}"),
                            "See the operator's log and its ClusterRole.",
                        )
                    }),
            };
            if let Progress::Stuck(why, fix) = &progress
                && self.progress(workload) != Some(&progress)
            {
                let note = format!(
                    "Its pods are not protected, and Callward cannot restart it: {why}. {fix}"
                );
                publish::event(
                    operator,
                    &reference(workload, uid),
                    EventType::Warning,
                    "CannotRestart",
                    note,
                )
                .await;
            }
            self.known.insert(workload.clone(), (progress, cause, Instant::now()));
        }
    }
}

/// `kubectl describe` finds Events by the `uid`.
fn reference(Workload { namespace, owner }: &Workload, uid: Option<String>) -> ObjectReference {
    ObjectReference {
        api_version: Some(owner.api_version.clone()),
        kind: Some(owner.kind.clone()),
        namespace: Some(namespace.clone()),
        name: Some(owner.name.clone()),
        uid,
        ..ObjectReference::default()
    }
}

async fn look_at(
    operator: &Operator,
    workload: &Workload,
    need: &Need,
    cause: &str,
    restarted: &mut HashMap<Workload, String>,
    uid: &mut Option<String>,
) -> kube::Result<Progress> {
    let Workload { namespace, owner } = workload;
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("apps", "v1", &owner.kind));
    let api = Api::<DynamicObject>::namespaced_with(operator.client.clone(), namespace, &resource);
    // Its pods are about to go too.
    let Some(object) = api.get_opt(&owner.name).await? else { return Ok(Progress::Restarting) };
    uid.clone_from(&object.metadata.uid);
    let decide = |world: &World| {
        let labels = world.labels_of(namespace);
        let spec = &object.data["spec"];
        let template = PodReview::new(world, namespace, &labels, &spec["template"]);
        plan(
            spec,
            &template,
            need,
            cause,
            restarted.get(workload).is_some_and(|last| last == cause),
        )
    };
    let step = decide(&operator.world.read());
    if let Step::Report(progress) = step {
        return Ok(progress);
    }
    let patch =
        json!({"spec": {"template": {"metadata": {"annotations": {RESTART_ANNOTATION: cause}}}}});
    api.patch(&owner.name, &Default::default(), &Patch::Merge(patch)).await?;
    restarted.insert(workload.clone(), cause.into());
    let note = "Restarting it, so that its pods get Callward's sidecar.".into();
    publish::event(
        operator,
        &reference(workload, object.metadata.uid),
        EventType::Normal,
        "Restarting",
        note,
    )
    .await;
    Ok(Progress::Restarting)
}

#[cfg(test)]
mod tests {
    use callward_crds::INJECT_LABEL;

    use super::*;
    use crate::Settings;
    use crate::world::Labels;

    /// The step for a template that was restarted for `template`, with pods restarted for `pods`.
    fn step(template: Option<&str>, pods: Option<&str>, cause: &str) -> Step {
        step_after(template, pods, cause, false)
    }

    fn step_after(template: Option<&str>, pods: Option<&str>, cause: &str, restart: bool) -> Step {
        let metadata = json!({"labels": {INJECT_LABEL: "true"}, "annotations": {RESTART_ANNOTATION: template}});
        let spec = json!({"template": {"metadata": metadata, "spec": {"containers": [{"name": "agent"}]}}});
        let need = Need { restarted_for: [pods.map(Into::into)].into(), ..Need::default() };
        let (world, labels) = (World::new(Settings::for_tests(&[])), Labels::new());
        plan(
            &spec,
            &PodReview::new(&world, "shop", &labels, &spec["template"]),
            &need,
            cause,
            restart,
        )
    }

    #[test]
    fn a_workload_is_restarted_once_for_each_cause() {
        assert_eq!(step(None, None, "first"), Step::Restart);
        assert_eq!(step(Some("first"), None, "first"), Step::Report(Progress::Restarting));
        assert_eq!(step(Some("first"), None, "second"), Step::Report(Progress::Restarting));
        assert!(matches!(
            step(Some("first"), Some("first"), "first"),
            Step::Report(Progress::Stuck(..))
        ));
        assert_eq!(step(Some("first"), Some("first"), "second"), Step::Restart);
    }

    #[test]
    fn a_restart_that_was_undone_is_not_repeated() {
        let step = step_after(None, None, "first", true);
        assert!(matches!(step, Step::Report(Progress::Stuck(why, _)) if why.contains("undid")));
    }
}
