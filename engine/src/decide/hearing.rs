//! One call before the policies that judge it.

use std::sync::Arc;

use http::Method;
use http::request::Parts;
use jiff::Timestamp;

use super::evaluate::Guise;
use super::{Cause, Check, CheckResult, Verdict};
use crate::compile::{Clause, Compiled};
use crate::condition::ConditionError;
use crate::contract::{Ledger, Users};
use crate::labels::{Action, Decision, Posture};
use crate::limits::Limits;
use crate::needs::Needs;
use crate::normalize::{Call, Description, Place, Standing};
use crate::policy::Protocol;
use crate::score::Factors;
use crate::set::PolicySet;

pub(crate) struct Hearing<'a> {
    pub set: &'a PolicySet,
    pub place: &'a Place<'a>,
    pub head: &'a Parts,
    pub call: &'a Call,
    pub now: Timestamp,
    /// Ask how the call fares at best, over all arguments, as a tool list needs.
    pub at_best: bool,
    /// Absent if it is not known who asks.
    pub users: Option<&'a Users>,
    pub ledger: Option<&'a Ledger>,
    pub limits: &'a Limits,
}

/// What the policies have said so far.
#[derive(Default)]
struct Findings {
    strictest: Option<Verdict>,
    checks: Vec<Check>,
    /// A rule could not be checked without the body.
    needs_body: bool,
}

impl Findings {
    fn add(&mut self, policy: &Arc<Compiled>, factors: Factors, decision: Decision, cause: Cause) {
        let (policy, factors) = (Some(policy.clone()), Some(factors));
        let verdict = Verdict { decision, cause, policy, factors, checks: Vec::new() };
        if self.strictest.as_ref().is_none_or(|other| verdict.rank() > other.rank()) {
            self.strictest = Some(verdict);
        }
    }

    fn note(&mut self, policy: &Arc<Compiled>, clause: &Arc<Clause>, result: CheckResult) {
        self.checks.push(Check {
            policy: policy.clone(),
            clause: clause.clone(),
            result,
            read: None,
        });
    }

    fn into_verdict(self) -> Result<Option<Verdict>, Needs> {
        let is_denied = self.strictest.as_ref().is_some_and(|it| it.decision == Decision::Deny);
        if self.needs_body && !is_denied {
            return Err(Needs::Body);
        }
        Ok(self.strictest.map(|verdict| Verdict { checks: self.checks, ..verdict }))
    }
}

impl Hearing<'_> {
    /// Absent where no policy has anything to say, as for most of MCP's own traffic.
    pub fn decide(&self) -> Result<Option<Verdict>, Needs> {
        match &self.call.standing {
            Standing::Refused(fault) => Ok(Some(Verdict::fault(fault.clone()))),
            Standing::Tool => self.decide_tool(),
            Standing::Protocol => self.decide_protocol(),
        }
    }

    fn decide_tool(&self) -> Result<Option<Verdict>, Needs> {
        let mut findings = Findings::default();
        for policy in self.set.judges() {
            self.hear_posture(policy, &mut findings)?;
            self.hear_rules(policy, |_| true, &mut findings);
            self.hear_rego(policy, &mut findings);
        }
        findings.into_verdict()
    }

    /// A namespace could call any path an MCP endpoint, and a DELETE there the end of a session. So
    /// unless a guardrail names the endpoint too, what it says about plain HTTP still holds.
    fn decide_protocol(&self) -> Result<Option<Verdict>, Needs> {
        let mut findings = Findings::default();
        for guardrail in self.set.guardrails() {
            match self.description(guardrail).map(|description| description.server.protocol) {
                Some(Protocol::Http) => self.hear_posture(guardrail, &mut findings)?,
                Some(_) => continue,
                None => {}
            }
            self.hear_rules(guardrail, Clause::is_about_http, &mut findings);
        }
        Ok(findings.into_verdict()?.filter(|verdict| verdict.decision != Decision::Allow))
    }

    fn description(&self, policy: &Compiled) -> Option<&Description> {
        self.call.descriptions.iter().find(|description| std::ptr::eq(&*description.policy, policy))
    }

    /// The policy's description, if it lists the tool.
    pub(super) fn listing(&self, policy: &Compiled) -> Option<&Description> {
        self.description(policy).filter(|description| description.tool.is_some())
    }

    /// The riskier label for each factor, across all that describe the call.
    pub fn described_factors(&self) -> Factors {
        self.call
            .descriptions
            .iter()
            .map(Description::factors)
            .fold(self.set.baseline, Factors::max)
    }

    /// The labels by which one policy judges.
    pub fn merged_factors(&self, policy: &Compiled) -> Factors {
        let factors = self.described_factors();
        // A guardrail takes a namespace's word that a POST only reads, but not that a DELETE does.
        let method = &self.head.method;
        let speaks_for_itself = [Method::DELETE, Method::PUT, Method::PATCH].contains(method);
        let unlisted = self.call.tool().is_none() && !self.place.is_mcp();
        if !policy.grants() && self.listing(policy).is_none() && (speaks_for_itself || unlisted) {
            return Factors { action: factors.action.max(Action::of_method(method)), ..factors };
        }
        factors
    }

    /// The call with the merged labels, and with one description's own where those are milder.
    /// Both are judged, so that adding a policy never moves a call out from under a rule or into
    /// an exception.
    fn guises<'a>(
        &self,
        description: &'a Description,
        merged: Factors,
    ) -> impl Iterator<Item = Guise<'a>> + Clone + use<'a> {
        let own = Some(description.factors().max(self.set.baseline)).filter(|own| *own != merged);
        let labels = [merged].into_iter().chain(own);
        labels.map(move |factors| Guise { description: Some(description), factors })
    }

    fn hear_posture(&self, policy: &Arc<Compiled>, findings: &mut Findings) -> Result<(), Needs> {
        let listing = self.listing(policy);
        let judges = |it: &Posture| *it != Posture::None && (listing.is_some() || !policy.grants());
        let Some(posture) = policy.posture.filter(judges) else {
            return Ok(());
        };
        let merged = self.merged_factors(policy);
        let guises = listing.into_iter().flat_map(|listing| self.guises(listing, merged));
        let unlisted = listing.is_none().then_some(Guise { description: None, factors: merged });
        for guise in guises.chain(unlisted) {
            let exception = self.strictest_exception(policy, guise, findings)?;
            let (decision, cause) = match (exception, posture.decide(&guise.factors)) {
                (Some(clause), _) => (clause.decision, Cause::Exception(clause.clone())),
                (None, (decision, Some(floor))) => (decision, Cause::Floor(posture, floor)),
                (None, (decision, None)) => (decision, Cause::Band(posture)),
            };
            findings.add(policy, guise.factors, decision, cause);
        }
        Ok(())
    }

    fn strictest_exception<'p>(
        &self,
        policy: &'p Arc<Compiled>,
        guise: Guise,
        findings: &mut Findings,
    ) -> Result<Option<&'p Arc<Clause>>, Needs> {
        let mut strictest: Option<&Arc<Clause>> = None;
        let tool = guise.description.and_then(Description::tool_name);
        let names =
            tool.into_iter().chain(self.call.requested.as_deref().filter(|_| tool.is_some()));
        for clause in policy.exceptions.about(names).filter(|it| self.covers(it, guise)) {
            let result = match &clause.when {
                _ if clause.expires.is_some_and(|end| self.now >= end) => CheckResult::Expired,
                None => CheckResult::Applied,
                Some(when) if self.can_tell(when) => {
                    self.evaluate(policy, when, [guise].into_iter(), false)?
                }
                Some(_) if clause.decision == Decision::Deny => CheckResult::NotMet,
                Some(_) => CheckResult::Applied,
            };
            if result == CheckResult::Applied
                && strictest.is_none_or(|other| clause.decision > other.decision)
            {
                strictest = Some(clause);
            }
            let is_noted =
                |check: &Check| Arc::ptr_eq(&check.clause, clause) && check.result == result;
            if !findings.checks.iter().any(is_noted) {
                findings.note(policy, clause, result);
            }
        }
        Ok(strictest)
    }

    fn hear_rules(
        &self,
        policy: &Arc<Compiled>,
        counts: fn(&Clause) -> bool,
        findings: &mut Findings,
    ) {
        let merged = self.merged_factors(policy);
        let tools = self.call.descriptions.iter().filter_map(Description::tool_name);
        for rule in policy
            .rules
            .about(tools.chain(self.call.requested.as_deref()))
            .filter(|rule| counts(rule))
        {
            let checked = self.check_rule(policy, rule, merged);
            findings.needs_body |= checked.is_err();
            let Ok(Some(result)) = checked else { continue };
            match &result {
                CheckResult::Applied => {
                    findings.add(policy, merged, rule.decision, Cause::Rule(rule.clone()));
                }
                CheckResult::Failed(why) => {
                    let cause = Cause::FailedRule(rule.clone(), why.clone());
                    findings.add(policy, merged, Decision::Deny, cause);
                }
                _ => {}
            }
            findings.note(policy, rule, result);
        }
    }

    fn hear_rego(&self, policy: &Arc<Compiled>, findings: &mut Findings) {
        let Some(module) = policy.rego.as_ref().filter(|it| !(self.at_best && it.reads_arguments))
        else {
            return;
        };
        let factors = self.merged_factors(policy);
        let is_alone = policy.posture == Some(Posture::None)
            && (self.listing(policy).is_some() || !policy.grants());
        match self.ask_rego(policy, module, factors) {
            Ok(Some(answer)) => {
                let answer = Arc::new(answer);
                findings.note(policy, &answer, CheckResult::Applied);
                if is_alone || answer.decision != Decision::Allow {
                    findings.add(policy, factors, answer.decision, Cause::Rego(answer));
                }
            }
            Ok(None) => {
                findings.note(policy, &module.label, CheckResult::NotMet);
                if is_alone {
                    findings.add(
                        policy,
                        factors,
                        Decision::Deny,
                        Cause::Rego(module.label.clone()),
                    );
                }
            }
            Err(ConditionError::NeedsBody) => findings.needs_body = true,
            Err(ConditionError::Failed(why)) => {
                findings.note(policy, &module.label, CheckResult::Failed(why.clone()));
                findings.add(
                    policy,
                    factors,
                    Decision::Deny,
                    Cause::FailedRule(module.label.clone(), why),
                );
            }
        }
    }

    /// Absent if the rule is not about this call under any policy's name for it.
    fn check_rule(
        &self,
        policy: &Compiled,
        rule: &Clause,
        merged: Factors,
    ) -> Result<Option<CheckResult>, Needs> {
        let descriptions = &self.call.descriptions;
        let undescribed =
            descriptions.is_empty().then_some(Guise { description: None, factors: merged });
        let guises = descriptions.iter().flat_map(|it| self.guises(it, merged)).chain(undescribed);
        if !guises.clone().any(|guise| self.covers(rule, guise)) {
            return Ok(None);
        }
        // A condition is written for its own policy's names and path parameters, where it has some.
        let (own, is_listed) = (self.listing(policy), self.call.tool().is_some());
        let guises = guises.filter(|guise| match (guise.description, own) {
            (Some(description), Some(own)) => std::ptr::eq(description, own),
            (description, _) => !is_listed || description.is_some_and(|it| it.tool.is_some()),
        });
        Ok(Some(match &rule.when {
            None => CheckResult::Applied,
            Some(when) if self.can_tell(when) => self.evaluate(policy, when, guises, true)?,
            Some(_) => CheckResult::NotMet,
        }))
    }
}
