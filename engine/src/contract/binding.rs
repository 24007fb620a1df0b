//! Arguments that the sidecar sets, and that the model may only repeat.

use std::sync::OnceLock;

use http::Method;
use http::request::Parts;

use crate::condition::Condition;
use crate::fault::{Fault, Reason};
use crate::needs::{Halt, Needs};
use crate::normalize::{Arguments, Call, Json, MediaType, alike, form};
use crate::policy::{FieldError, Protocol};

#[derive(Debug)]
pub(super) struct Binding {
    pub name: String,
    pub value: Condition,
    /// The value, once known, of a binding that is the same for every call.
    pub constant: Option<OnceLock<Json>>,
}

/// Where a value that the agent left out was put.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Slot {
    Json,
    Form,
    Query,
}

/// The request, as far as a binding cares.
pub(super) struct Carrier<'a> {
    pub head: &'a Parts,
    pub protocol: Protocol,
    pub parameters: &'a [(String, String)],
}

impl Binding {
    pub fn compile<'a>(
        name: &str,
        value: Condition,
        preconditions: impl Iterator<Item = &'a String> + Clone,
    ) -> Result<Self, FieldError> {
        if name.is_empty() || name.contains(['[', ']']) {
            return Err(FieldError::new(name, "must name one argument at the top level"));
        }
        let is_stray = |read: &&String| preconditions.clone().all(|name| name != *read);
        if let Some(stray) = value.fields_of("results").find(is_stray) {
            return Err(FieldError::new(name, format!("there is no precondition {stray:?}")));
        }
        let constant = value.is_constant().then(OnceLock::new);
        Ok(Self { name: name.to_owned(), value, constant })
    }

    pub fn is_late(&self) -> bool {
        self.value.reads("results")
    }

    fn mismatch(&self) -> Fault {
        let detail = format!(
            "The argument {} is not yours to choose, so leave it out or use the value that you were given.",
            self.name
        );
        Fault::new(Reason::BindingMismatch, detail)
    }

    /// Whether the fields have the argument. Any other value or spelling is a fault.
    fn is_in(&self, fields: &Json, value: &Json, is_text: bool) -> Result<bool, Fault> {
        let mut namesakes = fields.members().filter(|(key, _)| alike(key, &self.name));
        namesakes.try_fold(false, |_, (key, given)| {
            let is_same =
                is_equal(&given, value) || is_text && given.as_field() == value.as_field();
            if key == self.name && is_same { Ok(true) } else { Err(self.mismatch()) }
        })
    }

    /// Checks every place that could hold the argument, and puts it in if none does.
    pub fn apply(
        &self,
        value: &Json,
        call: &mut Call,
        carrier: &Carrier,
    ) -> Result<Option<Slot>, Halt> {
        let Carrier { head, protocol, parameters } = *carrier;
        let is_rest = protocol == Protocol::Http;
        let mut is_given = false;
        for (_, given) in parameters.iter().filter(|(name, _)| *name == self.name) {
            is_given =
                (*given == value.as_field()).then_some(true).ok_or_else(|| self.mismatch())?;
        }
        let query = if is_rest { call.query_of(head)? } else { None };
        is_given |= query.as_ref().map_or(Ok(false), |query| self.is_in(query, value, true))?;
        let (body, slot) = match &call.arguments {
            Arguments::Json(json) if json.is_object() => (json.clone(), Slot::Json),
            Arguments::Form(json) => (json.clone(), Slot::Form),
            Arguments::None => (Json::empty_object(), empty_slot(head)),
            Arguments::Unread => return Err(Needs::Body.into()),
            _ => {
                return Err(
                    super::schema::invalid("the body must be one JSON object or a form").into()
                );
            }
        };
        // To many servers a null is no value at all.
        let is_null = slot == Slot::Json && body.get(&self.name).is_some_and(|it| it.is_null());
        let body = if is_null { body.with(&self.name, value) } else { body };
        is_given |= self.is_in(&body, value, slot == Slot::Form)?;
        if is_given && !is_null {
            return Ok(None);
        }
        if protocol == Protocol::Graphql {
            return Err(self.mismatch().into());
        }
        match slot {
            Slot::Json => call.arguments = Arguments::Json(body.with(&self.name, value)),
            Slot::Form => call.arguments = Arguments::Form(body.with(&self.name, value)),
            Slot::Query => {
                call.query = Some(query.unwrap_or_else(Json::empty_object).with(&self.name, value));
            }
        }
        Ok(Some(slot))
    }
}

fn empty_slot(head: &Parts) -> Slot {
    match (&head.method, MediaType::of(&head.headers)) {
        (&Method::POST | &Method::PUT | &Method::PATCH, MediaType::Form) => Slot::Form,
        (&Method::POST | &Method::PUT | &Method::PATCH, _) => Slot::Json,
        _ => Slot::Query,
    }
}

/// `20` and `20.00` are one price. Digits are compared as text, so that no two large numbers are alike.
fn is_equal(a: &Json, b: &Json) -> bool {
    fn plain(json: &Json) -> &str {
        let text = json.text();
        let is_decimal =
            text.contains('.') && text.bytes().all(|it| it.is_ascii_digit() || b"-.".contains(&it));
        if is_decimal { text.trim_end_matches('0').trim_end_matches('.') } else { text }
    }
    plain(a) == plain(b)
}

impl Call {
    /// The query's fields, as typed and bound so far.
    pub(super) fn query_of(&self, head: &Parts) -> Result<Option<Json>, Fault> {
        let given = || head.uri.query().map(|query| form::parse(query.as_bytes())).transpose();
        self.query.clone().map_or_else(given, |query| Ok(Some(query)))
    }
}
