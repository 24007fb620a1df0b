//! One pass over a parsed condition: checks its names, notes what it reads, and swaps in the
//! strict operators and compiled patterns.

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use cel::{Env, ExecutionError, IdedExpr};

use super::Scope;
use super::functions::{self, Pattern};
use crate::normalize::alike;

/// Evaluation recurses, and a stack overflow cannot be caught.
pub(super) const DEEPEST: u16 = 48;
const SESSION_FIELDS: [&str; 4] = ["calls", "toolCalls", "denials", "tainted"];
const CALL_FIELDS: [&str; 10] = [
    "server",
    "host",
    "method",
    "tool",
    "params",
    "action",
    "dataClass",
    "domain",
    "irreversible",
    "environment",
];
const AGENT_FIELDS: [&str; 6] =
    ["namespace", "pod", "serviceAccount", "workload", "class", "labels"];

/// The part of a map variable that a condition reads.
#[derive(Debug, Default)]
pub(super) struct Fields {
    pub named: Vec<String>,
    /// The map is also used as a whole, as in `size(args)`.
    pub whole: bool,
}

impl Fields {
    pub fn may_hold(&self, name: &str) -> bool {
        self.whole || self.named.iter().any(|read| alike(read, name))
    }
}

#[derive(Debug, Default)]
pub(super) struct Reads {
    pub args: Option<Fields>,
    pub query: Option<Fields>,
    pub headers: Option<Fields>,
    /// The maps that do not come from the agent.
    pub trusted: Vec<(&'static str, Fields)>,
    pub path: bool,
    pub now: bool,
    /// It calls a function that can make many times a text's size out of it.
    pub expands_text: bool,
    /// Every field name in the condition, at any depth.
    pub names: Vec<String>,
    /// Compiled regular expressions, each under the variable that replaced its text.
    pub patterns: Vec<(String, Pattern)>,
}

impl Reads {
    pub fn prepare(
        expression: &mut IdedExpr,
        scope: Scope,
        environment: &Env,
    ) -> Result<Self, String> {
        let mut walk =
            Walk { scope, reads: Self::default(), locals: Vec::new(), depth: 0, environment };
        walk.visit(expression)?;
        Ok(walk.reads)
    }

    pub fn trusted(&self, name: &str) -> Option<&Fields> {
        self.trusted.iter().find(|(own, _)| *own == name).map(|(_, fields)| fields)
    }

    fn trusted_mut(&mut self, name: &'static str) -> Result<&mut Fields, String> {
        if self.trusted(name).is_none() {
            self.trusted.push((name, Fields::default()));
        }
        let found = self.trusted.iter_mut().find(|(own, _)| *own == name);
        found.map(|(_, fields)| fields).ok_or_else(|| format!("cannot read {name}"))
    }

    /// CEL's own messages can quote values, and so secrets.
    pub fn describe(&self, error: &ExecutionError) -> String {
        match error {
            ExecutionError::NoSuchKey(key) if self.names.contains(key) => {
                format!("there is no field {key}")
            }
            ExecutionError::NoSuchKey(_) => "a field is missing".into(),
            ExecutionError::Interrupted => "it costs more than the limit".into(),
            _ => "a value has the wrong type or is out of range".into(),
        }
    }
}

struct Walk<'a> {
    scope: Scope,
    reads: Reads,
    /// The variables of enclosing loops.
    locals: Vec<String>,
    depth: u16,
    environment: &'a Env,
}

fn literal_text(expression: &IdedExpr) -> Option<String> {
    match &expression.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner().to_owned()),
        _ => None,
    }
}

impl Walk<'_> {
    fn visit(&mut self, expression: &mut IdedExpr) -> Result<(), String> {
        if self.depth == DEEPEST {
            return Err(format!("nests more than {DEEPEST} levels deep"));
        }
        self.depth += 1;
        let visited = self.visit_parts(expression);
        self.depth -= 1;
        visited
    }

    fn visit_parts(&mut self, expression: &mut IdedExpr) -> Result<(), String> {
        match &mut expression.expr {
            Expr::Literal(_) => Ok(()),
            Expr::Ident(name) => self.variable(name, None),
            Expr::Select(select) => self.field(&mut select.operand, select.field.clone()),
            Expr::Call(call) => self.call(call),
            Expr::List(list) => list.elements.iter_mut().try_for_each(|item| self.visit(item)),
            Expr::Map(map) => map.entries.iter_mut().try_for_each(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => {
                    self.visit(&mut entry.key).and_then(|()| self.visit(&mut entry.value))
                }
                EntryExpr::StructField(_) => Err("messages are not supported".into()),
            }),
            Expr::Comprehension(fold) => {
                self.visit(&mut fold.iter_range)?;
                self.visit(&mut fold.accu_init)?;
                let outer = self.locals.len();
                self.locals.extend([fold.iter_var.clone(), fold.accu_var.clone()]);
                for part in [&mut fold.loop_cond, &mut fold.loop_step, &mut fold.result] {
                    self.visit(part)?;
                }
                self.locals.truncate(outer);
                Ok(())
            }
            Expr::Struct(_) | Expr::Unspecified => Err("messages are not supported".into()),
        }
    }

    fn field(&mut self, operand: &mut IdedExpr, field: String) -> Result<(), String> {
        self.reads.names.push(field.clone());
        match &operand.expr {
            Expr::Ident(name) => self.variable(name, Some(field)),
            _ => self.visit(operand),
        }
    }

    fn variable(&mut self, name: &str, field: Option<String>) -> Result<(), String> {
        if self.locals.iter().any(|local| local == name) {
            return Ok(());
        }
        let one_of = |known: &[&str]| match field.as_deref().filter(|field| !known.contains(field))
        {
            Some(field) => Err(format!("{name} has no field {field}; it has {}", known.join(", "))),
            None => Ok(()),
        };
        let Some(name) = self.scope.variables().find(|known| *known == name) else {
            return self.other_name(name, field.is_none());
        };
        let fields = match (name, &field) {
            ("headers", Some(field)) if field.contains(|letter: char| letter.is_uppercase()) => {
                return Err(format!("write the header name {field} in lower case"));
            }
            ("path", Some(field)) => {
                return Err(format!(
                    "path is text; a parameter of the path is call.params.{field}"
                ));
            }
            ("path" | "now", None) => {
                *(if name == "path" { &mut self.reads.path } else { &mut self.reads.now }) = true;
                return Ok(());
            }
            ("now", _) => return Err("now is a timestamp, and has no fields".into()),
            ("args", _) => self.reads.args.get_or_insert_default(),
            ("query", _) => self.reads.query.get_or_insert_default(),
            ("headers", _) => self.reads.headers.get_or_insert_default(),
            ("call", _) => one_of(&CALL_FIELDS).and(self.reads.trusted_mut(name))?,
            ("agent", _) => one_of(&AGENT_FIELDS).and(self.reads.trusted_mut(name))?,
            ("session", _) => one_of(&SESSION_FIELDS).and(self.reads.trusted_mut(name))?,
            _ => self.reads.trusted_mut(name)?,
        };
        fields.whole |= field.is_none();
        fields.named.extend(field);
        Ok(())
    }

    fn other_name(&self, name: &str, may_be_type: bool) -> Result<(), String> {
        let known: Vec<_> = self.scope.variables().collect();
        match name {
            _ if may_be_type && self.environment.types().find_type(name).is_some() => Ok(()),
            "user" if known.contains(&"agent") => {
                Err("there is a user only if the policy has spec.user".into())
            }
            _ => Err(format!("there is no variable {name}; there are {}", known.join(", "))),
        }
    }

    fn call(&mut self, call: &mut CallExpr) -> Result<(), String> {
        let name = call.func_name.clone();
        let lookup = match (name.as_str(), call.args.as_mut_slice()) {
            (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [map, key])
            | (operators::IN, [key, map]) => literal_text(key).map(|key| (map, key)),
            _ => None,
        };
        if let Some((map, key)) = lookup {
            self.field(map, key)?;
        } else {
            let is_operator = !name.starts_with(char::is_alphabetic);
            if !is_operator && self.environment.function(&name).is_none() {
                return Err(format!("there is no function {name}"));
            }
            call.target.iter_mut().try_for_each(|target| self.visit(target))?;
            call.args.iter_mut().try_for_each(|argument| self.visit(argument))?;
        }
        self.reads.expands_text |= name == "split" || name == "replace";
        if name == functions::MATCHES {
            call.args.last_mut().map(|pattern| self.compile_pattern(pattern)).transpose()?;
        }
        call.func_name = functions::strict(&name).to_owned();
        Ok(())
    }

    fn compile_pattern(&mut self, argument: &mut IdedExpr) -> Result<(), String> {
        let text =
            literal_text(argument).ok_or("the pattern of matches must be written in quotes")?;
        let variable = format!("@pattern{}", self.reads.patterns.len());
        self.reads.patterns.push((variable.clone(), Pattern::new(&text)?));
        argument.expr = Expr::Ident(variable);
        Ok(())
    }
}
