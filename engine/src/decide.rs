//! Stage 3: the strictest ruling of every posture, exception and rule that applies to a call.

use std::sync::Arc;

use http::Method;
use http::request::Parts;
use jiff::Timestamp;
use serde_json::json;

use crate::NeedsBody;
use crate::compile::{Clause, Compiled, Subject};
use crate::condition::{Condition, ConditionError, Inputs};
use crate::fault::Fault;
use crate::labels::{Action, Decision, Posture};
use crate::normalize::{Call, Description, Json, Place};
use crate::policy::Protocol;
use crate::posture::Floor;
use crate::score::Factors;
use crate::set::PolicySet;

#[derive(Clone, Debug)]
pub struct Verdict {
    pub decision: Decision,
    pub cause: Cause,
    /// The policy that decided. Absent for a fault.
    pub policy: Option<Arc<Compiled>>,
    pub factors: Option<Factors>,
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug)]
pub enum Cause {
    Band(Posture),
    Floor(Posture, Floor),
    Exception(Arc<Clause>),
    Rule(Arc<Clause>),
    /// A rule whose condition failed, and why.
    FailedRule(Arc<Clause>, String),
    Fault(Fault),
}

/// A rule or exception whose `match` covered the call.
#[derive(Clone, Debug)]
pub struct Check {
    pub policy: Arc<Compiled>,
    pub clause: Arc<Clause>,
    pub result: CheckResult,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CheckResult {
    Applied,
    NotMet,
    Expired,
    Failed(String),
}

impl Verdict {
    pub fn fault(fault: Fault) -> Self {
        Self {
            decision: Decision::Deny,
            cause: Cause::Fault(fault),
            policy: None,
            factors: None,
            checks: Vec::new(),
        }
    }

    /// Among equal decisions, the cause that tells the agent most wins.
    fn rank(&self) -> (Decision, u8) {
        let help = match self.cause {
            Cause::Band(_) => 0,
            Cause::FailedRule(..) | Cause::Fault(_) => 1,
            Cause::Floor(..) => 2,
            Cause::Exception(_) => 3,
            Cause::Rule(_) => 4,
        };
        (self.decision, help)
    }
}

/// One call before the policies that judge it.
pub(crate) struct Hearing<'a> {
    pub set: &'a PolicySet,
    pub place: &'a Place<'a>,
    pub head: &'a Parts,
    pub call: &'a Call,
    pub agent: &'a Json,
    pub now: Timestamp,
    /// Ask how the call fares at best, over all arguments, as a tool list needs.
    pub at_best: bool,
}

impl Hearing<'_> {
    /// Absent only where no policy judges the call, as under shadow policies alone.
    pub fn decide(&self) -> Result<Option<Verdict>, NeedsBody> {
        let mut strictest: Option<Verdict> = None;
        let mut checks = Vec::new();
        let mut needs_body = false;
        for policy in self.set.judges() {
            let factors = self.factors(policy);
            let mut rule = |decision, cause| {
                let (policy, factors) = (Some(policy.clone()), Some(factors));
                let verdict = Verdict { decision, cause, policy, factors, checks: Vec::new() };
                if strictest.as_ref().is_none_or(|other| verdict.rank() > other.rank()) {
                    strictest = Some(verdict);
                }
            };
            if let Some((decision, cause)) = self.posture(policy, factors, &mut checks)? {
                rule(decision, cause);
            }
            for clause in
                policy.rules.about(self.call.descriptions.iter().filter_map(Description::tool_name))
            {
                let result = match self.check_rule(policy, clause, factors) {
                    Ok(Some(result)) => result,
                    Ok(None) => continue,
                    Err(NeedsBody) => {
                        needs_body = true;
                        continue;
                    }
                };
                match &result {
                    CheckResult::Applied => rule(clause.decision, Cause::Rule(clause.clone())),
                    CheckResult::Failed(why) => {
                        rule(Decision::Deny, Cause::FailedRule(clause.clone(), why.clone()))
                    }
                    CheckResult::NotMet | CheckResult::Expired => {}
                }
                checks.push(Check { policy: policy.clone(), clause: clause.clone(), result });
            }
        }
        if needs_body && strictest.as_ref().is_none_or(|verdict| verdict.decision != Decision::Deny)
        {
            return Err(NeedsBody);
        }
        Ok(strictest.map(|verdict| Verdict { checks, ..verdict }))
    }

    /// The riskier label for each factor, across all that describe the call.
    fn factors(&self, policy: &Compiled) -> Factors {
        let described = self.call.descriptions.iter().map(Description::factors);
        let factors = described.fold(self.set.baseline, Factors::max);
        // A guardrail takes a namespace's word that a POST only reads, but not that a DELETE does.
        let method = &self.head.method;
        let speaks_for_itself = [Method::DELETE, Method::PUT, Method::PATCH].contains(method);
        let unlisted = self.call.tool().is_none() && !self.place.is_mcp();
        if !policy.grants() && self.own(policy).is_none() && (speaks_for_itself || unlisted) {
            return Factors { action: factors.action.max(Action::of_method(method)), ..factors };
        }
        factors
    }

    /// The policy's own description, if it lists the tool.
    fn own(&self, policy: &Compiled) -> Option<&Description> {
        (self.call.descriptions.iter()).find(|description| {
            std::ptr::eq(&*description.policy, policy) && description.tool.is_some()
        })
    }

    /// The posture's decision, or that of the strictest exception to it.
    fn posture(
        &self,
        policy: &Arc<Compiled>,
        factors: Factors,
        checks: &mut Vec<Check>,
    ) -> Result<Option<(Decision, Cause)>, NeedsBody> {
        let own = self.own(policy);
        let Some(posture) = policy.posture.filter(|_| own.is_some() || !policy.grants()) else {
            return Ok(None);
        };
        let mut strictest: Option<&Arc<Clause>> = None;
        for clause in policy.exceptions.about(own.and_then(Description::tool_name).into_iter()) {
            if own.is_none() || !clause.matches(&self.subject(own, factors), &self.set.cluster) {
                continue;
            }
            let result = match &clause.when {
                _ if clause.expires.is_some_and(|end| self.now >= end) => CheckResult::Expired,
                None => CheckResult::Applied,
                Some(_) if self.at_best && clause.decision == Decision::Deny => CheckResult::NotMet,
                Some(_) if self.at_best => CheckResult::Applied,
                Some(condition) => self.evaluate(condition, [(own, factors)].into_iter(), false)?,
            };
            if result == CheckResult::Applied
                && strictest.is_none_or(|other| clause.decision > other.decision)
            {
                strictest = Some(clause);
            }
            checks.push(Check { policy: policy.clone(), clause: clause.clone(), result });
        }
        Ok(Some(match (strictest, posture.decide(&factors)) {
            (Some(clause), _) => (clause.decision, Cause::Exception(clause.clone())),
            (None, (decision, Some(floor))) => (decision, Cause::Floor(posture, floor)),
            (None, (decision, None)) => (decision, Cause::Band(posture)),
        }))
    }

    /// Absent if the rule is not about this call. A rule sees the call under every policy's name and
    /// labels as well as the merged ones, so that adding a policy never moves a call out from under it.
    fn check_rule(
        &self,
        policy: &Compiled,
        rule: &Clause,
        merged: Factors,
    ) -> Result<Option<CheckResult>, NeedsBody> {
        let undescribed = self.call.descriptions.is_empty().then_some((None, merged));
        let guises = self.call.descriptions.iter().flat_map(|description| {
            let own =
                Some(description.factors().max(self.set.baseline)).filter(|own| *own != merged);
            own.into_iter().chain([merged]).map(move |factors| (Some(description), factors))
        });
        let guises = guises.chain(undescribed);
        let covers = |(description, factors)| {
            rule.matches(&self.subject(description, factors), &self.set.cluster)
        };
        if !guises.clone().any(covers) {
            return Ok(None);
        }
        // A condition is written for its own policy's names and path parameters, where it has some.
        let preferred = self.own(policy);
        let has_tools = self.call.tool().is_some();
        let guises = guises.filter(|&(description, _)| match (description, preferred) {
            (Some(description), Some(own)) => std::ptr::eq(description, own),
            _ => !has_tools || description.is_some_and(|description| description.tool.is_some()),
        });
        Ok(Some(match &rule.when {
            None => CheckResult::Applied,
            Some(_) if self.at_best => CheckResult::NotMet,
            Some(condition) => self.evaluate(condition, guises, true)?,
        }))
    }

    fn subject<'a>(
        &'a self,
        description: Option<&'a Description>,
        factors: Factors,
    ) -> Subject<'a> {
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
    fn evaluate<'a>(
        &self,
        condition: &Condition,
        guises: impl Iterator<Item = (Option<&'a Description>, Factors)>,
        decisive: bool,
    ) -> Result<CheckResult, NeedsBody> {
        let result = |holds| if holds { CheckResult::Applied } else { CheckResult::NotMet };
        let readings = if condition.reads_path() { usize::MAX } else { 1 };
        for (description, factors) in guises {
            for path in self.place.path.readings().take(readings) {
                let parameters = if condition.reads_path() {
                    self.parameters(description, path)
                } else {
                    Some(Vec::new())
                };
                let Some(parameters) = parameters else { continue };
                let call = || self.call_variable(self.subject(description, factors), &parameters);
                let (head, arguments, agent, now) =
                    (self.head, &self.call.arguments, self.agent, self.now);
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
