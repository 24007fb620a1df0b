//! A policy's Rego module, run in process and bounded in time.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use regex::Regex;
use regorus::utils::limits::ExecutionTimerConfig;
use regorus::{Engine, Value};
use serde::Deserialize;

use crate::compile::Clause;
use crate::labels::{Action, Decision};
use crate::limits::Limits;
use crate::normalize::{Json, alike};
use crate::score::Factors;

const RULE: &str = "data.tooltrust.decision";
const LONGEST_SOURCE: usize = 64 * 1024;
const LONGEST_RANGE: i64 = 100_000;
const LONGEST_TEXT: usize = 512;
const STEPS_BETWEEN_CHECKS: NonZeroU32 = NonZeroU32::MIN.saturating_add(15);

/// `input` as a whole, or its arguments.
static READS_ARGUMENTS: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?-u)\binput\b(?:\.arguments|[ -\-/-~\s]|$)").ok());

/// A field that is read, as in `.amount` or `["amount"]`, unless it is one of `input`'s own.
static FIELD: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#"(?-u)\binput\.\w+|\.([A-Za-z_]\w*)\(?|[\[,] ?"([\w.-]+)"[\],]"#).ok()
});

pub(crate) struct Module {
    /// The names of the fields that it reads.
    fields: Vec<String>,
    engine: Mutex<Engine>,
    /// `decision` is one rule, and is not built key by key.
    is_one_rule: bool,
    /// If not, its answer needs no body and holds for a tool's every call.
    pub reads_arguments: bool,
    /// How records name it when it gives no answer.
    pub label: Arc<Clause>,
}

impl std::fmt::Debug for Module {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(RULE)
    }
}

pub(crate) struct Input<'a> {
    pub tool: &'a str,
    pub agent: &'a str,
    pub factors: Factors,
    pub arguments: &'a Json,
}

impl Module {
    pub fn compile(source: &str, limits: &Limits) -> Result<Self, String> {
        if source.len() > LONGEST_SOURCE {
            return Err(format!("is longer than the limit of {LONGEST_SOURCE} bytes"));
        }
        let mut engine =
            load(source, false).or_else(|error| load(source, true).map_err(|_| error))?;
        let entry = engine.compile_with_entrypoint(&RULE.into()).map(drop);
        let is_built = source
            .lines()
            .any(|line| line.starts_with("decision[") || line.starts_with("decision."));
        if let Some(error) = entry.as_ref().err().filter(|_| !is_built) {
            return Err(format!(
                "must have a rule named decision: {}",
                one_line(&error.to_string())
            ));
        }
        let limit = Duration::from_millis(limits.rego_milliseconds as u64);
        engine.set_execution_timer_config(ExecutionTimerConfig {
            limit,
            check_interval: STEPS_BETWEEN_CHECKS,
        });
        Ok(Self {
            engine: Mutex::new(engine),
            fields: fields_in(source),
            is_one_rule: entry.is_ok(),
            reads_arguments: READS_ARGUMENTS.as_ref().is_none_or(|it| it.is_match(source)),
            label: Arc::new(Clause::standing_for("rego".into(), Decision::Deny, None)),
        })
    }

    /// Absent if the module gives no answer. The error never quotes the request's values.
    pub fn answer(
        &self,
        Input { tool, agent, factors, arguments }: &Input,
    ) -> Result<Option<Clause>, String> {
        #[derive(Deserialize)]
        struct Answer {
            decision: Decision,
            reason_code: Option<String>,
            explanation: Option<String>,
        }
        if let Some(name) = self.misspelt_in(arguments) {
            return Err(format!("the field {name} is spelled another way"));
        }
        let is_write = matches!(factors.action, Action::Create | Action::External);
        let input = Json::of(&serde_json::json!({
            "tool": tool,
            "tool_category": factors.domain_name(),
            "action": factors.action,
            "action_class": if is_write { Action::Write } else { factors.action },
            "environment": factors.environment,
            "data_class": factors.data_class,
            "agent_id": agent,
            "agent_class": factors.agent_class,
        }));
        let engine = &mut *self.engine.lock();
        engine
            .set_input_json(input.with("arguments", arguments).text())
            .map_err(|_| "it cannot read the arguments")?;
        let answer = if self.is_one_rule {
            engine.eval_rule(RULE.into())
        } else {
            engine.eval_query(RULE.into(), false).map(|found| {
                let first = found.result.into_iter().flat_map(|it| it.expressions).next();
                first.map_or(Value::Undefined, |expression| expression.value)
            })
        };
        engine.set_input(Value::Undefined);
        let answer = match answer.map_err(|error| describe(&error.to_string()))? {
            Value::Undefined => return Ok(None),
            answer => serde_json::to_value(answer).and_then(Answer::deserialize),
        };
        let Answer { decision, reason_code, explanation } = answer.map_err(
            |_| "its answer is not an object whose decision is allow, audit, escalate or deny",
        )?;
        // Either may be made of the arguments.
        let tidy = |text: String| {
            crate::audit::mask::text(&text).chars().take(LONGEST_TEXT).collect::<String>()
        };
        let name = reason_code.map_or("rego".into(), |code| format!("rego/{}", tidy(code)));
        Ok(Some(Clause::standing_for(
            name,
            decision,
            explanation.map(tidy).filter(|it| !it.is_empty()),
        )))
    }

    /// A server may read `Amount` as the `amount` that the module finds missing.
    fn misspelt_in(&self, json: &Json) -> Option<&String> {
        let of_key = |key: &str| {
            let is_read = self.fields.iter().any(|name| name == key);
            self.fields.iter().find(|name| !is_read && alike(name, key))
        };
        (json.members().find_map(|(key, value)| of_key(&key).or_else(|| self.misspelt_in(&value))))
            .or_else(|| json.items().find_map(|item| self.misspelt_in(&item)))
    }
}

fn fields_in(source: &str) -> Vec<String> {
    let code = source.lines().filter(|line| {
        !["#", "import ", "package "].iter().any(|it| line.trim_start().starts_with(it))
    });
    let found = code.flat_map(|line| FIELD.iter().flat_map(move |field| field.captures_iter(line)));
    let names = found
        .filter(|it| !it.get_match().as_str().ends_with('('))
        .filter_map(|it| it.get(1).or(it.get(2)));
    names.map(|name| name.as_str().to_owned()).collect::<BTreeSet<_>>().into_iter().collect()
}

fn load(source: &str, is_v0: bool) -> Result<Engine, String> {
    let mut engine = Engine::new();
    engine.set_rego_v0(is_v0);
    engine.set_strict_builtin_errors(true);
    // Its output would land among the audit lines.
    engine.add_extension("print".into(), 1, Box::new(|_| Ok(Value::Bool(true)))).ok();
    // The timer does not run inside a builtin, and these two can fill the memory.
    for (name, arity) in [("numbers.range", 2), ("numbers.range_step", 3)] {
        engine
            .add_extension(name.into(), arity, Box::new(range))
            .map_err(|error| error.to_string())?;
    }
    let package = engine
        .add_policy("rego".into(), source.into())
        .map_err(|error| one_line(&error.to_string()))?;
    if package != "data.tooltrust" {
        return Err("must start with `package tooltrust`".into());
    }
    Ok(engine)
}

fn range(arguments: Vec<Value>) -> anyhow::Result<Value> {
    let numbers = arguments.iter().map(Value::as_i64).collect::<anyhow::Result<Vec<_>>>()?;
    let (from, to, step) = match numbers[..] {
        [from, to] => (from, to, 1),
        [from, to, step] if step > 0 => (from, to, step),
        _ => anyhow::bail!("the step must be positive"),
    };
    let count = i64::try_from(from.abs_diff(to))? / step;
    anyhow::ensure!(count < LONGEST_RANGE, "the range is too long");
    let step = if to < from { -step } else { step };
    Ok((0..=count).map(|index| Value::from(from + index * step)).collect::<Vec<_>>().into())
}

/// regorus draws the source and an arrow, with the cause on the last line.
fn one_line(error: &str) -> String {
    let cause = error.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default();
    format!(
        "{}{}",
        place_of(error).map(|it| format!("line {it}: ")).unwrap_or_default(),
        cause.trim_start_matches("error: ")
    )
}

fn place_of(error: &str) -> Option<&str> {
    error.split_once("--> rego:")?.1.split(':').next()
}

fn describe(error: &str) -> String {
    if error.contains("time limit") {
        return "it ran past regoMilliseconds".into();
    }
    format!(
        "it has an error{}",
        place_of(error).map(|line| format!(" at line {line}")).unwrap_or_default()
    )
}
