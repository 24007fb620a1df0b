//! What a contract does with a call's arguments: types, bindings, the schema and the cost.

use http::header::AUTHORIZATION;

use super::binding::Carrier;
use super::case::{Case, Particulars, Party};
use super::schema::invalid;
use crate::compile::Compiled;
use crate::condition::Condition;
use crate::decide::Extra;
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
        let is_timed = contract.timeout.is_some() && server.protocol == Protocol::Mcp;
        if !self.is_alone
            && (is_timed || contract.must_be_alone() || contract.credential != server.credential)
        {
            return Err(Fault::new(
                Reason::BatchRefused,
                "This tool cannot be part of a batch, so send the call on its own.",
            )
            .into());
        }
        if let Some(credential) =
            contract.credential.as_ref().filter(|it| it.header != AUTHORIZATION)
        {
            self.check_unseen(|guardrail| guardrail.reads_header(credential.header.as_str()))?;
        }
        if party.judges {
            self.check_version(party, call)?;
            self.check_pin(party, call, found)?;
        }
        let reads_body = contract.idempotency.is_some() || contract.compensation.is_some();
        if reads_body && matches!(call.arguments, Arguments::Unread) {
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

    /// What the sidecar adds must not be something that a guardrail has already judged the call without.
    fn check_unseen(&self, depends_on_it: impl Fn(&Compiled) -> bool) -> Result<(), Fault> {
        self.set.guardrails().find(|guardrail| depends_on_it(guardrail)).map_or(Ok(()), |guardrail| {
            let detail = "This tool's policy is at odds with the platform's, so the tool cannot be used.";
            let note = format!("The contract adds an argument or a header that {} tells calls apart by.", guardrail.name);
            Err(Fault::new(Reason::InvalidPolicy, detail).noting(note))
        })
    }

    /// A contract vouches for one value of each, so every server must read the same.
    fn parameters(&self, party: &Party) -> Result<Vec<(String, String)>, Fault> {
        let Some(template) = party.description.tool.as_ref().and_then(|tool| tool.template())
        else {
            return Ok(Vec::new());
        };
        let mut readings = self.place.path.readings().filter_map(|path| template.parameters(path));
        let first = readings.next().unwrap_or_default();
        let detail = "A parameter of the path could be read in two ways, so write it plainly.";
        if readings.all(|other| other == first) { Ok(first) } else { Err(Fault::malformed(detail)) }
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
            if let Some(constant) = &binding.constant {
                constant.get_or_init(|| value.clone());
            }
            let (head, protocol) = (self.request.head, self.place.protocol());
            let carrier = Carrier { head, protocol, parameters: &self.parameters(party)? };
            for slot in binding.apply(&value, call, &carrier)?.into_iter().flatten() {
                self.check_unseen(|guardrail| guardrail.chooses_by_argument(&binding.name))?;
                found.added.push((slot, binding.name.clone(), value.clone()));
            }
        }
        Ok(())
    }

    pub(super) fn check_schema(&self, party: &Party, call: &Call) -> Result<(), Halt> {
        let Some(schema) = party.contract.schema.as_ref().filter(|_| party.judges) else {
            return Ok(());
        };
        Ok(schema.check(&self.joined(party, call, |name| schema.names(name))?, self.limits)?)
    }

    /// The arguments as an MCP tool would get them: a REST call's body, its query, and those
    /// parameters of its path that `counts`.
    pub(super) fn joined(
        &self,
        party: &Party,
        call: &Call,
        counts: impl Fn(&str) -> Result<bool, Fault>,
    ) -> Result<Json, Halt> {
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
        if !all.is_object() || party.description.server.protocol != Protocol::Http {
            return Ok(all);
        }
        let mut path = serde_json::Map::new();
        for (name, value) in self.parameters(party)? {
            path.extend(counts(&name)?.then(|| (name, value.into())));
        }
        let path = (!path.is_empty()).then(|| Json::of(&path.into()));
        let typed = |path: Json| {
            party.contract.schema.as_ref().map_or(Ok(path.clone()), |it| it.typed(&path))
        };
        for outside in call.query_of(self.request.head)?.iter().chain(&path.map(typed).transpose()?)
        {
            all = all
                .joined(outside)
                .map_err(|name| invalid(&format!("{name} is given twice, with two values")))?;
        }
        Ok(all)
    }

    /// Evaluates one of a contract's expressions.
    pub(super) fn value(
        &self,
        party: &Party,
        call: &Call,
        what: &str,
        expression: &Condition,
        found: &Particulars,
        result: Option<&Json>,
    ) -> Result<Json, Halt> {
        let joined = expression.reads_arguments().then(|| self.joined(party, call, |_| Ok(true)));
        let joined = joined.transpose()?.map(Arguments::Json);
        let extra = Extra { joined: joined.as_ref(), result, results: found.results.as_ref() };
        self.hearing(call, false)
            .value(&party.description, expression, extra)
            .map_err(|it| it.halt(what))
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
