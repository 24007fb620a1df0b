//! CEL conditions, stricter than plain CEL wherever an agent could steer the answer.

mod functions;
mod reads;
mod scope;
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
pub(crate) use self::scope::Scope;
use self::values::Converter;
use crate::fault::Fault;
use crate::limits::Limits;
use crate::needs::{Halt, Needs};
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
    /// The arguments hold the query's fields too.
    pub is_joined: bool,
    /// In place of the head's.
    pub query: Option<&'a Json>,
    pub path: &'a str,
    /// Finds a variable that does not come from the agent.
    pub lookup: &'a dyn Fn(&str) -> Option<Json>,
    pub now: Timestamp,
}

#[derive(Debug)]
pub(crate) enum ConditionError {
    NeedsBody,
    /// Why, in words that quote the policy but never the request's values.
    Failed(String),
}

impl ConditionError {
    /// `what` names the expression.
    pub fn halt(self, what: &str) -> Halt {
        match self {
            Self::NeedsBody => Needs::Body.into(),
            Self::Failed(why) => Fault::unchecked(what, &why).into(),
        }
    }
}

fn failed(cause: impl ToString) -> ConditionError {
    ConditionError::Failed(cause.to_string())
}

impl Condition {
    pub fn compile(source: &str, scope: Scope, limits: &Limits) -> Result<Self, String> {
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
        let reads = Reads::prepare(&mut expression, scope, &environment)?;
        Ok(Self { expression, reads, cost: limits.condition_cost })
    }

    /// Whether the answer can depend on how a server reads the path.
    pub fn reads_path(&self) -> bool {
        self.reads.path || self.may_read("call", "params")
    }

    pub fn reads_time(&self) -> bool {
        self.reads.now
    }

    pub fn reads_arguments(&self) -> bool {
        self.reads.args.is_some()
    }

    pub fn reads(&self, variable: &str) -> bool {
        self.reads.trusted(variable).is_some()
    }

    fn may_read(&self, variable: &str, field: &str) -> bool {
        self.reads.trusted(variable).is_some_and(|fields| fields.may_hold(field))
    }

    pub fn fields_of(&self, variable: &str) -> impl Iterator<Item = &String> {
        self.reads.trusted(variable).into_iter().flat_map(|fields| &fields.named)
    }

    pub fn may_read_argument(&self, name: &str) -> bool {
        self.reads.args.iter().chain(&self.reads.query).any(|fields| fields.may_hold(name))
    }

    pub fn may_read_header(&self, name: &str) -> bool {
        self.reads.headers.iter().any(|fields| fields.may_hold(name))
    }

    pub fn header_names(&self) -> impl Iterator<Item = &String> {
        self.reads.headers.iter().flat_map(|fields| &fields.named)
    }

    /// Whether it depends only on who calls which tool.
    pub fn is_about_caller(&self) -> bool {
        let Reads { args, query, headers, now, trusted, .. } = &self.reads;
        [args, query, headers].iter().all(|fields| fields.is_none())
            && !(*now || self.reads_path())
            && trusted.iter().all(|(name, _)| ["agent", "user", "call"].contains(name))
    }

    /// Whether it is the same for all of a pod's calls. Shadow mode can see another class.
    pub fn is_constant(&self) -> bool {
        self.is_about_caller()
            && !(self.reads("user") || self.reads("call") || self.may_read("agent", "class"))
    }

    pub fn reads_address(&self) -> bool {
        self.reads.path || self.reads.query.is_some()
    }

    pub fn holds(&self, inputs: &Inputs) -> Result<bool, ConditionError> {
        match self.resolve(inputs)? {
            Value::Bool(holds) => Ok(holds),
            _ => Err(failed("it gives neither true nor false")),
        }
    }

    pub fn value(&self, inputs: &Inputs) -> Result<Json, ConditionError> {
        let json = values::to_json(&self.resolve(inputs)?);
        json.as_ref().map(Json::of).ok_or_else(|| failed("it gives a value that JSON cannot hold"))
    }

    fn resolve(&self, inputs: &Inputs) -> Result<Value, ConditionError> {
        let documents = self.documents(inputs)?;
        let mut converter = Converter::new(self.cost, self.reads.expands_text);
        let mut variables: Vec<(&str, Box<dyn Val>)> = Vec::new();
        for (name, document, fields) in &documents {
            let from_agent = matches!(*name, "args" | "query" | "headers");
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
        Value::resolve(&self.expression, &context).map_err(|it| failed(self.reads.describe(&it)))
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
            if let Some(query) = inputs.head.uri.query().filter(|_| !inputs.is_joined) {
                let query = form::parse(query.as_bytes()).map_err(failed)?;
                check_one_source(fields, &arguments, reads.query.as_ref(), &query)?;
            }
            documents.push(("args", arguments, fields));
        }
        if let Some(fields) = &reads.query {
            let given = || form::parse(inputs.head.uri.query().unwrap_or_default().as_bytes());
            let query = inputs.query.cloned().map_or_else(given, Ok).map_err(failed)?;
            match inputs.arguments {
                Arguments::Unread if MediaType::of(&inputs.head.headers) == MediaType::Form => {
                    return Err(ConditionError::NeedsBody);
                }
                arguments => (arguments.json().into_iter().filter(|_| !inputs.is_joined))
                    .try_for_each(|body| {
                        check_one_source(fields, &query, reads.args.as_ref(), body)
                    })?,
            }
            documents.push(("query", query, fields));
        }
        if let Some(fields) = &reads.headers {
            documents.push(("headers", headers(inputs.head, fields)?, fields));
        }
        for (name, fields) in &reads.trusted {
            let document = (inputs.lookup)(name)
                .ok_or_else(|| failed(format!("there is no {name} to read")))?;
            documents.push((name, document, fields));
        }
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
    Ok(form::of_headers(head.headers.iter()).unwrap_or_else(Json::empty_object))
}
