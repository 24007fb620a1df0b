//! Arguments that the sidecar sets, and that the model may only repeat.

use std::sync::OnceLock;

use http::Method;
use http::request::Parts;

use crate::condition::Condition;
use crate::fault::{Fault, Reason};
use crate::needs::{Halt, Needs};
use crate::normalize::{Arguments, Call, Json, MediaType, alike, form, overrides_request};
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
        if name.is_empty() || name.contains(['[', ']']) || overrides_request(name) {
            return Err(FieldError::new(name, "must name one ordinary argument at the top level"));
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

    /// Checks every place that could hold the argument, and puts it into each that the server may
    /// read it from, so that the agent cannot choose one that the server ignores.
    pub fn apply(
        &self,
        value: &Json,
        call: &mut Call,
        carrier: &Carrier,
    ) -> Result<[Option<Slot>; 2], Halt> {
        let Carrier { head, protocol, parameters } = *carrier;
        let in_path = parameters.iter().find(|(name, _)| *name == self.name);
        if in_path.is_some_and(|(_, given)| *given != value.as_field()) {
            return Err(self.mismatch().into());
        }
        let is_rest = protocol == Protocol::Http;
        let takes_body =
            !is_rest || [Method::POST, Method::PUT, Method::PATCH].contains(&head.method);
        let query = if is_rest { call.query_of(head)? } else { None };
        let in_query = query.as_ref().map_or(Ok(false), |query| self.is_in(query, value, true))?;
        let (body, slot) = match &call.arguments {
            Arguments::Json(json) if json.is_object() => (json.clone(), Some(Slot::Json)),
            Arguments::Form(json) => (json.clone(), Some(Slot::Form)),
            Arguments::None => (Json::empty_object(), takes_body.then(|| empty_slot(head))),
            Arguments::Unread => return Err(Needs::Body.into()),
            _ => {
                return Err(
                    super::schema::invalid("the body must be one JSON object or a form").into()
                );
            }
        };
        // To many servers a null is no value at all.
        let is_null =
            slot == Some(Slot::Json) && body.get(&self.name).is_some_and(|it| it.is_null());
        let body = if is_null { body.with(&self.name, value) } else { body };
        let in_body = self.is_in(&body, value, slot == Some(Slot::Form))?;
        let to_body = slot.filter(|_| is_null || !in_body && in_path.is_none());
        let to_query = (!takes_body && !in_query && in_path.is_none()).then_some(Slot::Query);
        match to_body {
            Some(_) if protocol == Protocol::Graphql => return Err(self.mismatch().into()),
            Some(Slot::Form) => call.arguments = Arguments::Form(body.with(&self.name, value)),
            Some(_) => call.arguments = Arguments::Json(body.with(&self.name, value)),
            None => {}
        }
        if to_query.is_some() {
            call.query = Some(query.unwrap_or_else(Json::empty_object).with(&self.name, value));
        }
        Ok([to_body, to_query])
    }
}

fn empty_slot(head: &Parts) -> Slot {
    if MediaType::of(&head.headers) == MediaType::Form { Slot::Form } else { Slot::Json }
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
    pub(crate) fn query_of(&self, head: &Parts) -> Result<Option<Json>, Fault> {
        let given = || head.uri.query().map(|query| form::parse(query.as_bytes())).transpose();
        self.query.clone().map_or_else(given, |query| Ok(Some(query)))
    }
}
