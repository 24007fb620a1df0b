//! From what is observed to a policy's status. It does no I/O.

use std::collections::BTreeSet;

use callward_crds::{ENVIRONMENT_LABEL, PolicyStatus, Problem, ProblemReason};
use callward_engine::labels::{Environment, Mode};
use callward_engine::policy::Kind;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::census::Tally;
use super::rollout::{Progress, Rollouts};
use crate::world::{StoredPolicy, World};

/// Keeps the status small, however many workloads a guardrail covers.
const MOST_PROBLEMS: usize = 20;

/// What a policy's surroundings add to its status.
pub struct Place {
    /// Absent for a guardrail.
    pub environment: Option<Environment>,
    problems: Vec<Problem>,
    is_bypassed: bool,
}

fn problem(reason: ProblemReason, message: impl Into<String>, fix: impl Into<String>) -> Problem {
    Problem { reason, message: message.into(), fix: fix.into() }
}

impl Place {
    pub fn of(world: &World, policy: &StoredPolicy) -> Self {
        let (settings, name) = (&world.settings, &policy.key.namespace);
        let namespace = world.namespaces.get(name).filter(|_| policy.kind == Kind::ToolPolicy);
        let about_namespace = namespace.and_then(|namespace| match namespace.environment_label() {
            _ if settings.is_exempt(name) => {
                Some(problem(ProblemReason::NotEnrolled, format!("Callward never injects in {name}."), "Run the agent in another namespace."))
            }
            None => Some(problem(
                ProblemReason::NotEnrolled,
                "The namespace is not enrolled, so new pods get no sidecar.",
                format!("Run: kubectl label namespace {name} {ENVIRONMENT_LABEL}=staging (or production)."),
            )),
            Some(label) => settings.environment(label).is_none().then(|| {
                let fix = "Use development, staging, pre_prod or production, or map the name in the chart's environments value.";
                problem(ProblemReason::UnknownEnvironment, format!("The environment {label:?} is not known, so it counts as production."), fix)
            }),
        });
        let bypass = settings.bypass.then(|| {
            problem(
                ProblemReason::Bypassed,
                "The emergency switch is on, so nothing is blocked.",
                "Set the chart's emergencyBypass value to false.",
            )
        });
        Self {
            environment: namespace.map(|namespace| world.environment(namespace)),
            problems: about_namespace.into_iter().chain(bypass).collect(),
            is_bypassed: settings.bypass,
        }
    }
}

fn pods(count: u32) -> String {
    if count == 1 { "1 pod".into() } else { format!("{count} pods") }
}

fn problems_with_pods(policy: &StoredPolicy, tally: &Tally, rollouts: &Rollouts) -> Vec<Problem> {
    let counts = tally.counts;
    let mut problems = Vec::new();
    match &policy.checked {
        Err(error) => problems.push(problem(
            ProblemReason::Invalid,
            format!("Its pods are denied everything: {error}."),
            "Correct that field.",
        )),
        Ok(_) => problems.extend(tally.blocked.iter().map(|why| {
            problem(
                ProblemReason::Blocked,
                format!("Some of its pods are denied everything, because {why}."),
                "Correct those policies.",
            )
        })),
    }
    problems.extend(tally.unprotected.iter().map(|workload| {
        let name = format!("{} in {}", workload.owner, workload.namespace);
        match rollouts.progress(workload) {
            Some(Progress::Stuck(why, fix)) => problem(
                ProblemReason::CannotRestart,
                format!("{name} is not protected and cannot be restarted: {why}."),
                *fix,
            ),
            _ => problem(
                ProblemReason::Restarting,
                format!("{name} is not protected until it has restarted."),
                "Wait, or see kubectl rollout status.",
            ),
        }
    }));
    if counts.out_of_date() > 0 {
        let fix = "If this lasts, see kubectl logs -c callward-sidecar; a sidecar older than the policy's fields needs a restart.";
        problems.push(problem(
            ProblemReason::OutOfDate,
            format!("The latest policies have not reached {}.", pods(counts.out_of_date())),
            fix,
        ));
    }
    if counts == Default::default() {
        problems.push(problem(
            ProblemReason::NoPods,
            "The selector matches no pod.",
            "If agents are running, compare spec.podSelector with their labels.",
        ));
    }
    if counts.advisory > 0 {
        let message = format!(
            "In {} the agent can ignore the sidecar, because interception is proxy.",
            pods(counts.advisory)
        );
        problems.push(problem(
            ProblemReason::Advisory,
            message,
            "Use transparent interception where the namespace allows NET_ADMIN.",
        ));
    }
    problems
}

pub fn describe(
    policy: &StoredPolicy,
    place: &Place,
    tally: &Tally,
    rollouts: &Rollouts,
    overridden: BTreeSet<String>,
    now: Timestamp,
) -> PolicyStatus {
    let overridden = overridden.into_iter().map(|message| {
        problem(
            ProblemReason::ExceptionOverridden,
            message,
            "Remove the exception, or ask the platform team to change the guardrail.",
        )
    });
    let mut problems: Vec<_> = problems_with_pods(policy, tally, rollouts)
        .into_iter()
        .chain(place.problems.clone())
        .chain(overridden)
        .collect();
    problems.sort();
    problems.truncate(MOST_PROBLEMS);
    let mode = policy.spec().map(|spec| {
        if place.is_bypassed { Mode::Shadow } else { spec.mode.unwrap_or(Mode::Enforce) }
    });
    let counts = tally.counts;
    PolicyStatus {
        conditions: vec![readiness(policy, &problems, mode, counts.up_to_date, now)],
        observed_generation: policy.generation,
        version: policy.checked.as_ref().ok().map(|checked| checked.version.clone()),
        mode,
        environment: place.environment,
        protected_pods: counts.protected,
        advisory_pods: counts.advisory,
        unprotected_pods: counts.unprotected,
        up_to_date_pods: counts.up_to_date,
        problems,
    }
}

fn readiness(
    policy: &StoredPolicy,
    problems: &[Problem],
    mode: Option<Mode>,
    pods_reached: u32,
    now: Timestamp,
) -> Condition {
    let notes = problems.iter().map(|problem| problem.message.clone());
    let (status, reason, message) = match problems.first() {
        Some(worst) if worst.reason.is_serious() => {
            ("False", format!("{:?}", worst.reason), format!("{} {}", worst.message, worst.fix))
        }
        Some(worst) if worst.reason <= ProblemReason::Advisory => {
            ("True", format!("{:?}", worst.reason), notes.collect::<Vec<_>>().join(" "))
        }
        _ => {
            let (reason, verb) = if mode == Some(Mode::Shadow) {
                ("Shadow", "Recording, and blocking nothing,")
            } else {
                ("Enforced", "Enforced")
            };
            (
                "True",
                reason.into(),
                [format!("{verb} in {}.", pods(pods_reached))]
                    .into_iter()
                    .chain(notes)
                    .collect::<Vec<_>>()
                    .join(" "),
            )
        }
    };
    let before = policy.status.lock().as_ref().and_then(PolicyStatus::ready).cloned();
    let since =
        before.filter(|before| before.status == status).map(|before| before.last_transition_time);
    Condition {
        type_: PolicyStatus::READY.into(),
        status: status.into(),
        reason,
        message,
        observed_generation: Some(policy.generation),
        // The API server keeps whole seconds, and a finer time would look like a change.
        last_transition_time: since
            .unwrap_or(Time(Timestamp::from_second(now.as_second()).unwrap_or(now))),
    }
}
