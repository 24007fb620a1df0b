//! What contracts do to a request between its judgement and its record.

use callward_engine::contract::Once;
use callward_engine::fault::Fault;
use callward_engine::{Engine, Judgement};
use http::{HeaderName, HeaderValue};
use jiff::Timestamp;

use super::Exchange;

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// The header to add. It travels with the request, and joins its headers only as it is sent.
#[derive(Clone)]
pub(super) struct Credential(pub HeaderName, pub HeaderValue);

pub(super) fn once_of(judgement: &Judgement) -> Option<Once> {
    judgement.effects.as_ref()?.once
}

impl Exchange {
    /// Each step can still deny the call. None of them waits, so calls that race cannot get between.
    pub(super) fn commit(&mut self, engine: &Engine, judgement: &mut Judgement) {
        self.equip(judgement);
        if let Some(once) =
            once_of(judgement).filter(|once| once.repeat_of.is_none() && judgement.passes())
        {
            let claim = self.turn.as_mut().zip(judgement.decided.first());
            let claimed =
                claim.map_or(Err(Fault::internal()), |(turn, first)| turn.claim(&once, first.id));
            claimed.unwrap_or_else(|fault| judgement.overrule(&fault));
            self.head.headers.entry(IDEMPOTENCY_KEY).or_insert_with(|| {
                HeaderValue::try_from(once.key.to_string()).unwrap_or(HeaderValue::from_static(""))
            });
        }
        if engine.keeps_count() {
            let contracts = &self.sidecar.contracts;
            engine.charge(judgement, false, &mut contracts.ledger.lock(), Timestamp::now());
            contracts.changed.notify_one();
        }
    }

    /// The parts of making the request ready that can fail.
    pub(super) fn equip(&mut self, judgement: &mut Judgement) {
        let Some(effects) = judgement.effects.as_deref().filter(|_| judgement.passes()) else {
            return;
        };
        let mut equip = || {
            if let Some(query) = &effects.query {
                let (mut uri, target) = (
                    self.head.uri.clone().into_parts(),
                    format!("{}?{query}", self.head.uri.path()),
                );
                let too_long = || {
                    Fault::too_large("The address with its bound values", u16::MAX.into(), "bytes")
                };
                uri.path_and_query = Some(target.parse().map_err(|_| too_long())?);
                self.head.uri = uri.try_into().map_err(|_| too_long())?;
            }
            let Some((server, credential)) = &effects.credential else { return Ok(None) };
            let value = self.sidecar.contracts.vault.header(credential)?;
            self.head.extensions.insert(Credential(credential.header.clone(), value));
            Ok(Some(server.clone()))
        };
        match equip() {
            // Another policy may describe the same origin, with authorities of its own choosing.
            Ok(server) => judgement.server = server.or(judgement.server.take()),
            Err(fault) => judgement.overrule(&fault),
        }
    }
}
