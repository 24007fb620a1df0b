//! One pod's compiled policies, and the path of a request through them.

use std::net::{IpAddr, SocketAddr};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;
use serde_json::value::RawValue;

use crate::audit::{Attempt, Digest};
use crate::bundle::Bundle;
use crate::compile::{Compiled, Server, compile};
use crate::decide::{Cause, Hearing, Verdict};
use crate::fault::{Fault, Reason};
use crate::labels::{Decision, Environment, Mode};
use crate::limits::Limits;
use crate::normalize::{
    Arguments, Body, Call, Destination, Host, Normalized, Place, Request, Standing, normalize,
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
    limits: Limits,
}

/// The decision needs the body that was left unread. Read it and ask again.
#[derive(Debug, PartialEq, Eq)]
pub struct NeedsBody;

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

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let policies = self.shadow.as_ref().unwrap_or(&self.enforced).policies();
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
        let servers = self
            .shadow
            .as_ref()
            .unwrap_or(&self.enforced)
            .policies()
            .flat_map(|policy| &policy.servers);
        servers
            .map(|server| server.factors.environment.max(self.environment()))
            .chain([self.environment()])
    }

    pub fn judge(&self, request: &Request, now: Timestamp) -> Result<Judgement, NeedsBody> {
        let attempt = || Attempt::request(Some(request.origin.destination.clone()), request.head);
        if let Some(fault) = &self.broken {
            return Ok(self.refuse(attempt(), fault, now));
        }
        let judge = || {
            let mut judgement = Judgement::new(attempt(), now);
            self.enforce(request, &mut judgement)?;
            self.shadow
                .iter()
                .try_for_each(|shadow| self.judge_with(shadow, request, &mut judgement))?;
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
    fn enforce(&self, request: &Request, judgement: &mut Judgement) -> Result<(), NeedsBody> {
        let is_too_large =
            matches!(request.body, Body::Failed(it) if it.reason == Reason::TooLarge);
        if is_too_large && self.shadow.is_some() {
            let streamed = Request { body: Body::Unread, ..*request };
            if self.judge_with(&self.enforced, &streamed, judgement).is_ok() {
                return Ok(());
            }
        }
        self.judge_with(&self.enforced, request, judgement)
    }

    fn judge_with(
        &self,
        set: &PolicySet,
        request: &Request,
        judgement: &mut Judgement,
    ) -> Result<(), NeedsBody> {
        let now = judgement.time;
        if set.stops_nothing() {
            return Ok(());
        }
        let Normalized { place, messages, calls } = normalize(set, request, &self.limits)?;
        let verdicts = calls.iter().map(|call| match (&place, &call.standing) {
            (Some(place), _) => {
                Hearing { set, place, head: request.head, call, now, at_best: false }.decide()
            }
            (None, Standing::Refused(fault)) => Ok(Some(Verdict::fault(fault.clone()))),
            (None, _) => Ok(Some(Verdict::fault(Fault::internal()))),
        });
        let verdicts = verdicts.collect::<Result<Vec<_>, _>>()?;
        // An approval is for one exact call, so the body cannot be left to stream.
        let escalates =
            verdicts.iter().flatten().any(|verdict| verdict.decision == Decision::Escalate);
        if escalates && set.mode == Mode::Enforce && matches!(request.body, Body::Unread) {
            return Err(NeedsBody);
        }
        let passes = verdicts.iter().flatten().all(|verdict| verdict.decision.passes());
        for (call, verdict) in calls.into_iter().zip(verdicts) {
            let verdict = match verdict {
                Some(verdict) if !verdict.decision.passes() => verdict,
                other if !passes => refused_with_batch(other),
                // The shadow record says all there is to say about a call that guardrails allow.
                Some(verdict) if !set.open || verdict.decision != Decision::Allow => verdict,
                _ => continue,
            };
            let digest = place.as_ref().and_then(|place| digest(place, request, &call));
            judgement.decided.push(Decided::new(set.mode, call, digest, verdict, now));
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
        if set.mode == Mode::Enforce {
            judgement.messages = messages;
        }
        Ok(())
    }

    /// Whether some call of an MCP server's tool could get past the policies, if need be with approval.
    pub fn offers(&self, server: &Server, tool: &str, now: Timestamp) -> bool {
        let (mut head, ()) = http::Request::new(()).into_parts();
        (head.method, head.uri) = (http::Method::POST, server.url.clone());
        let (set, origin) = (&self.enforced, &server.origin);
        let request = Request { head: &head, origin, announced_by: None, body: Body::Unread };
        let Ok(place) = Place::find(set, &request) else { return false };
        let call = place.describe(|server| server.tools.get(tool).cloned());
        let at_best = Hearing { set, place: &place, head: &head, call: &call, now, at_best: true };
        let is_denied = |verdict: Verdict| verdict.decision == Decision::Deny;
        self.broken.is_none() && !at_best.decide().ok().flatten().is_some_and(is_denied)
    }

    /// Whether all ToolPolicies are in shadow mode, so that undeclared calls go through.
    pub fn is_open(&self) -> bool {
        self.enforced.open
    }

    /// Whether any policy is enforced, and so whether tool lists are filtered.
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

/// Equal for two calls that ask for the same thing, whatever their JSON-RPC ids, key order or spacing.
fn digest(place: &Place, request: &Request, call: &Call) -> Option<Digest> {
    let (kind, arguments) = match (&call.arguments, request.body) {
        (Arguments::Json(json), _) => ("json", json.text().as_bytes()),
        (_, Body::Whole(body)) if !place.is_mcp() => ("bytes", body),
        (Arguments::Ambiguous(json), _) => ("json", json.text().as_bytes()),
        _ => return None,
    };
    let server = call.server().map_or("", |server| &server.name);
    let tool = call.tool().or(call.requested.as_deref()).unwrap_or_default();
    // On HTTP+SSE the address holds a session id, which is no part of what is asked.
    let uri = Some(&request.head.uri).filter(|_| request.announced_by.is_none());
    let (path, query) = uri.map_or(("", ""), |uri| (uri.path(), uri.query().unwrap_or_default()));
    // Two policies can give one name to different servers.
    let Destination { host, port } = &place.origin.destination;
    let host = match host {
        Host::Name(name) => name.as_bytes(),
        Host::Address(IpAddr::V4(address)) => &address.octets(),
        Host::Address(IpAddr::V6(address)) => &address.octets(),
    };
    let parts = [server, tool, request.head.method.as_str(), path, query, kind].map(str::as_bytes);
    Some(Digest::of_parts([host, &port.to_be_bytes()].into_iter().chain(parts).chain([arguments])))
}
