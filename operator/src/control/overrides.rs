//! Finds the exceptions that a guardrail overrides, by asking the engine about a call to each tool.

use std::collections::{BTreeSet, HashMap};

use callward_engine::bundle::{Agent, Bundle};
use callward_engine::decide::{Cause, Verdict};
use callward_engine::labels::Environment;
use callward_engine::policy::{Kind, Server, Tool};
use callward_engine::{Engine, Rehearsal};
use jiff::Timestamp;

use super::census::Tally;
use super::status::Place;
use crate::Settings;
use crate::world::StoredPolicy;

/// The versions of a policy and its guardrails, and the environment.
type Question = (Vec<(String, i64)>, Environment);

/// Remembers the answers of the last pass, since each takes a compilation.
#[derive(Default)]
pub struct Overrides {
    last: HashMap<Question, BTreeSet<String>>,
    current: HashMap<Question, BTreeSet<String>>,
}

impl Overrides {
    /// A sentence for each overridden exception.
    pub fn of(
        &mut self,
        policy: &StoredPolicy,
        tally: &Tally,
        place: &Place,
        settings: &Settings,
    ) -> BTreeSet<String> {
        let has_exceptions = policy.spec().is_some_and(|spec| !spec.exceptions.is_empty());
        let Some(environment) =
            place.environment.filter(|_| has_exceptions && !tally.guardrails.is_empty())
        else {
            return BTreeSet::new();
        };
        let all = || std::iter::once(policy).chain(tally.guardrails.values().map(AsRef::as_ref));
        let question =
            (all().map(|policy| (policy.uid.clone(), policy.generation)).collect(), environment);
        let answer = self.last.remove(&question).unwrap_or_else(|| {
            let bundle = Bundle {
                agent: Agent { namespace: policy.key.namespace.clone(), ..Agent::default() },
                cluster_domain: settings.cluster_domain.clone(),
                policies: all()
                    .filter_map(|policy| Some(policy.checked.as_ref().ok()?.policy.clone()))
                    .collect(),
                ..Bundle::local(environment, Vec::new())
            };
            let Ok(engine) = Engine::new(&bundle, settings.limits.limits) else {
                return BTreeSet::new();
            };
            let servers = policy.spec().into_iter().flat_map(|spec| &spec.servers);
            let tools =
                servers.flat_map(|server| server.tools.iter().map(move |tool| (server, tool)));
            tools
                .flat_map(|(server, tool)| {
                    try_calls(&engine, server, tool).filter_map(|it| overridden(&it, tool))
                })
                .collect()
        });
        self.current.insert(question, answer.clone());
        answer
    }

    pub fn forget_unused(&mut self) {
        self.last = std::mem::take(&mut self.current);
    }
}

fn try_calls(engine: &Engine, server: &Server, tool: &Tool) -> impl Iterator<Item = Verdict> {
    engine.forms(&server.name, &tool.name).into_iter().filter_map(|form| {
        let rehearsal = Rehearsal {
            server: Some(&server.name),
            tool: &tool.name,
            form,
            ..Rehearsal::default()
        };
        Some(engine.rehearse(&rehearsal, Timestamp::now()).ok()?.decided.pop()?.verdict)
    })
}

fn overridden(verdict: &Verdict, tool: &Tool) -> Option<String> {
    // A condition that fails on these empty arguments says nothing about real calls.
    let guardrail = verdict.policy.as_ref().filter(|policy| {
        policy.kind == Kind::ClusterToolPolicy && !matches!(verdict.cause, Cause::FailedRule(..))
    })?;
    let exception = verdict.checks.iter().find(|check| {
        check.policy.kind == Kind::ToolPolicy
            && check.clause.name.starts_with("exceptions/")
            && check.clause.decision < verdict.decision
    })?;
    Some(format!(
        "{} gives {} {}, although an exception says {}.",
        guardrail.name, tool.name, verdict.decision, exception.clause.decision
    ))
}
