//! What a tool's calls depend on beside its labels: conditions, and the parts of its contract.

use callward_engine::decide::{Check, CheckResult};
use callward_engine::labels::Decision;
use callward_engine::policy::{Server, Spec, Tool};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::shortened;
use super::values::unquoted;

/// The fields that the decision already accounts for, or that do nothing to a call.
const LABELS: [&str; 6] = ["name", "action", "dataClass", "domain", "irreversible", "description"];

#[derive(Clone)]
pub struct Term {
    pub text: String,
    /// Equal for two terms that do the same, whatever they are called.
    pub essence: String,
    pub effect: Effect,
    /// Absent for a term that has no say in the decision.
    pub needs: Option<Needs>,
}

/// What adding a term does to what the agent can do.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Narrows,
    Widens,
    Either,
}

/// What it takes to tell whether a term holds, from the easiest to the hardest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Needs {
    Path,
    Arguments,
    /// Headers, the user, the agent, the session or the time.
    Context,
    /// The server's answer, or the whole request.
    Server,
}

impl Needs {
    /// Goes by the words in CEL or Rego, so it can only overstate.
    fn of(source: &str) -> Self {
        let needs = words(source).map(|word| match word {
            "args" | "arguments" | "query" => Self::Arguments,
            "headers" | "user" | "agent" | "agent_id" | "session" | "now" | "time" => Self::Context,
            "results" => Self::Server,
            _ => Self::Path,
        });
        needs.max().unwrap_or(Self::Path)
    }
}

fn words(source: &str) -> impl Iterator<Item = &str> {
    source.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
}

impl Serialize for Term {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.text.serialize(serializer)
    }
}

/// Absent for a rule or exception that always applies, or that has expired.
pub fn of_clause(spec: &Spec, check: &Check, otherwise: Decision) -> Option<Term> {
    let (name, decision) = (&check.clause.name, check.clause.decision);
    let (when, expires, effect) = match name.split_once('/')? {
        _ if check.result == CheckResult::Expired => return None,
        ("rules", name) => {
            (&spec.rules.iter().find(|it| it.name == name)?.when, &None, Effect::Narrows)
        }
        (_, index) => {
            let exception = spec.exceptions.get(index.parse::<usize>().ok()?)?;
            let effect = if decision < otherwise { Effect::Widens } else { Effect::Narrows };
            (&exception.when, &exception.expires, effect)
        }
    };
    when.as_ref().or(expires.as_ref())?;
    let mut essence = decision.to_string();
    essence.extend(when.as_ref().map(|when| format!(" when {}", when.trim())));
    essence.extend(expires.as_ref().map(|end| format!(" until {end}")));
    let text = format!("{name}: {essence}");
    essence.extend(name.chars().take(1));
    Some(Term { text, essence, effect, needs: when.as_deref().map(Needs::of) })
}

/// Absent for a module that reads only what the decision accounts for: labels, and the tool's name
/// unless that is a pattern.
pub fn of_rego(module: &str, tool: &str) -> Option<Term> {
    let reads_name = tool.contains('*') && words(module).any(|word| word == "tool");
    let needs = Some(Needs::of(module)).filter(|needs| *needs > Needs::Path || reads_name)?;
    let (text, essence) = ("rego: a module that reads the call".into(), module.into());
    Some(Term { text, essence, effect: Effect::Either, needs: Some(needs.min(Needs::Context)) })
}

pub fn of_contract(spec: &Spec, server: &Server, tool: &Tool) -> Vec<Term> {
    let shared = json!({
        "url": server.url,
        "tls": server.tls,
        "credentials": server.credentials,
        "timeout": server.timeout,
        "user": spec.user,
    });
    let fields = [shared, json!(tool)].into_iter().filter_map(|object| match object {
        Value::Object(fields) => Some(fields),
        _ => None,
    });
    let fields =
        fields.flatten().filter(|(field, value)| !value.is_null() && !LABELS.contains(&&**field));
    let terms = fields.map(|(field, value)| {
        let essence = format!("{field}: {}", unquoted(&value));
        let (effect, needs) = match &*field {
            "url" | "tls" | "method" | "methods" | "path" | "credentials" | "upgrade"
            | "taintExempt" => (Effect::Widens, None),
            "arguments" => (Effect::Narrows, Some(Needs::Arguments)),
            "bind" => (Effect::Narrows, Some(Needs::of(&essence).max(Needs::Arguments))),
            "user" if spec.user.iter().any(|user| user.required) => {
                (Effect::Narrows, Some(Needs::Context))
            }
            "preconditions" | "pin" | "version" => (Effect::Narrows, Some(Needs::Server)),
            _ => (Effect::Narrows, None),
        };
        Term { text: shortened(&essence), essence, effect, needs }
    });
    terms.collect()
}

/// A record is found by its tool's name, which holds only while conditions choose tools alike.
pub fn of_choice(server: &Server) -> Option<Term> {
    let chosen = server.tools.iter().filter(|tool| tool.when.is_some());
    let chosen =
        chosen.map(|it| json!([it.name, it.method, it.methods, it.path, it.when]).to_string());
    let essence = Some(chosen.collect::<String>()).filter(|it| !it.is_empty())?;
    Some(Term { text: "when".into(), essence, effect: Effect::Either, needs: Some(Needs::Server) })
}

/// Another of a tool's methods or operations, which gets another decision.
pub fn of_form(form: &str, decision: Decision) -> Term {
    let text = format!("{form}: {decision}");
    Term { essence: text.clone(), text, effect: Effect::Either, needs: Some(Needs::Path) }
}

/// Of entries that share a name, the decision accounts for the labels of only one.
pub fn of_namesake(tool: &Tool) -> Term {
    let essence = json!([&tool.when, tool.action, tool.data_class, tool.domain, tool.irreversible]);
    let needs = Needs::of(tool.when.as_deref().unwrap_or_default()).max(Needs::Arguments);
    let text = format!("labels: {}", shortened(&essence.to_string()));
    Term { text, essence: essence.to_string(), effect: Effect::Either, needs: Some(needs) }
}
