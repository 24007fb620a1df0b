//! Whether a call repeats an earlier one.

use http::header::AUTHORIZATION;
use uuid::Uuid;

use super::case::{Case, Particulars, Party};
use crate::audit::Digest;
use crate::fault::{Fault, Reason};
use crate::labels::Mode;
use crate::needs::{Earlier, Halt, Needs};
use crate::normalize::{Call, call_digest};

const RESEND: &str = "callward-resend";

impl Case<'_> {
    /// The earlier call whose result this one gets.
    pub(super) fn earlier(
        &self,
        parties: &[Party],
        call: &Call,
        found: &mut Particulars,
    ) -> Result<Option<Uuid>, Halt> {
        let stated = parties
            .iter()
            .filter(|it| it.judges)
            .filter_map(|it| Some((it, it.contract.idempotency.as_ref()?)));
        // Guardrails come last, and no namespace may put its own key or a shorter window in their place.
        let (Some((party, (key, _))), Some(window), Some(known), Mode::Enforce) = (
            stated.clone().next_back(),
            stated.map(|(_, (_, window))| window).max(),
            self.known,
            self.set.mode,
        ) else {
            return Ok(None);
        };
        found.at = Some(party.description.policy.clone());
        let own = match key {
            Some(key) => {
                self.value(party, call, "idempotency.key", key, found, None)?.text().to_owned()
            }
            None => call_digest(self.place, self.request, call, Some(found))
                .ok_or(Needs::Body)?
                .to_string(),
        };
        let headers = &self.request.head.headers;
        let caller = (found.user.as_ref().map(|user| user.subject.as_bytes()))
            .or(headers.get(AUTHORIZATION).map(|value| value.as_bytes()));
        let scope = [
            &self.set.workload,
            &party.description.server.name,
            party.description.exact_name().or(call.name()).unwrap_or_default(),
            &own,
        ];
        let key = Digest::of_parts(scope.map(str::as_bytes).into_iter().chain(caller));
        found.once = Some((key, *window));
        let earlier =
            known.earlier.iter().find(|(other, _)| *other == key).ok_or(Needs::Earlier(key))?;
        match earlier.1 {
            Earlier::None => Ok(None),
            Earlier::Kept(first) => Ok(Some(first)),
            Earlier::Unknown(first)
                if headers.get(RESEND).is_some_and(|id| *id == first.to_string()) =>
            {
                Ok(None)
            }
            Earlier::Unknown(first) => {
                let detail = format!(
                    "The same call was sent before ({first}) and may have taken effect, so check whether it did instead of retrying."
                );
                Err(Fault::new(Reason::OutcomeUnknown, detail).into())
            }
            Earlier::Lost(first) => {
                let detail =
                    format!("The same call has already run ({first}), so do not send it again.");
                Err(Fault::new(Reason::Duplicate, detail).into())
            }
        }
    }
}
