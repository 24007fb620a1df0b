//! What a contract does with a call's arguments: types, bindings, the schema and the cost.

use super::binding::Carrier;
use super::case::{Case, Particulars, Party};
use super::schema::invalid;
use crate::fault::{Fault, Reason};
use crate::needs::{Halt, Needs};
use crate::normalize::{Arguments, Call, Json};
use crate::policy::Protocol;

impl Case<'_> {
    /// All that depends on the request alone.
    pub(super) fn prepare(
        &self,
        party: &Party,
        call: &mut Call,
        found: &mut Particulars,
    ) -> Result<(), Halt> {
        let (contract, server) = (&party.contract, &party.description.server);
        if !self.is_alone && (contract.must_be_alone() || contract.credential != server.credential)
        {
            return Err(Fault::new(
                Reason::BatchRefused,
                "This tool cannot be part of a batch, so send the call on its own.",
            )
            .into());
        }
        if party.judges {
            self.check_version(party, call)?;
            self.check_pin(party, call, found)?;
        }
        if contract.idempotency.is_some() && matches!(call.arguments, Arguments::Unread) {
            return Err(Needs::Body.into());
        }
        if let Some(schema) = contract.schema.as_ref().filter(|_| server.protocol == Protocol::Http)
        {
            call.query =
                call.query_of(self.request.head)?.map(|query| schema.typed(&query)).transpose()?;
            if let Arguments::Form(fields) = &mut call.arguments {
                *fields = schema.typed(fields)?;
            }
        }
        self.bind(party, false, call, found)
    }

    pub(super) fn parameters(&self, party: &Party) -> Vec<(String, String)> {
        let template = party.description.tool.as_ref().and_then(|tool| tool.template());
        template.and_then(|it| it.parameters(&self.place.path.plain)).unwrap_or_default()
    }

    pub(super) fn bind(
        &self,
        party: &Party,
        late: bool,
        call: &mut Call,
        found: &mut Particulars,
    ) -> Result<(), Halt> {
        let bindings = party.contract.bindings.iter().filter(|binding| binding.is_late() == late);
        for binding in bindings.filter(|_| !late || self.known.is_some()) {
            let value = match binding.constant.as_ref().and_then(|constant| constant.get()) {
                Some(value) => value.clone(),
                None => self.value(
                    party,
                    call,
                    &format!("bind.{}", binding.name),
                    &binding.value,
                    found,
                    None,
                )?,
            };
            binding
                .constant
                .iter()
                .for_each(|constant| drop(constant.get_or_init(|| value.clone())));
            let (head, protocol) = (self.request.head, self.place.protocol());
            let carrier = Carrier { head, protocol, parameters: &self.parameters(party) };
            let slot = binding.apply(&value, call, &carrier)?;
            found.added.extend(slot.map(|slot| (slot, binding.name.clone(), value)));
        }
        Ok(())
    }

    pub(super) fn check_schema(&self, party: &Party, call: &Call) -> Result<(), Halt> {
        let Some(schema) = party.contract.schema.as_ref().filter(|_| party.judges) else {
            return Ok(());
        };
        let mut all = match &call.arguments {
            Arguments::Json(json) | Arguments::Form(json) => json.clone(),
            Arguments::None => Json::empty_object(),
            Arguments::Unread => return Err(Needs::Body.into()),
            Arguments::Ambiguous(_) | Arguments::Opaque(_) => {
                return Err(
                    invalid("the body must be JSON or a form, and be declared as such").into()
                );
            }
        };
        if all.is_object() && party.description.server.protocol == Protocol::Http {
            let mut path = serde_json::Map::new();
            for (name, value) in self.parameters(party) {
                path.extend(schema.names(&name)?.then(|| (name, value.into())));
            }
            let path =
                (!path.is_empty()).then(|| schema.typed(&Json::of(&path.into()))).transpose()?;
            for outside in call.query.iter().chain(&path) {
                all = all
                    .joined(outside)
                    .map_err(|name| invalid(&format!("{name} is given twice, with two values")))?;
            }
        }
        Ok(schema.check(&all, self.limits)?)
    }

    pub(super) fn add_cost(
        &self,
        party: &Party,
        call: &Call,
        found: &mut Particulars,
    ) -> Result<(), Halt> {
        let Some(cost) = party.contract.cost.as_ref().filter(|_| party.judges) else {
            return Ok(());
        };
        let cost = self.value(party, call, "cost", cost, found, None)?.text().parse::<f64>().ok();
        let cost = cost.filter(|cost| *cost >= 0.0 && cost.is_finite());
        found.cost = found
            .cost
            .max(cost.ok_or_else(|| Fault::unchecked("cost", "it gives no number from 0 up"))?);
        Ok(())
    }
}
