//! What holds an agent to the catalogue that it was shown: versions and pins.

use super::Probe;
use super::case::{Case, Particulars, Party};
use super::ledger::key_of;
use super::listing::{VERSION_KEY, session_of, tool_key};
use crate::audit::Digest;
use crate::compile::Clause;
use crate::decide::{Check, CheckResult};
use crate::fault::{Fault, Reason};
use crate::labels::Decision;
use crate::needs::{Halt, Needs};
use crate::normalize::{Call, Json};
use crate::policy::FieldError;

const VERSION_HEADER: &str = "callward-tool-version";

/// The digest of an MCP tool's definition. Its `_meta` is no part of that, as no model reads it.
pub fn pin_of(definition: &Json) -> String {
    let members: Vec<_> = definition.members().filter(|(key, _)| key != "_meta").collect();
    let parts = members.iter().flat_map(|(key, value)| [key.as_bytes(), value.text().as_bytes()]);
    format!("sha256:{}", Digest::of_parts(parts))
}

pub(super) fn check_pin(text: &str) -> Result<String, FieldError> {
    let digest = text
        .strip_prefix("sha256:")
        .filter(|hex| hex.len() == 64)
        .and_then(|hex| hex.parse::<Digest>().ok());
    let cause = "must be sha256: and 64 hex digits, as `callward import mcp` writes it";
    digest.map(|digest| format!("sha256:{digest}")).ok_or_else(|| FieldError::new("pin", cause))
}

impl Case<'_> {
    pub(super) fn check_version(&self, party: &Party, call: &Call) -> Result<(), Fault> {
        let Some(version) = party.contract.version.as_deref() else { return Ok(()) };
        let in_meta = self.message.and_then(|message| message.meta(VERSION_KEY));
        let in_meta = in_meta.as_ref().map(Json::as_field);
        let key = tool_key(
            &party.description.server,
            call.name().unwrap_or_default(),
            session_of(self.request),
        );
        let listed = self
            .known
            .and_then(|it| it.ledger.listed(key_of((key, &party.description.policy.name))));
        let mut named = self.request.head.headers.get_all(VERSION_HEADER).into_iter();
        if named.all(|it| it == version)
            && in_meta.as_deref().into_iter().chain(listed).all(|it| it == version)
        {
            return Ok(());
        }
        let detail = format!(
            "This tool is now at version {version}, so list the tools again before you use it."
        );
        Err(Fault::new(Reason::VersionMismatch, detail))
    }

    pub(super) fn check_pin(
        &self,
        party: &Party,
        call: &Call,
        found: &mut Particulars,
    ) -> Result<(), Halt> {
        let Some(pin) = party.contract.pin.as_deref() else { return Ok(()) };
        let (Some(known), Some(message)) = (self.known, self.message) else {
            let clause = Clause::standing_for("pin".into(), Decision::Deny, None).into();
            let policy = party.description.policy.clone();
            found.checks.push(Check {
                policy,
                clause,
                result: CheckResult::NotChecked,
                read: None,
            });
            return Ok(());
        };
        let key = tool_key(&party.description.server, call.name().unwrap_or_default(), &[]);
        let note = match known.ledger.definition(key, self.now) {
            Some(seen) if seen == pin => return Ok(()),
            None if !known.has_listed => {
                return Err(Needs::Definitions(Box::new(Probe::listing(
                    self.request.head,
                    message,
                )))
                .into());
            }
            Some("") => "The server lists this tool twice, with two definitions.".into(),
            Some(seen) => format!(
                "The tool's definition has changed. Review it, and pin {seen} to accept it."
            ),
            None => {
                "The server's list of tools could not be read, or no longer has this one.".into()
            }
        };
        let detail =
            "This tool is not as it was reviewed and is unavailable, so take another approach.";
        Err(Fault::new(Reason::DefinitionChanged, detail).noting(note).into())
    }
}
