//! Shows a call to a clause's `match`, to conditions and to Rego.

use std::sync::Arc;

use serde_json::json;

use super::{CheckResult, Hearing};
use crate::compile::{Clause, Compiled, Subject};
use crate::condition::{Condition, ConditionError, Inputs};
use crate::fault::Fault;
use crate::needs::Needs;
use crate::normalize::{Arguments, Description, Json};
use crate::policy::Protocol;
use crate::rego::{Input, Module};
use crate::score::Factors;

/// A call under one policy's names and one set of labels.
#[derive(Clone, Copy)]
pub(super) struct Guise<'a> {
    pub description: Option<&'a Description>,
    pub factors: Factors,
}

/// What a contract's expression sees beyond a rule's.
#[derive(Clone, Copy, Default)]
pub(crate) struct Extra<'a> {
    /// The body's, the query's and the path's, as one object.
    pub joined: Option<&'a Arguments>,
    pub result: Option<&'a Json>,
    pub results: Option<&'a Json>,
}

impl Hearing<'_> {
    pub(super) fn covers(&self, clause: &Clause, guise: Guise) -> bool {
        clause.matches(&self.subject(guise), &self.set.cluster)
    }

    fn subject<'a>(&'a self, Guise { description, factors }: Guise<'a>) -> Subject<'a> {
        Subject {
            tool: description.and_then(Description::tool_name),
            requested: self.call.requested.as_deref(),
            server: description.map(|description| description.server.name.as_str()),
            host: &self.place.origin.destination.host,
            method: &self.head.method,
            factors,
        }
    }

    /// Whether there is enough to go on. At best, only who is calling is known.
    pub fn can_tell(&self, condition: &Condition) -> bool {
        !self.at_best
            || condition.is_about_caller() && (self.users.is_some() || !condition.reads("user"))
    }

    /// A policy judges the user of the tools that it lists, and a guardrail that of all.
    pub fn user_objection(&self) -> Option<(&Arc<Compiled>, Fault)> {
        self.users?.objection(|policy| {
            self.set.is_judge(policy) && (!policy.grants() || self.listing(policy).is_some())
        })
    }

    /// Evaluates a condition for each guise and each reading of the path. One answer of `decisive`
    /// settles it: a rule needs one true, and an exception needs all.
    pub(super) fn evaluate<'a>(
        &self,
        policy: &Compiled,
        condition: &Condition,
        guises: impl Iterator<Item = Guise<'a>>,
        decisive: bool,
    ) -> Result<CheckResult, Needs> {
        let result = |holds| if holds { CheckResult::Applied } else { CheckResult::NotMet };
        for guise in guises {
            for holds in
                self.on_each_reading(policy, guise, condition, Extra::default(), Condition::holds)
            {
                match holds {
                    Ok(holds) if holds == decisive => return Ok(result(holds)),
                    Ok(_) => {}
                    Err(ConditionError::NeedsBody) => return Err(Needs::Body),
                    Err(ConditionError::Failed(why)) => return Ok(CheckResult::Failed(why)),
                }
            }
        }
        Ok(result(!decisive))
    }

    /// The value of one of a contract's expressions, which must not depend on how the path is read.
    pub fn value(
        &self,
        description: &Description,
        expression: &Condition,
        extra: Extra,
    ) -> Result<Json, ConditionError> {
        let guise = Guise { description: Some(description), factors: self.described_factors() };
        let mut values =
            self.on_each_reading(&description.policy, guise, expression, extra, Condition::value);
        let ambiguous = || ConditionError::Failed("servers could read the path another way".into());
        let first = values.next().ok_or_else(ambiguous)??;
        values.try_fold(first, |first, other| {
            if other?.text() == first.text() { Ok(first) } else { Err(ambiguous()) }
        })
    }

    fn on_each_reading<T>(
        &self,
        policy: &Compiled,
        guise: Guise,
        condition: &Condition,
        extra: Extra,
        evaluate: fn(&Condition, &Inputs) -> T,
    ) -> impl Iterator<Item = T> {
        let readings = if condition.reads_path() { usize::MAX } else { 1 };
        self.place.path.readings().take(readings).filter_map(move |path| {
            let parameters = if condition.reads_path() {
                parameters(guise.description, path)?
            } else {
                Vec::new()
            };
            let lookup = |name: &str| match name {
                "result" => extra.result.cloned(),
                "results" => extra.results.cloned(),
                _ => self.variable(policy, guise, &parameters, name),
            };
            let (head, arguments, query) =
                (self.head, extra.joined.unwrap_or(&self.call.arguments), self.call.query.as_ref());
            Some(evaluate(
                condition,
                &Inputs {
                    head,
                    arguments,
                    is_joined: extra.joined.is_some(),
                    query,
                    path,
                    now: self.now,
                    lookup: &lookup,
                },
            ))
        })
    }

    pub fn variable_for(&self, description: &Description, name: &str) -> Option<Json> {
        let guise = Guise { description: Some(description), factors: self.described_factors() };
        let parameters = parameters(guise.description, &self.place.path.plain)?;
        self.variable(&description.policy, guise, &parameters, name)
    }

    fn variable(
        &self,
        policy: &Compiled,
        guise: Guise,
        parameters: &[(String, String)],
        name: &str,
    ) -> Option<Json> {
        Some(match name {
            "agent" => self.set.agent.clone(),
            "call" => call_variable(self.subject(guise), parameters),
            "session" => self.set.session(self.ledger, self.call, self.now),
            "user" => {
                let identity = self.users.and_then(|users| users.identity(policy));
                identity.map_or_else(Json::empty_object, |identity| identity.claims.clone())
            }
            _ => return None,
        })
    }

    pub(super) fn ask_rego(
        &self,
        policy: &Compiled,
        module: &Module,
        factors: Factors,
    ) -> Result<Option<Clause>, ConditionError> {
        let mut arguments = match &self.call.arguments {
            Arguments::Json(json) | Arguments::Form(json) if module.reads_arguments => json.clone(),
            Arguments::Unread if module.reads_arguments => return Err(ConditionError::NeedsBody),
            Arguments::Ambiguous(_) | Arguments::Opaque(_) if module.reads_arguments => {
                return Err(ConditionError::Failed(
                    "the body is not plainly JSON or a form".into(),
                ));
            }
            _ => Json::empty_object(),
        };
        let failed = |fault: Fault| ConditionError::Failed(fault.to_string());
        // Many servers take an argument from the query as well.
        if module.reads_arguments
            && arguments.is_object()
            && self.place.protocol() == Protocol::Http
            && let Some(query) = self.call.query_of(self.head).map_err(failed)?
        {
            let twice =
                |_| ConditionError::Failed("a field is in both the query and the body".into());
            arguments = arguments.joined(&query).map_err(twice)?;
        }
        self.limits.check_values(&arguments).map_err(failed)?;
        let tool = self
            .listing(policy)
            .and_then(Description::exact_name)
            .or(self.call.name())
            .unwrap_or_default();
        module
            .answer(&Input { tool, agent: &self.set.workload, factors, arguments: &arguments })
            .map_err(ConditionError::Failed)
    }
}

/// Absent if this reading of the path does not lead to the tool.
fn parameters(description: Option<&Description>, path: &str) -> Option<Vec<(String, String)>> {
    let template = description.and_then(|description| description.tool.as_ref()?.template());
    template.map_or(Some(Vec::new()), |template| template.parameters(path))
}

fn call_variable(subject: Subject, parameters: &[(String, String)]) -> Json {
    let parameters: serde_json::Map<_, _> =
        parameters.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect();
    Json::of(&json!({
        "server": subject.server.unwrap_or_default(),
        "host": subject.host.to_string(),
        "method": subject.method.as_str(),
        "tool": subject.tool.filter(|name| !name.contains('*')).or(subject.requested).unwrap_or_default(),
        "params": parameters,
        "action": subject.factors.action,
        "dataClass": subject.factors.data_class,
        "domain": subject.factors.domain_name(),
        "irreversible": subject.factors.irreversible,
        "environment": subject.factors.environment,
    }))
}
