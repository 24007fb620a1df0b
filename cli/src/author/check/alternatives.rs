//! What would change a decision. Each change is made to a copy, and the call is judged again.

use callward_engine::Decided;
use callward_engine::decide::{Cause, CheckResult};
use callward_engine::fault::Reason;
use callward_engine::labels::{Decision, Environment, Posture};
use serde::Serialize;
use serde_json::{Value, json};

use crate::author::call::{Call, ruling};
use crate::author::policies::Policies;
use crate::author::values::{items_mut, set};

#[derive(Serialize)]
pub struct Alternative {
    pub change: String,
    /// Absent where it depends on what is written.
    pub decision: Option<Decision>,
}

struct Trials<'a> {
    policies: Policies,
    environment: Environment,
    call: &'a Call,
    now: Decision,
    found: Vec<Alternative>,
}

pub fn find(
    policies: &Policies,
    environment: Environment,
    call: &Call,
    decided: &Decided,
) -> anyhow::Result<Vec<Alternative>> {
    let verdict = &decided.verdict;
    if let Cause::Fault(fault) = &verdict.cause {
        let change = match fault.reason {
            Reason::UnknownTool => {
                format!("list the tool under its server{}", call.suggestion(policies))
            }
            Reason::UserRequired => "give the user's claims with --user".into(),
            _ => "give other arguments, with --args, --path or --header".into(),
        };
        return Ok(vec![Alternative { change, decision: None }]);
    }
    let tool = decided.call.tool().unwrap_or(&call.tool);
    // Other tools' schemas have no say, and take most of the time to compile.
    let policies = policies.edited(|_, spec| {
        let tools = items_mut(spec, "servers").flat_map(|server| items_mut(server, "tools"));
        let others = tools.filter(|it| it.get("name").is_some_and(|name| name != tool));
        others.for_each(|it| set(it, "arguments", Value::Null));
    })?;
    let mut trials =
        Trials { policies, environment, call, now: verdict.decision, found: Vec::new() };

    for check in &verdict.checks {
        let (policy, name) = (&check.policy.name, &check.clause.name);
        let written = trials.policies.all().find(|it| it.to_string() == *policy);
        let mut spec = json!(written.map(|it| &it.spec));
        let Some(clause) = clause(&mut spec, name) else { continue };
        let when = clause.get("when").and_then(Value::as_str).map(str::trim);
        let (change, field, value) = match (&check.result, when) {
            (CheckResult::Expired, _) => {
                (format!("if {name} had not expired"), "expires", Value::Null)
            }
            (CheckResult::Applied, None) => (format!("without {name}"), "when", json!("false")),
            (CheckResult::Applied, Some(when)) => {
                (format!("unless {when} ({name})"), "when", json!("false"))
            }
            (CheckResult::NotMet, Some(when)) => {
                (format!("if {when} ({name})"), "when", json!("true"))
            }
            (CheckResult::Failed(_), Some(when)) if name.starts_with("rules/") => (
                format!("with arguments for which {when} is false ({name})"),
                "when",
                json!("false"),
            ),
            _ => continue,
        };
        trials.edit(change, policy, |spec| {
            self::clause(spec, name).into_iter().for_each(|it| set(it, field, value.clone()));
        });
    }
    for &other in Environment::ALL.iter().filter(|other| **other != environment) {
        let decision = decide(&trials.policies, other, call);
        trials.note(format!("in {other}"), decision);
    }
    let (Cause::Band(posture) | Cause::Floor(posture, _), Some(policy)) =
        (&verdict.cause, &verdict.policy)
    else {
        return Ok(trials.found);
    };
    for other in [Posture::Permissive, Posture::Balanced, Posture::Strict]
        .into_iter()
        .filter(|it| it != posture)
    {
        trials.edit(format!("with posture: {other}"), &policy.name, |spec| {
            set(spec, "posture", other.as_str())
        });
    }
    if !verdict.decision.passes() {
        let exception = json!({"match": {"tools": [tool]}, "decision": "audit", "reason": "trial"});
        trials.edit(
            format!("with an exception for {tool} in {}", policy.name),
            &policy.name,
            |spec| {
                let all: Value = items_mut(spec, "exceptions")
                    .map(|it| it.clone())
                    .chain([exception.clone()])
                    .collect();
                set(spec, "exceptions", all);
            },
        );
    }
    Ok(trials.found)
}

/// The rule or exception that records call `rules/NAME` or `exceptions/INDEX`.
fn clause<'a>(spec: &'a mut Value, name: &str) -> Option<&'a mut Value> {
    match name.split_once('/')? {
        ("rules", name) => {
            items_mut(spec, "rules").find(|it| it.get("name").is_some_and(|it| it == name))
        }
        (list, index) => items_mut(spec, list).nth(index.parse().ok()?),
    }
}

/// Absent if the changed policy is not valid.
fn decide(policies: &Policies, environment: Environment, call: &Call) -> Option<Decision> {
    let judgement = call.rehearse(&policies.engine(environment).ok()?).ok()?;
    Some(ruling(&judgement).ok()?.verdict.decision)
}

impl Trials<'_> {
    fn edit(&mut self, change: String, policy: &str, edit: impl Fn(&mut Value)) {
        let edited = self.policies.edited(|title, spec| {
            if title == policy {
                edit(spec);
            }
        });
        self.note(
            change,
            edited.ok().and_then(|edited| decide(&edited, self.environment, self.call)),
        );
    }

    fn note(&mut self, change: String, decision: Option<Decision>) {
        if decision.is_some_and(|decision| decision != self.now) {
            self.found.push(Alternative { change, decision });
        }
    }
}
