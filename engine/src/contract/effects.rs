//! What the sidecar has to do to a call that passes, and to its result.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use super::Undo;
use super::binding::Slot;
use super::case::{Case, Particulars, Party};
use super::ledger::later;
use super::{Credential, Ledger, Shape};
use crate::audit::Digest;
use crate::compile::Server;
use crate::normalize::{Body, Call, Standing, form};

#[derive(Debug, Default)]
pub struct Effects {
    /// With the server that it is for, which is then the one to dial.
    pub credential: Option<(Arc<Server>, Arc<Credential>)>,
    /// The body, uncompressed and with bound values, and its type if it had none.
    pub body: Option<(Vec<u8>, Option<&'static str>)>,
    /// The query, with bound values.
    pub query: Option<String>,
    pub timeout: Option<Duration>,
    pub once: Option<Once>,
    pub shapes: Vec<Arc<Shape>>,
    pub undo: Option<Box<Undo>>,
    /// Every policy's server here whose replies could echo a credential.
    pub guarded: Vec<Arc<Server>>,
    /// Whether some tool of this MCP server has a shaped result, which could come as any answer.
    pub watches_answers: bool,
    taints: Vec<(String, Duration)>,
    /// The shapes that guardrails ask for.
    imposed: Vec<Arc<Shape>>,
    /// Some call of the request has no credential, so none of it may carry one.
    is_bare: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Once {
    pub key: Digest,
    pub window: Duration,
    /// Set if nothing is to be sent, and the agent gets this call's result.
    pub repeat_of: Option<Uuid>,
}

impl Effects {
    /// Whether the sidecar has to find the result in the reply.
    pub fn follows_result(&self) -> bool {
        self.timeout.is_some() || self.reads_result()
    }

    pub fn reads_result(&self) -> bool {
        self.outlives_caller() || !self.shapes.is_empty()
    }

    /// Whether the call is seen through even if the agent hangs up.
    pub fn outlives_caller(&self) -> bool {
        self.once.is_some() || self.undo.is_some()
    }

    /// For a request whose reply the agent never sees. Gives the shapes that hold even so: a
    /// namespace could otherwise bind what a guardrail hides.
    pub fn keep_request_only(&mut self) -> Vec<Arc<Shape>> {
        let Self { credential, body, query, guarded, imposed, .. } = std::mem::take(self);
        *self = Self { credential, body, query, guarded, ..Self::default() };
        imposed
    }

    /// Call this before the agent gets any of the result. Tells whether a taint has begun.
    pub fn taint(&self, ledger: &mut Ledger, now: Timestamp) -> bool {
        self.taints.iter().fold(false, |has_begun, (policy, time)| {
            let is_new = !ledger.is_tainted_by(policy, now);
            ledger.taint(policy, later(now, *time));
            has_begun || is_new
        })
    }
}

impl Case<'_> {
    pub fn add_effects(&self, call: &Call, found: Option<&Particulars>, effects: &mut Effects) {
        effects.guarded = self.place.guarded().cloned().collect();
        effects.watches_answers = self.place.is_mcp() && self.place.shapes_results();
        if matches!(call.standing, Standing::Protocol)
            && effects.credential.is_none()
            && !effects.is_bare
        {
            let server = self.place.credentialed();
            effects.credential = server.and_then(|it| Some((it.clone(), it.credential.clone()?)));
        }
        let Some(found) = found else { return };
        let own = call
            .descriptions
            .iter()
            .find_map(|it| Some((it.server.clone(), it.contract()?.credential.clone()?)));
        effects.is_bare |= own.is_none();
        effects.credential = own.filter(|_| !effects.is_bare);
        for party in self.parties(call) {
            let Party { description, contract, judges } = &party;
            if let Some(shape) = &contract.shape {
                // Guardrails come last among the parties, and must see the result first.
                effects.shapes.insert(0, shape.clone());
                effects
                    .imposed
                    .extend((!description.policy.grants() && shape.hides()).then(|| shape.clone()));
                effects
                    .taints
                    .extend(shape.taint.map(|time| (description.policy.name.clone(), time)));
            }
            if *judges {
                effects.timeout = effects.timeout.into_iter().chain(contract.timeout).min();
                effects.undo = effects.undo.take().or_else(|| self.undo(&party, call));
            }
        }
        if effects.shapes.len() > 1 {
            effects.shapes = Shape::in_turn(&effects.shapes);
        }
        if let Some((key, window)) = found.once {
            effects.once = Some(Once { key, window, repeat_of: found.repeat_of });
        }
        if !found.added.is_empty() {
            self.add_bound_values(call, found, effects);
        }
    }

    fn add_bound_values(&self, call: &Call, found: &Particulars, effects: &mut Effects) {
        let Body::Whole(body) = self.request.body else { return };
        let has = |slot| found.added.iter().any(|(own, ..)| *own == slot);
        let fields = |slot| {
            let mut text = String::new();
            let added = found.added.iter().filter(|(own, ..)| *own == slot);
            added.for_each(|(_, name, value)| form::encode(name, value, &mut text));
            text
        };
        if has(Slot::Query) {
            let given = self.request.head.uri.query().filter(|query| !query.is_empty());
            effects.query =
                Some(given.map(|it| format!("{it}&")).unwrap_or_default() + &fields(Slot::Query));
        }
        if has(Slot::Form) {
            let joint = if body.is_empty() { "" } else { "&" };
            effects.body =
                Some(([body, joint.as_bytes(), fields(Slot::Form).as_bytes()].concat(), None));
        }
        if let Some(arguments) = call.arguments.json().filter(|_| has(Slot::Json)) {
            let whole = self.message.and_then(|message| {
                Some(
                    message
                        .whole
                        .with("params", &message.whole.get("params")?.with("arguments", arguments)),
                )
            });
            let text = whole.as_ref().unwrap_or(arguments).text();
            effects.body = Some((text.into(), body.is_empty().then_some("application/json")));
        }
    }
}
