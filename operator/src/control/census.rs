//! Counts which pods are protected, by policy and by namespace, and finds the workloads that are not.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use callward_engine::policy::{Kind, Rollout};

use crate::world::{Assignment, Capture, Key, Owner, Pod, StoredPolicy, World};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Workload {
    pub namespace: String,
    pub owner: Owner,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub protected: u32,
    pub advisory: u32,
    pub unprotected: u32,
    pub up_to_date: u32,
}

#[derive(Default)]
pub struct Tally {
    generation: i64,
    pub counts: Counts,
    pub unprotected: BTreeSet<Workload>,
    /// Why some of the pods are denied everything.
    pub blocked: BTreeSet<String>,
    /// The guardrails that select some of the same pods.
    pub guardrails: BTreeMap<String, Arc<StoredPolicy>>,
}

/// A workload's unprotected pods.
#[derive(Default)]
pub struct Need {
    pub pods: u32,
    /// The restart annotations that they carry.
    pub restarted_for: BTreeSet<Option<String>>,
    /// The versions of the policies that select them.
    pub policies: BTreeSet<(String, i64)>,
    pub is_manual: bool,
    pub is_blocked: bool,
}

#[derive(Default)]
pub struct Census {
    policies: HashMap<Key, Tally>,
    pub namespaces: BTreeMap<String, Counts>,
    pub needs: BTreeMap<Workload, Need>,
}

impl Counts {
    fn add(&mut self, capture: Option<&Capture>, is_up_to_date: bool) {
        *match capture {
            Some(capture) if capture.is_transparent() => &mut self.protected,
            Some(_) => &mut self.advisory,
            None => &mut self.unprotected,
        } += 1;
        self.up_to_date += u32::from(capture.is_some() && is_up_to_date);
    }

    pub fn out_of_date(&self) -> u32 {
        self.protected + self.advisory - self.up_to_date
    }
}

impl Census {
    pub fn take(world: &World, acknowledged_elsewhere: impl Fn(&str) -> bool) -> Self {
        let empty = |policy: &Arc<StoredPolicy>| {
            (policy.key.clone(), Tally { generation: policy.generation, ..Tally::default() })
        };
        let mut census =
            Self { policies: world.policies().map(empty).collect(), ..Self::default() };
        for (name, namespace) in &world.namespaces {
            let is_enrolled = world.is_enrolled(name);
            let may_count = is_enrolled || !namespace.policies.is_empty();
            for tracked in namespace.pods.values().filter(|tracked| {
                !tracked.pod.is_over && (may_count || tracked.pod.capture.is_some())
            }) {
                let assignment = world.assignment(name, namespace, tracked);
                let is_up_to_date = tracked.enforcing.as_ref() == Some(&assignment.tag)
                    || acknowledged_elsewhere(&assignment.tag);
                census.count(name, is_enrolled, &tracked.pod, assignment, is_up_to_date);
            }
        }
        census
    }

    fn count(
        &mut self,
        namespace: &str,
        is_enrolled: bool,
        pod: &Pod,
        assignment: &Assignment,
        is_up_to_date: bool,
    ) {
        let selection = &assignment.selection;
        if pod.capture.is_none() && !selection.needs_sidecar() {
            return;
        }
        let needed = selection.capture();
        let capture = pod.capture.as_ref().filter(|capture| capture.confines(&needed));
        let is_complete = capture.is_some_and(|capture| capture.satisfies(&needed));
        let is_up_to_date = is_up_to_date && is_complete;
        let workload = (!is_complete && is_enrolled)
            .then(|| Workload { namespace: namespace.into(), owner: pod.owner.clone() });
        // Outside enrolled namespaces a guardrail has no say over pods without a sidecar.
        let applies = |policy: &&Arc<StoredPolicy>| {
            policy.kind == Kind::ToolPolicy || is_enrolled || pod.capture.is_some()
        };
        let policies = || selection.policies.iter().filter(applies);
        if is_enrolled || policies().next().is_some() {
            self.namespaces.entry(namespace.into()).or_default().add(capture, is_up_to_date);
        }
        for policy in policies() {
            let tally = self.policies.entry(policy.key.clone()).or_default();
            tally.counts.add(capture, is_up_to_date);
            tally.unprotected.extend(workload.clone());
            tally.blocked.extend(assignment.broken.iter().cloned());
            let guardrails = policies()
                .filter(|other| other.kind != policy.kind && policy.kind == Kind::ToolPolicy);
            tally.guardrails.extend(
                guardrails.map(|guardrail| (guardrail.key.name.clone(), guardrail.clone())),
            );
        }
        let Some(workload) = workload else { return };
        let need = self.needs.entry(workload).or_default();
        need.pods += 1;
        need.restarted_for.insert(pod.restarted_for.clone());
        need.policies.extend(policies().map(|policy| (policy.uid.clone(), policy.generation)));
        need.is_blocked |= !assignment.broken.is_empty();
        // A namespace cannot hold back the restart that lets a guardrail bind its pods.
        let is_manual = |policy: &Arc<StoredPolicy>| {
            policy.spec().is_some_and(|spec| spec.rollout == Some(Rollout::Manual))
        };
        let insists = |policy: &Arc<StoredPolicy>| {
            policy.kind == Kind::ClusterToolPolicy && !is_manual(policy)
        };
        need.is_manual |= policies().any(is_manual) && !policies().any(insists);
    }

    /// Absent if the policy has changed since the census.
    pub fn tally(&self, policy: &StoredPolicy) -> Option<&Tally> {
        self.policies.get(&policy.key).filter(|tally| tally.generation == policy.generation)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::world::tests::{shop, store};

    #[test]
    fn a_pod_in_proxy_mode_is_restarted_for_a_guardrail_that_does_not_allow_it() {
        let mut world = shop(&[], Some(Capture::default()));
        let spec = json!({"podSelector": {}, "interception": "proxy", "rollout": "manual"});
        let own = store(&mut world, Kind::ToolPolicy, "own", &spec);
        let census = Census::take(&world, |_| true);
        let advisory = Counts { advisory: 1, up_to_date: 1, ..Counts::default() };
        assert_eq!(census.tally(&own).unwrap().counts, advisory);
        assert!(census.needs.is_empty());

        store(&mut world, Kind::ClusterToolPolicy, "guardrail", &json!({}));
        let census = Census::take(&world, |_| true);
        assert_eq!(
            census.tally(&own).unwrap().counts,
            Counts { unprotected: 1, ..Counts::default() }
        );
        assert!(!census.needs.values().next().unwrap().is_manual);
    }

    #[test]
    fn a_guardrail_has_no_say_in_a_namespace_that_is_not_enrolled() {
        let mut world = shop(&[], None);
        store(&mut world, Kind::ToolPolicy, "own", &json!({"podSelector": {}}));
        let spec = json!({"requireSidecar": true});
        let guardrail = store(&mut world, Kind::ClusterToolPolicy, "guardrail", &spec);
        world.set_namespace("shop", None);
        let census = Census::take(&world, |_| false);
        assert_eq!(census.tally(&guardrail).unwrap().counts, Counts::default());
        assert!(census.needs.is_empty());
    }
}
