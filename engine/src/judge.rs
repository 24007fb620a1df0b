//! The path of a request through a pod's policies.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use jiff::Timestamp;

use crate::audit::Attempt;
use crate::compile::Server;
use crate::contract::{Case, Particulars, Users};
use crate::decide::{Cause, Verdict};
use crate::fault::{Fault, Reason};
use crate::labels::{Decision, Mode};
use crate::needs::{Known, Needs};
use crate::normalize::{
    Body, Call, Chooser, Json, Normalized, Place, Request, Standing, call_digest, form, normalize,
};
use crate::set::PolicySet;
use crate::{Decided, Engine, Judgement};

/// What a request is judged on, beside itself.
#[derive(Clone, Copy)]
pub(crate) struct Footing<'a> {
    pub chooser: Chooser<'a>,
    pub known: Option<&'a Known<'a>>,
    /// A user's claims, taken as verified.
    pub claims: Option<&'a Json>,
}

/// A call's verdict, if any policy has one, and what its contracts found.
type Ruling = (Option<Verdict>, Option<Box<Particulars>>);

impl Engine {
    /// A dry run, which can need only the body: nothing is read for a precondition, and no earlier
    /// call plays a part.
    pub fn judge(&self, request: &Request, now: Timestamp) -> Result<Judgement, Needs> {
        self.judge_knowing(request, None, now)
    }

    pub fn judge_knowing(
        &self,
        request: &Request,
        known: Option<&Known>,
        now: Timestamp,
    ) -> Result<Judgement, Needs> {
        let chooser = Chooser { head: Some(request.head), meant: None };
        self.judge_on(request, Footing { chooser, known, claims: None }, now)
    }

    pub(crate) fn judge_on(
        &self,
        request: &Request,
        footing: Footing,
        now: Timestamp,
    ) -> Result<Judgement, Needs> {
        let attempt = || Attempt::request(Some(request.origin.destination.clone()), request.head);
        if let Some(fault) = &self.broken {
            return Ok(self.refuse(attempt(), fault, now));
        }
        let judge = || {
            let mut judgement = Judgement::new(attempt(), now);
            self.enforce(request, footing, &mut judgement)?;
            self.shadow
                .iter()
                .try_for_each(|shadow| self.judge_with(shadow, request, footing, &mut judgement))?;
            Ok(judgement)
        };
        catch_unwind(AssertUnwindSafe(judge))
            .unwrap_or_else(|_| Ok(self.refuse(attempt(), &Fault::internal(), now)))
    }

    /// Denies something that never became a call.
    pub fn refuse(&self, attempt: Attempt, fault: &Fault, now: Timestamp) -> Judgement {
        self.fault(Mode::Enforce, attempt, fault, now)
    }

    /// Notes that something is let through only because all policies are in shadow mode.
    pub fn would_refuse(&self, attempt: Attempt, fault: &Fault, now: Timestamp) -> Judgement {
        self.fault(Mode::Shadow, attempt, fault, now)
    }

    fn fault(&self, mode: Mode, attempt: Attempt, fault: &Fault, time: Timestamp) -> Judgement {
        Judgement {
            decided: vec![Decided::refusal(mode, fault, time)],
            ..Judgement::new(attempt, time)
        }
    }

    /// A body that is too large to read still streams if only a shadow policy asked for it.
    fn enforce(
        &self,
        request: &Request,
        footing: Footing,
        judgement: &mut Judgement,
    ) -> Result<(), Needs> {
        let is_too_large =
            matches!(request.body, Body::Failed(it) if it.reason == Reason::TooLarge);
        if is_too_large && self.shadow.is_some() {
            let streamed = Request { body: Body::Unread, ..*request };
            if self.judge_with(&self.enforced, &streamed, footing, judgement).is_ok() {
                return Ok(());
            }
        }
        self.judge_with(&self.enforced, request, footing, judgement)
    }

    fn judge_with(
        &self,
        set: &PolicySet,
        request: &Request,
        Footing { chooser, known, claims }: Footing,
        judgement: &mut Judgement,
    ) -> Result<(), Needs> {
        let (now, limits, is_enforced) = (judgement.time, &self.limits, set.mode == Mode::Enforce);
        if set.ignores(request.origin) {
            return Ok(());
        }
        let Normalized { place, messages, mut calls } = normalize(set, request, chooser, limits)?;
        let users =
            &claims.map_or_else(|| Users::of(set, request.head, now), |it| Users::assumed(set, it));
        if known.is_some_and(|known| !known.has_renewed_keys) && users.doubt_keys() {
            return Err(Needs::Keys);
        }
        let own_calls = calls.iter().filter(|call| !matches!(call.standing, Standing::Protocol));
        let is_alone = own_calls.count() < 2 && messages.as_ref().is_none_or(|it| !it.is_batch);
        let mut effects = (is_enforced && set.has_terms).then(Box::default);
        let mut rulings = Vec::with_capacity(calls.len());
        for (index, call) in calls.iter_mut().enumerate() {
            let Some(place) = &place else {
                rulings.push((Some(Verdict::fault(call.fault())), None));
                continue;
            };
            let message = messages.as_ref().and_then(|messages| messages.all.get(index));
            let attempt = &judgement.attempt;
            let case =
                Case { set, place, request, attempt, message, known, users, limits, now, is_alone };
            let (verdict, found) = case.decide(call)?;
            if let Some(effects) = &mut effects {
                case.add_effects(call, found.as_deref(), effects);
            }
            rulings.push((verdict, found));
        }
        // An approval is for one exact call, so the body cannot be left to stream.
        let escalates = verdicts(&rulings).any(|verdict| verdict.decision == Decision::Escalate);
        if escalates && is_enforced && matches!(request.body, Body::Unread) {
            return Err(Needs::Body);
        }
        judgement.enter(set, request, place.as_ref(), calls, rulings);
        if is_enforced {
            (judgement.messages, judgement.effects) = (messages, effects);
        }
        Ok(())
    }
}

impl Judgement {
    /// Adds a record for each call that needs one. If one call does not pass, none does.
    fn enter(
        &mut self,
        set: &PolicySet,
        request: &Request,
        place: Option<&Place>,
        calls: Vec<Call>,
        rulings: Vec<Ruling>,
    ) {
        let passes = verdicts(&rulings).all(|verdict| verdict.decision.passes());
        self.decided.reserve_exact(calls.len());
        for (call, (verdict, particulars)) in calls.into_iter().zip(rulings) {
            let verdict = match verdict {
                Some(verdict) if !verdict.decision.passes() => verdict,
                other if !passes => refused_with_batch(other),
                // The shadow record says all there is to say about a call that guardrails allow.
                Some(it) if !set.open || it.decision != Decision::Allow || set.keeps_count => it,
                _ => continue,
            };
            let digest =
                place.and_then(|it| call_digest(it, request, &call, particulars.as_deref()));
            let headers = form::of_headers(call.declared_headers(request.head));
            self.decided.push(Decided {
                headers,
                particulars,
                ..Decided::new(set.mode, call, digest, verdict, self.time)
            });
        }
        if self.server.is_none() {
            self.server = place.and_then(Place::server).or_else(|| declared(set, request)).cloned();
            self.is_mcp = place.is_some_and(Place::is_mcp);
        }
    }
}

fn verdicts(rulings: &[Ruling]) -> impl Iterator<Item = &Verdict> {
    rulings.iter().filter_map(|(verdict, _)| verdict.as_ref())
}

fn declared<'a>(set: &'a PolicySet, request: &Request) -> Option<&'a Arc<Server>> {
    let origin = request.origin.canonical(&set.cluster);
    set.policies().find_map(|policy| policy.site(&origin)?.servers.first())
}

fn refused_with_batch(own: Option<Verdict>) -> Verdict {
    let detail = "Another call in the same batch was refused, so send this one on its own.";
    let fault = Fault::new(Reason::BatchRefused, detail);
    match own {
        Some(own) => Verdict { decision: Decision::Deny, cause: Cause::Fault(fault), ..own },
        None => Verdict::fault(fault),
    }
}
