//! Shows a call to a clause's `match` and to its condition.

use serde_json::json;

use super::{CheckResult, Hearing};
use crate::NeedsBody;
use crate::compile::{Clause, Subject};
use crate::condition::{Condition, ConditionError, Inputs};
use crate::normalize::{Description, Json};
use crate::policy::Protocol;
use crate::score::Factors;

/// A call under one policy's names and one set of labels.
#[derive(Clone, Copy)]
pub(super) struct Guise<'a> {
    pub description: Option<&'a Description>,
    pub factors: Factors,
}

impl Hearing<'_> {
    pub(super) fn covers(&self, clause: &Clause, guise: Guise) -> bool {
        clause.matches(&self.subject(guise), &self.set.cluster)
    }

    fn subject<'a>(&'a self, Guise { description, factors }: Guise<'a>) -> Subject<'a> {
        Subject {
            tool: description.and_then(Description::tool_name),
            server: description.map(|description| description.server.name.as_str()),
            host: &self.place.origin.destination.host,
            method: &self.head.method,
            factors,
        }
    }

    /// Evaluates a condition for each guise and each reading of the path. One answer of `decisive`
    /// settles it: a rule needs one true, and an exception needs all.
    pub(super) fn evaluate<'a>(
        &self,
        condition: &Condition,
        guises: impl Iterator<Item = Guise<'a>>,
        decisive: bool,
    ) -> Result<CheckResult, NeedsBody> {
        let result = |holds| if holds { CheckResult::Applied } else { CheckResult::NotMet };
        let readings = if condition.reads_path() { usize::MAX } else { 1 };
        for guise in guises {
            for path in self.place.path.readings().take(readings) {
                let parameters = if condition.reads_path() {
                    self.parameters(guise.description, path)
                } else {
                    Some(Vec::new())
                };
                let Some(parameters) = parameters else { continue };
                let call = || self.call_variable(self.subject(guise), &parameters);
                let (head, arguments, agent, now) =
                    (self.head, &self.call.arguments, &self.set.agent, self.now);
                match condition.holds(&Inputs { head, arguments, path, call: &call, agent, now }) {
                    Ok(holds) if holds == decisive => return Ok(result(holds)),
                    Ok(_) => {}
                    Err(ConditionError::NeedsBody) => return Err(NeedsBody),
                    Err(ConditionError::Failed(why)) => return Ok(CheckResult::Failed(why)),
                }
            }
        }
        Ok(result(!decisive))
    }

    /// Absent if this reading of the path does not lead to the tool.
    fn parameters(
        &self,
        description: Option<&Description>,
        path: &str,
    ) -> Option<Vec<(String, String)>> {
        match description {
            Some(Description { policy, server, tool: Some(tool) })
                if server.protocol == Protocol::Http =>
            {
                policy.site(&self.place.origin)?.parameters(&self.head.method, path, tool)
            }
            _ => Some(Vec::new()),
        }
    }

    fn call_variable(&self, subject: Subject, parameters: &[(String, String)]) -> Json {
        let parameters: serde_json::Map<_, _> =
            parameters.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect();
        let call = json!({
            "server": subject.server.unwrap_or_default(),
            "host": subject.host.to_string(),
            "method": subject.method.as_str(),
            "tool": subject.tool.unwrap_or_default(),
            "params": parameters,
            "action": subject.factors.action,
            "dataClass": subject.factors.data_class,
            "domain": subject.factors.domain.map_or("none", |domain| domain.as_str()),
            "irreversible": subject.factors.irreversible,
            "environment": subject.factors.environment,
        });
        Json::from_canonical(call.to_string())
    }
}
