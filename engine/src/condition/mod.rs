//! CEL conditions, stricter than plain CEL wherever an agent could steer the answer.

mod functions;
mod reads;
mod values;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use cel::common::types::{CelString, CelTimestamp};
use cel::common::value::Val;
use cel::parser::PrattParser;
use cel::{Context, Deadline, IdedExpr, Interrupt, Value};
use http::request::Parts;
use jiff::Timestamp;

use self::reads::{DEEPEST, Fields, Reads};
use self::values::Converter;
use crate::limits::Limits;
use crate::normalize::{Arguments, Json, MediaType, alike, form};

/// Stops a loop whose few steps each scan megabytes, which the cost does not count.
const LONGEST_LOOP: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Condition {
    expression: IdedExpr,
    reads: Reads,
    cost: usize,
}

pub(crate) struct Inputs<'a> {
    pub head: &'a Parts,
    pub arguments: &'a Arguments,
    pub path: &'a str,
    pub call: &'a dyn Fn() -> Json,
    pub agent: &'a Json,
    pub now: Timestamp,
}

#[derive(Debug)]
pub(crate) enum ConditionError {
    NeedsBody,
    /// Why, in words that quote the policy but never the request's values.
    Failed(String),
}

fn failed(cause: impl ToString) -> ConditionError {
    ConditionError::Failed(cause.to_string())
}

impl Condition {
    pub fn compile(source: &str, limits: &Limits) -> Result<Self, String> {
        if source.len() > limits.condition_length {
            return Err(format!("is longer than the limit of {} bytes", limits.condition_length));
        }
        let environment = functions::environment()?;
        // The crate's default parser overflows the stack on a few dozen brackets.
        let parser = PrattParser::new().enable_optional_syntax(true).max_recursion_depth(DEEPEST);
        let mut expression = parser.parse(source).map_err(|errors| {
            let describe =
                |error: &cel::ParseError| format!("column {}: {}", error.pos.1, error.msg);
            errors.errors.first().map(describe).unwrap_or_default()
        })?;
        let reads = Reads::prepare(&mut expression, &environment)?;
        Ok(Self { expression, reads, cost: limits.condition_cost })
    }

    /// Whether the answer can depend on how a server reads the path.
    pub fn reads_path(&self) -> bool {
        self.reads.path || self.reads.call.is_some()
    }

    pub fn reads_address(&self) -> bool {
        self.reads.path || self.reads.query.is_some()
    }

    pub fn holds(&self, inputs: &Inputs) -> Result<bool, ConditionError> {
        let documents = self.documents(inputs)?;
        let mut converter = Converter::new(self.cost, self.reads.expands_text);
        let mut variables: Vec<(&str, Box<dyn Val>)> = Vec::new();
        for (name, document, fields) in &documents {
            let from_agent = !matches!(*name, "call" | "agent");
            let names = if from_agent { self.reads.names.as_slice() } else { &[] };
            variables.push((name, converter.project(document, fields, names)?));
        }
        if self.reads.path {
            variables.push(("path", Box::new(CelString::from(inputs.path))));
        }
        if self.reads.now {
            let now = chrono::DateTime::from_timestamp_micros(inputs.now.as_microsecond());
            variables.push((
                "now",
                Box::new(CelTimestamp::from(now.unwrap_or_default().fixed_offset())),
            ));
        }

        let (steps, deadline) = (AtomicUsize::new(0), Deadline::after(LONGEST_LOOP));
        let budget = converter.remaining();
        let spent = || steps.fetch_add(1, Ordering::Relaxed) >= budget || deadline.is_interrupted();
        let mut context = Context::with_env(functions::environment().map_err(failed)?);
        context.set_interrupt(&spent);
        let patterns = self
            .reads
            .patterns
            .iter()
            .map(|(name, pattern)| (name.as_str(), pattern.clone_as_boxed()));
        for (name, value) in variables.into_iter().chain(patterns) {
            context.add_variable_as_val(name, value);
        }
        // Unlike `resolve_val`, this heeds the interrupt.
        match Value::resolve(&self.expression, &context) {
            Ok(Value::Bool(holds)) => Ok(holds),
            Ok(_) => Err(failed("it gives neither true nor false")),
            Err(error) => Err(failed(self.reads.describe(&error))),
        }
    }

    /// The map variables that the condition reads, each with the fields that it reads.
    fn documents(
        &self,
        inputs: &Inputs,
    ) -> Result<Vec<(&'static str, Json, &Fields)>, ConditionError> {
        let reads = &self.reads;
        let mut documents = Vec::new();
        if let Some(fields) = &reads.args {
            let arguments = match inputs.arguments {
                Arguments::None => Json::empty_object(),
                Arguments::Json(json) | Arguments::Form(json) => json.clone(),
                Arguments::Unread => return Err(ConditionError::NeedsBody),
                Arguments::Ambiguous(_) => {
                    return Err(failed("servers could read other arguments from the body"));
                }
                Arguments::Opaque(fault) => return Err(failed(fault)),
            };
            if let Some(query) = inputs.head.uri.query() {
                let query = form::parse(query.as_bytes()).map_err(failed)?;
                check_one_source(fields, &arguments, reads.query.as_ref(), &query)?;
            }
            documents.push(("args", arguments, fields));
        }
        if let Some(fields) = &reads.query {
            let query = inputs.head.uri.query().unwrap_or_default();
            let query = form::parse(query.as_bytes()).map_err(failed)?;
            match inputs.arguments {
                Arguments::Unread if MediaType::of(&inputs.head.headers) == MediaType::Form => {
                    return Err(ConditionError::NeedsBody);
                }
                arguments => (arguments.json().into_iter()).try_for_each(|body| {
                    check_one_source(fields, &query, reads.args.as_ref(), body)
                })?,
            }
            documents.push(("query", query, fields));
        }
        if let Some(fields) = &reads.headers {
            documents.push(("headers", headers(inputs.head, fields)?, fields));
        }
        documents.extend(reads.call.iter().map(|fields| ("call", (inputs.call)(), fields)));
        documents.extend(reads.agent.iter().map(|fields| ("agent", inputs.agent.clone(), fields)));
        Ok(documents)
    }
}

/// Many servers merge the query with the body, so a field that is read in one must not hide in the
/// other, unless the condition looks there too.
fn check_one_source(
    fields: &Fields,
    own: &Json,
    rival_fields: Option<&Fields>,
    rival: &Json,
) -> Result<(), ConditionError> {
    let hidden = fields.named.iter().find(|&field| {
        let read_there = rival_fields.is_some_and(|fields| fields.named.contains(field));
        rival.members().any(|(name, _)| alike(&name, field))
            && (!read_there || own.get(field).is_some())
    });
    hidden.map_or(Ok(()), |field| {
        Err(failed(format!("servers could take {field} from the query or the body")))
    })
}

fn headers(head: &Parts, fields: &Fields) -> Result<Json, ConditionError> {
    let is_repeated = |name: &&String| head.headers.get_all(name.as_str()).iter().nth(1).is_some();
    if let Some(name) = fields.named.iter().find(is_repeated) {
        return Err(failed(format!("the header {name} is given twice")));
    }
    let pairs = head.headers.iter();
    form::to_json(
        pairs
            .map(|(name, value)| (name.as_str().into(), String::from_utf8_lossy(value.as_bytes()))),
    )
    .map_err(failed)
}
