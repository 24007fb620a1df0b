//! Tool contracts: what a tool asks of each call, and what becomes of its result.
//!
//! [`case`] takes one call through its contracts. What the sidecar then has to do is in [`Effects`].

mod arguments;
mod binding;
mod budget;
mod case;
mod charge;
mod credential;
mod draft;
mod effects;
mod ledger;
mod listing;
mod pii;
mod pin;
mod precondition;
mod probe;
mod repeat;
mod schema;
mod shape;
mod shape_json;
mod tool_result;
mod undo;
mod user;

use std::sync::Arc;
use std::time::Duration;

use self::binding::Binding;
pub(crate) use self::binding::Slot;
pub(crate) use self::budget::Budget;
pub(crate) use self::case::{Case, Particulars};
pub use self::credential::Credential;
use self::draft::Draft;
pub(crate) use self::draft::Outgoing;
pub use self::effects::{Effects, Once};
pub use self::ledger::{Ledger, later};
pub use self::listing::{Listing, session_of};
pub use self::pin::pin_of;
use self::precondition::Precondition;
pub(crate) use self::precondition::check_references;
pub use self::probe::{Probe, result_of};
use self::schema::Schema;
pub use self::shape::{Shape, Unshapeable};
pub use self::undo::Undo;
pub(crate) use self::user::Users;
pub use self::user::{USER_TOKEN, Verifier};
use crate::audit::Digest;
use crate::compile::{check_names, each};
use crate::condition::{Condition, Scope};
use crate::limits::Limits;
use crate::policy::{self, Expression, FieldError, Protocol};

const SHORTEST_TIME: Duration = Duration::from_millis(1);
const LONGEST_TIME: Duration = Duration::from_secs(31 * 24 * 3600);
const LONGEST_DESCRIPTION: usize = 4096;

#[derive(Debug, Default)]
pub struct Contract {
    /// Of the tool as the policy writes it.
    pub(crate) digest: Digest,
    pub(crate) description: Option<String>,
    pub(crate) version: Option<String>,
    pub(crate) credential: Option<Arc<Credential>>,
    pub(crate) shape: Option<Arc<Shape>>,
    schema: Option<Schema>,
    bindings: Vec<Binding>,
    preconditions: Vec<Precondition>,
    /// The key, and the window.
    idempotency: Option<(Option<Condition>, Duration)>,
    timeout: Option<Duration>,
    taint_exempt: bool,
    pin: Option<String>,
    compensation: Option<Draft>,
    cost: Option<Condition>,
}

fn time(field: &str, text: &str) -> Result<Duration, FieldError> {
    policy::duration(field, text, SHORTEST_TIME, LONGEST_TIME)
}

fn cel(
    field: &str,
    written: &Expression,
    scope: Scope,
    limits: &Limits,
) -> Result<Condition, FieldError> {
    Condition::compile(&written.source(), scope, limits)
        .map_err(|cause| FieldError::new(field, cause))
}

impl Contract {
    /// What a server gives to all of its tools.
    pub(crate) fn of_server(server: &policy::Server) -> Result<Option<Arc<Self>>, FieldError> {
        let contract = Self::shared(server.credentials.as_ref(), server.timeout.as_deref())?;
        contract.check_protocol(server.protocol)?;
        Ok((contract.credential.is_some() || contract.timeout.is_some())
            .then(|| Arc::new(contract)))
    }

    fn shared(
        credentials: Option<&policy::Credentials>,
        timeout: Option<&str>,
    ) -> Result<Self, FieldError> {
        let credential = credentials.map(Credential::compile).transpose();
        Ok(Self {
            credential: credential.map_err(|error| error.within("credentials"))?.map(Arc::new),
            timeout: timeout.map(|text| time("timeout", text)).transpose()?,
            ..Self::default()
        })
    }

    /// Absent if the tool has no contract, so that its calls pay nothing.
    pub(crate) fn compile(
        tool: &policy::Tool,
        server: &policy::Server,
        scope: Scope,
        limits: &Limits,
    ) -> Result<Option<Arc<Self>>, FieldError> {
        let names = || tool.preconditions.iter().map(|precondition| &precondition.name);
        check_names("preconditions", names().map(|name| (name, ())), false)?;
        let bindings = tool.bind.iter().flatten().map(|(name, value)| {
            Binding::compile(name, cel(name, value, scope.with("results"), limits)?, names())
        });
        let idempotency = tool.idempotency.as_deref().map(|written| {
            let key = written.key.as_ref().map(|key| cel("key", key, scope, limits)).transpose()?;
            if key.as_ref().is_some_and(|key| key.reads_time()) {
                return Err(FieldError::new("key", "cannot read now, which differs for a repeat"));
            }
            Ok((key, time("window", &written.window)?))
        });
        let compensation = tool.compensation.as_deref().map(|written| {
            Draft::compile(&written.tool, &written.arguments, scope.with("result"), limits)
        });
        let shape = tool.result.as_deref().map(Shape::compile).transpose();
        let contract = Self {
            description: bounded("description", &tool.description, LONGEST_DESCRIPTION)?,
            version: bounded("version", &tool.version, 128)?,
            schema: tool.arguments.as_ref().map(Schema::compile).transpose()?,
            bindings: bindings.collect::<Result<_, _>>().map_err(|error| error.within("bind"))?,
            preconditions: each("preconditions", &tool.preconditions, |_, written| {
                Precondition::compile(written, scope, limits)
            })?,
            idempotency: idempotency.transpose().map_err(|error| error.within("idempotency"))?,
            shape: shape.map_err(|error| error.within("result"))?.flatten().map(Arc::new),
            taint_exempt: tool.taint_exempt,
            pin: tool.pin.as_deref().map(pin::check_pin).transpose()?,
            compensation: compensation.transpose().map_err(|error| error.within("compensation"))?,
            cost: tool.cost.as_ref().map(|cost| cel("cost", cost, scope, limits)).transpose()?,
            ..Self::shared(
                tool.credentials.as_deref().or(server.credentials.as_ref()),
                tool.timeout.as_deref().or(server.timeout.as_deref()),
            )?
        };
        contract.check_protocol(server.protocol)?;
        if tool.upgrade && contract.follows_result() {
            let cause =
                "cannot go with result, idempotency or compensation, as an upgrade has no result";
            return Err(FieldError::new("upgrade", cause));
        }
        let is_needed = contract.must_be_alone()
            || contract.alters_calls()
            || contract.description.is_some()
            || contract.version.is_some()
            || contract.schema.is_some()
            || contract.timeout.is_some()
            || contract.pin.is_some()
            || contract.cost.is_some()
            || contract.taint_exempt;
        Ok(is_needed.then(|| Arc::new(Self { digest: Digest::of_json(tool), ..contract })))
    }

    fn check_protocol(&self, protocol: Protocol) -> Result<(), FieldError> {
        let is_local = protocol == Protocol::Local;
        // Callward cannot write a GraphQL call without the server's types.
        let takes_no_drafts = is_local || protocol == Protocol::Graphql;
        let misplaced = [
            ("credentials", is_local && self.credential.is_some()),
            ("timeout", is_local && self.timeout.is_some()),
            ("idempotency", is_local && self.idempotency.is_some()),
            ("result", is_local && self.shape.is_some()),
            ("preconditions", takes_no_drafts && !self.preconditions.is_empty()),
            ("compensation", takes_no_drafts && self.compensation.is_some()),
        ];
        match misplaced.into_iter().find(|&(_, is_misplaced)| is_misplaced) {
            Some((field, _)) => {
                Err(FieldError::new(field, format!("cannot be used on a {protocol} server")))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn alters_calls(&self) -> bool {
        self.credential.is_some() || !self.bindings.is_empty() || self.shape.is_some()
    }

    fn follows_result(&self) -> bool {
        self.idempotency.is_some() || self.shape.is_some() || self.compensation.is_some()
    }

    fn must_be_alone(&self) -> bool {
        self.follows_result() || !self.bindings.is_empty() || !self.preconditions.is_empty()
    }

    pub(crate) fn conditions(&self) -> impl Iterator<Item = &Condition> {
        let drafts = self.preconditions.iter().map(|it| &it.read).chain(&self.compensation);
        (self.bindings.iter().map(|binding| &binding.value))
            .chain(self.preconditions.iter().map(|precondition| &precondition.test))
            .chain(drafts.flat_map(|draft| draft.arguments.iter().map(|(_, value)| value)))
            .chain(self.idempotency.iter().filter_map(|(key, _)| key.as_ref()))
            .chain(&self.cost)
    }
}

fn bounded(field: &str, text: &Option<String>, limit: usize) -> Result<Option<String>, FieldError> {
    match text.as_deref().map(str::trim) {
        Some(text) if text.len() > limit => {
            Err(FieldError::new(field, format!("is longer than the limit of {limit} bytes")))
        }
        text => Ok(text.filter(|text| !text.is_empty()).map(Into::into)),
    }
}
