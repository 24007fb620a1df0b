//! Reads whose results must pass a test before a call runs.

use std::sync::Arc;

use super::case::{Case, Particulars, Party};
use super::draft::{self, Draft};
use super::{Outgoing, Probe, cel};
use crate::compile::{Catalogue, Clause, each};
use crate::condition::{Condition, Scope};
use crate::decide::{Check, CheckResult};
use crate::fault::{Fault, Reason};
use crate::labels::{Action, Decision};
use crate::limits::Limits;
use crate::needs::{Halt, Needs};
use crate::normalize::{Call, Json};
use crate::policy::{self, FieldError};

#[derive(Debug)]
pub(super) struct Precondition {
    name: String,
    /// How records name it, and its message.
    label: Arc<Clause>,
    pub read: Draft,
    pub test: Condition,
}

impl Precondition {
    pub fn compile(
        written: &policy::Precondition,
        scope: Scope,
        limits: &Limits,
    ) -> Result<Self, FieldError> {
        let label = format!("preconditions/{}", written.name);
        Ok(Self {
            name: written.name.clone(),
            label: Arc::new(Clause::standing_for(label, Decision::Deny, written.message.clone())),
            read: Draft::compile(&written.tool, &written.arguments, scope.with("results"), limits)?,
            test: cel("test", &written.test, scope.with("results").with("result"), limits)?,
        })
    }
}

/// The tools that preconditions and compensations name must be there, and fit to be called.
pub(crate) fn check_references(
    server: &policy::Server,
    tools: &Catalogue,
) -> Result<(), FieldError> {
    let target = |name: &str| {
        let missing = || FieldError::new("tool", format!("this server lists no tool {name:?}"));
        tools.named(name).next().ok_or_else(missing)
    };
    let check_read = |_, precondition: &policy::Precondition| {
        let read = target(&precondition.tool)?;
        let has_own = read.contract.as_ref().is_some_and(|it| !it.preconditions.is_empty());
        if read.factors.action != Action::Read || has_own {
            return Err(FieldError::new("tool", "must be a read with no preconditions of its own"));
        }
        draft::check_arguments(read, &precondition.arguments)
    };
    let check_tool = |_, tool: &policy::Tool| {
        each("preconditions", &tool.preconditions, check_read)?;
        (tool.compensation.iter())
            .try_for_each(|undo| draft::check_arguments(target(&undo.tool)?, &undo.arguments))
            .map_err(|error| error.within("compensation"))
    };
    each("tools", &server.tools, check_tool).map(drop)
}

impl Case<'_> {
    pub(super) fn check_preconditions(
        &self,
        party: &Party,
        call: &Call,
        found: &mut Particulars,
    ) -> Result<(), Halt> {
        let is_needed = party.judges || party.contract.has_late_bindings();
        for precondition in party.contract.preconditions.iter().filter(|_| is_needed) {
            let label = &precondition.label;
            let check = |result, read| Check {
                policy: party.description.policy.clone(),
                clause: label.clone(),
                result,
                read,
            };
            let Some(known) = self.known else {
                found.checks.push(check(CheckResult::NotChecked, None));
                continue;
            };
            let probe = self.probe(party, precondition, call, found)?;
            let Some(reading) = known.readings.iter().find(|reading| reading.probe == probe.key)
            else {
                return Err(Needs::Reading(Box::new(probe)).into());
            };
            let result = reading.result.as_ref().map_err(|why| {
                found.checks.push(check(CheckResult::Failed(why.clone()), reading.decision));
                let detail = "What this call depends on could not be read, so check that it exists and is yours, or try again later.";
                Fault::new(Reason::PreconditionUnavailable, detail).noting(format!("The read for {} failed: {why}.", label.name))
            })?;
            let results = found.results.take().unwrap_or_else(Json::empty_object);
            found.results = Some(results.with(&precondition.name, result));
            if !party.judges {
                continue;
            }
            let holds = self
                .value(party, call, &label.name, &precondition.test, found, Some(result))?
                .text()
                == "true";
            found.checks.push(check(
                if holds { CheckResult::Met } else { CheckResult::NotMet },
                reading.decision,
            ));
            if !holds {
                let usual = "The present state does not allow this call, so look it up again and take another approach.";
                let fault = Fault::new(
                    Reason::PreconditionFailed,
                    label.text.clone().unwrap_or(usual.into()),
                );
                return Err(fault
                    .noting(format!("The test of {} does not hold.", label.name))
                    .into());
            }
        }
        Ok(())
    }

    fn probe(
        &self,
        party: &Party,
        precondition: &Precondition,
        call: &Call,
        found: &Particulars,
    ) -> Result<Probe, Halt> {
        let (server, Precondition { read, label, .. }) = (&party.description.server, precondition);
        let tool = server.tools.named(&read.tool).next().ok_or_else(Fault::internal)?;
        let arguments =
            read.fill(tool, |value| self.value(party, call, &label.name, value, found, None))?;
        let outgoing = Outgoing::new(server, tool, &read.tool, &arguments).map_err(|name| {
            Fault::unchecked(&label.name, &format!("{name} cannot be part of a path"))
        })?;
        let timeout = tool.contract.as_ref().and_then(|contract| contract.timeout);
        Ok(Probe::read(self.request.head, self.message, &read.tool, outgoing, timeout)?)
    }
}
