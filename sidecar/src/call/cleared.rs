//! Leave to forward a request. It comes only from a judgement that passes or a passthrough entry.

use std::sync::Arc;

use callward_engine::labels::{Action, Decision};
use callward_engine::reach::Opening;
use callward_engine::{Engine, Judgement};
use uuid::Uuid;

use super::Exchange;
use crate::record::with_outcome;

pub(super) struct Cleared {
    engine: Arc<Engine>,
    judgement: Option<Box<Judgement>>,
}

impl Cleared {
    pub fn by(engine: Arc<Engine>, judgement: Box<Judgement>) -> Result<Self, Box<Judgement>> {
        if judgement.passes() {
            Ok(Self { engine, judgement: Some(judgement) })
        } else {
            Err(judgement)
        }
    }

    pub fn as_passthrough(exchange: &Exchange) -> Option<Self> {
        let passage = exchange.passage.as_ref().filter(|found| found.opening != Opening::Shadow)?;
        exchange.sidecar.metrics.relayed(&passage.opening);
        Some(Self { engine: passage.engine.clone(), judgement: None })
    }

    /// The decision that the agent is told of: the strictest that was enforced.
    pub fn stamp(&self) -> Option<(Decision, Uuid)> {
        let judgement = self.judgement.as_ref()?;
        let enforced = judgement.enforced().map(|decided| (decided.verdict.decision, decided.id));
        enforced.max().or_else(|| Some((Decision::Allow, judgement.decided.first()?.id)))
    }

    pub fn ids(&self) -> Vec<Uuid> {
        self.judgement.as_deref().into_iter().flat_map(with_outcome).collect()
    }

    /// Whether it could run twice: a GET can be a tool that changes things, or that a person approved once.
    pub fn is_harmless(&self) -> bool {
        self.judgement.iter().flat_map(|judgement| &judgement.decided).all(|decided| {
            decided.approval.is_none()
                && decided.verdict.factors.is_none_or(|factors| factors.action == Action::Read)
        })
    }

    pub fn into_parts(self) -> (Arc<Engine>, Option<Box<Judgement>>) {
        (self.engine, self.judgement)
    }
}
