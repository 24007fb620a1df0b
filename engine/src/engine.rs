//! One pod's compiled policies, and the path of a request through them.

use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;
use serde_json::value::RawValue;

use crate::audit::{Attempt, Digest};
use crate::bundle::Bundle;
use crate::compile::{Compiled, Server, compile};
use crate::contract::{Case, Users, Verifier};
use crate::decide::{Cause, Verdict};
use crate::fault::{Fault, Reason};
use crate::labels::{Decision, Environment, Mode};
use crate::limits::Limits;
use crate::needs::{Known, Needs};
use crate::normalize::{
    Body, Chooser, Json, Normalized, Place, Request, Standing, call_digest, form, normalize,
};
use crate::policy::{FieldError, FileError};
use crate::set::PolicySet;
use crate::{Decided, Judgement};

#[derive(Debug)]
pub struct Engine {
    pub(crate) enforced: PolicySet,
    pub(crate) shadow: Option<PolicySet>,
    /// Set while a policy that may apply does not compile.
    pub(crate) broken: Option<Fault>,
    pub(crate) backends: Vec<SocketAddr>,
    /// The agent, as records show it.
    pub(crate) identity: Box<RawValue>,
    version: String,
    pub(crate) limits: Limits,
}

/// What a request is judged on, beside itself.
#[derive(Clone, Copy)]
pub(crate) struct Footing<'a> {
    pub chooser: Chooser<'a>,
    pub known: Option<&'a Known<'a>>,
    /// A user's claims, taken as verified.
    pub claims: Option<&'a Json>,
}

impl Engine {
    pub fn new(bundle: &Bundle, limits: Limits) -> Result<Self, FileError> {
        let policies = compile_all(bundle, &limits)?;
        let versions: Vec<_> = policies.iter().map(|policy| policy.version.as_str()).collect();
        let version = match versions.as_slice() {
            [only] => (*only).to_owned(),
            all => Digest::of_json(&all).short(),
        };
        let agent = &bundle.agent;
        let identity = json!({
            "namespace": agent.namespace,
            "pod": agent.pod,
            "service_account": agent.service_account,
            "workload": agent.workload,
        });
        let detail = "This agent's policy has an error, so no tool is available until it is fixed.";
        Ok(Self {
            enforced: PolicySet::enforced(&policies, bundle),
            shadow: PolicySet::shadow(&policies, bundle),
            broken: (!bundle.broken.is_empty()).then(|| Fault::new(Reason::InvalidPolicy, detail)),
            backends: bundle.backends.clone(),
            identity: serde_json::value::to_raw_value(&identity).unwrap_or_default(),
            version,
            limits,
        })
    }

    /// The one policy's version, or a digest of all their versions.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Every policy, shadow or not.
    pub(crate) fn all(&self) -> &PolicySet {
        self.shadow.as_ref().unwrap_or(&self.enforced)
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let policies = self.all().policies();
        policies.flat_map(|policy| {
            policy.warnings.iter().map(|warning| format!("{}: {warning}", policy.name))
        })
    }

    pub fn environment(&self) -> Environment {
        self.enforced.baseline.environment
    }

    /// A server's own environment can be riskier than the pod's.
    pub fn environment_of(&self, decided: &Decided) -> Environment {
        decided.verdict.factors.map_or(self.environment(), |factors| factors.environment)
    }

    /// Every environment that a decision can be made in.
    pub fn environments(&self) -> impl Iterator<Item = Environment> {
        let servers = self.all().policies().flat_map(|policy| &policy.servers);
        servers
            .map(|server| server.factors.environment.max(self.environment()))
            .chain([self.environment()])
    }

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
        let is_alone = messages.as_ref().is_none_or(|messages| !messages.is_batch)
            && calls
                .iter()
                .filter(|call| !matches!(call.standing, Standing::Protocol))
                .nth(1)
                .is_none();
        let mut effects = (is_enforced && set.has_terms).then(Box::default);
        let rulings = calls.iter_mut().enumerate().map(|(index, call)| {
            let Some(place) = &place else { return Ok((Some(Verdict::fault(call.fault())), None)) };
            let message = messages.as_ref().and_then(|messages| messages.all.get(index));
            let attempt = &judgement.attempt;
            let case =
                Case { set, place, request, attempt, message, known, users, limits, now, is_alone };
            let (verdict, found) = case.decide(call)?;
            effects
                .iter_mut()
                .for_each(|effects| case.add_effects(call, found.as_deref(), effects));
            Ok((verdict, found))
        });
        let rulings = rulings.collect::<Result<Vec<_>, _>>()?;
        let verdicts = || rulings.iter().filter_map(|(verdict, _)| verdict.as_ref());
        // An approval is for one exact call, so the body cannot be left to stream.
        let escalates = verdicts().any(|verdict| verdict.decision == Decision::Escalate);
        if escalates && is_enforced && matches!(request.body, Body::Unread) {
            return Err(Needs::Body);
        }
        let passes = verdicts().all(|verdict| verdict.decision.passes());
        for (call, (verdict, particulars)) in calls.into_iter().zip(rulings) {
            let verdict = match verdict {
                Some(verdict) if !verdict.decision.passes() => verdict,
                other if !passes => refused_with_batch(other),
                // The shadow record says all there is to say about a call that guardrails allow.
                Some(it) if !set.open || it.decision != Decision::Allow || set.keeps_count => it,
                _ => continue,
            };
            let digest = place
                .as_ref()
                .and_then(|it| call_digest(it, request, &call, particulars.as_deref()));
            let headers = form::of_headers(call.declared_headers(request.head));
            judgement.decided.push(Decided {
                headers,
                particulars,
                ..Decided::new(set.mode, call, digest, verdict, now)
            });
        }
        if judgement.server.is_none() {
            let declared = || {
                set.policies().find_map(|policy| {
                    policy.site(&request.origin.canonical(&set.cluster))?.servers.first()
                })
            };
            judgement.server = place.as_ref().and_then(Place::server).or_else(declared).cloned();
            judgement.is_mcp = place.as_ref().is_some_and(Place::is_mcp);
        }
        if is_enforced {
            (judgement.messages, judgement.effects) = (messages, effects);
        }
        Ok(())
    }

    /// Whether all ToolPolicies are in shadow mode, so that undeclared calls go through.
    pub fn is_open(&self) -> bool {
        self.enforced.open
    }

    /// The policies' ways of verifying users.
    pub fn verifiers(&self) -> impl Iterator<Item = &Verifier> {
        self.all().policies().filter_map(|it| it.user.as_ref())
    }

    /// Whether calls are counted, for a budget or a condition.
    pub fn keeps_count(&self) -> bool {
        self.enforced.keeps_count || self.shadow.as_ref().is_some_and(|set| set.keeps_count)
    }

    /// Whether some policy now shapes the result of a tool at this server's origin.
    pub fn shapes_results(&self, server: &Server) -> bool {
        let sites = self
            .enforced
            .policies()
            .filter(|_| self.enforced.has_terms)
            .filter_map(|it| it.site(&server.origin));
        sites
            .flat_map(|site| site.endpoints())
            .any(|other| other.shapes_results && other.path == server.path)
    }

    /// Whether tool lists need a look.
    pub fn reads_lists(&self) -> bool {
        self.enforces() || self.enforced.has_terms
    }

    /// Whether any policy is enforced.
    pub fn enforces(&self) -> bool {
        !self.enforced.stops_nothing()
    }
}

/// In one fixed order, ToolPolicies first, so that the order in the bundle never shows.
fn compile_all(bundle: &Bundle, limits: &Limits) -> Result<Vec<Arc<Compiled>>, FileError> {
    let cluster = bundle.cluster();
    let mut sorted: Vec<_> = bundle.policies.iter().collect();
    sorted.sort_by_cached_key(|policy| (policy.kind, policy.name.clone(), policy.version()));
    let mut tools = 0;
    let policies = sorted.into_iter().map(|policy| {
        let failure = |error| FileError::Policy { policy: policy.to_string(), error };
        let compiled = compile(policy, &cluster, limits).map_err(failure)?;
        tools += policy.spec.tool_count();
        if tools > limits.tools {
            let cause =
                format!("the pod's policies have more than the limit of {} tools", limits.tools);
            return Err(failure(FieldError::new("spec.servers", cause)));
        }
        Ok(Arc::new(compiled))
    });
    policies.collect()
}

fn refused_with_batch(own: Option<Verdict>) -> Verdict {
    let detail = "Another call in the same batch was refused, so send this one on its own.";
    let fault = Fault::new(Reason::BatchRefused, detail);
    match own {
        Some(own) => Verdict { decision: Decision::Deny, cause: Cause::Fault(fault), ..own },
        None => Verdict::fault(fault),
    }
}
