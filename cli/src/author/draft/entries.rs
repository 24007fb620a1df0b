//! A drafted server and its tools.

use std::collections::HashSet;

use anyhow::{bail, ensure};
use callward_engine::compile::compile;
use callward_engine::labels::{Action, DataClass};
use callward_engine::limits::Limits;
use callward_engine::normalize::Cluster;
use callward_engine::policy::{FieldError, Kind, Policy, Protocol};
use http::Method;
use serde_json::{Map, Value, json};

use super::{REVIEW, guess, review, yaml};
use crate::author::shortened;
use crate::terminal::text;

pub struct Tool {
    pub name: String,
    fields: Vec<(&'static str, Value)>,
    pub notes: Vec<String>,
}

/// What a server says of its own tool. It is believed only where it raises the risk.
#[derive(Default, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hints {
    read_only_hint: Option<bool>,
    destructive_hint: Option<bool>,
    open_world_hint: Option<bool>,
}

impl Tool {
    pub fn route(name: String, method: &Method, path: &str) -> Self {
        let fields = vec![("method", method.as_str().into()), ("path", path.into())];
        let mut tool = Self { name, fields, notes: Vec::new() };
        let said = format!("{} {}", tool.name, path.rsplit('/').next().unwrap_or_default());
        let raised = guess::risky_action(&said).filter(|it| *it > Action::of_method(method));
        tool.set("action", raised.map(Action::as_str));
        tool.set("domain", guess::domain(&said).map(|domain| domain.as_str()));
        tool
    }

    pub fn mcp(name: &str, hints: &Hints) -> Self {
        let mut tool = Self { name: name.to_owned(), fields: Vec::new(), notes: Vec::new() };
        let is_read = hints.read_only_hint.unwrap_or_else(|| guess::sounds_like_a_read(name));
        let raised = guess::risky_action(name)
            .max((hints.destructive_hint == Some(true)).then_some(Action::Delete))
            .max((hints.open_world_hint == Some(true) && !is_read).then_some(Action::External));
        if raised.is_none() && is_read {
            let who = if hints.read_only_hint.is_some() { "the server" } else { "the name" };
            tool.notes.push(format!("only {who} says that it reads"));
        }
        let action = raised.unwrap_or(if is_read { Action::Read } else { Action::Write });
        tool.set("action", Some(action.as_str()));
        tool.set("domain", guess::domain(name).map(|domain| domain.as_str()));
        tool
    }

    pub fn set(&mut self, field: &'static str, value: Option<impl Into<Value>>) {
        self.fields.retain(|(other, _)| *other != field);
        self.fields.extend(value.map(|value| (field, value.into())));
    }

    /// Keeps the first line, which is what an approver needs.
    pub fn describe(&mut self, description: Option<&str>) {
        let line = description
            .and_then(|text| text.trim().lines().next())
            .map(|line| shortened(line.trim_end()));
        self.set("description", line);
    }

    fn value(&self) -> Value {
        let fields = self.fields.iter().map(|(field, value)| ((*field).to_owned(), value.clone()));
        fields.chain([("name".to_owned(), self.name.as_str().into())]).collect::<Map<_, _>>().into()
    }

    /// As an item of a list, on one line if it is short.
    pub fn yaml(&self) -> String {
        let (name, review) = (Value::from(self.name.as_str()), review(&self.notes));
        let fields = self.fields.iter().map(|(field, value)| (*field, value));
        let line = yaml::object([("name", &name)].into_iter().chain(fields.clone()));
        if line.len() <= 110 {
            return format!("- {line}{review}\n");
        }
        let lines = fields.map(|(field, value)| format!("  {field}: {}\n", yaml::flow(value)));
        format!("- name: {}{review}\n{}", yaml::flow(&name), lines.collect::<String>())
    }
}

pub struct Server {
    pub name: String,
    pub protocol: Protocol,
    pub url: String,
    /// Absent if nobody has said.
    pub data_class: Option<DataClass>,
    pub tools: Vec<Tool>,
    pub notes: Vec<String>,
    left_out: Vec<String>,
}

impl Server {
    pub fn new(name: String, protocol: Protocol, url: String) -> Self {
        let (tools, notes, left_out) = Default::default();
        Self { name, protocol, url, data_class: None, tools, notes, left_out }
    }

    /// Named after its host: `stripe` for `api.stripe.com`.
    pub fn at(url: &str, protocol: Protocol) -> anyhow::Result<Self> {
        let parsed = url.parse::<http::Uri>().unwrap_or_default();
        ensure!(parsed.scheme().is_some(), "the URL must look like https://host/path");
        let is_name = |label: &&str| {
            label.starts_with(char::is_alphabetic) && !["api", "www", "mcp"].contains(label)
        };
        let name = parsed.host().unwrap_or_default().split('.').find(is_name).unwrap_or("api");
        Ok(Self::new(name.to_owned(), protocol, url.to_owned()))
    }

    /// Its calls stay denied.
    pub fn leave_out(&mut self, what: &str, why: &str) {
        self.left_out.push(format!("{REVIEW} left out {}: {}\n", text(what), text(why)));
    }

    fn class(&self) -> DataClass {
        self.data_class.unwrap_or(DataClass::Internal)
    }

    fn compile(&self, tool: Option<&Tool>) -> Result<(), FieldError> {
        let (name, protocol, url, class) = (&self.name, self.protocol, &self.url, self.class());
        let tools = Vec::from_iter(tool.map(Tool::value));
        let server = json!({
            "name": name, "protocol": protocol, "url": url, "dataClass": class, "tools": tools,
        });
        let policy = Policy::parse(Kind::ToolPolicy, "draft", &json!({"servers": [server]}))?;
        compile(&policy, &Cluster::default(), &Limits::default()).map(drop)
    }

    /// Takes out whatever the compiler refuses.
    pub fn settle(&mut self) -> anyhow::Result<()> {
        if let Err(FieldError { field, cause }) = self.compile(None) {
            bail!("the server's {}: {cause}", field.rsplit('.').next().unwrap_or_default());
        }
        let mut names = HashSet::new();
        for mut tool in std::mem::take(&mut self.tools) {
            let mut compiled = self.compile(Some(&tool));
            if let Err(error) = &compiled
                && error.field.contains(".arguments")
            {
                tool.set("arguments", None::<Value>);
                tool.notes.push(format!("its schema is left out: {}", error.cause));
                compiled = self.compile(Some(&tool));
            }
            match compiled {
                Err(error) => self.leave_out(&tool.name, &error.cause),
                // In a policy, such a name would grant other tools.
                _ if tool.name.contains(['*', '?']) => {
                    self.leave_out(&tool.name, "its name is a pattern")
                }
                _ if !names.insert(tool.name.clone()) => {
                    self.leave_out(&tool.name, "its name is given twice")
                }
                Ok(()) => self.tools.push(tool),
            }
        }
        Ok(())
    }

    pub fn tools_yaml(&self) -> String {
        self.left_out.iter().cloned().chain(self.tools.iter().map(Tool::yaml)).collect()
    }

    /// As an item of a list.
    pub fn yaml(&self) -> String {
        let unsaid =
            self.data_class.is_none().then(|| "or public, restricted, customer_pii".to_owned());
        format!(
            "- name: {}{}\n  protocol: {}\n  url: {}\n  dataClass: {}{}\n  tools:\n{}",
            yaml::scalar(&self.name),
            review(&self.notes),
            self.protocol,
            yaml::scalar(&self.url),
            self.class(),
            review(unsaid.as_slice()),
            yaml::indented(&self.tools_yaml(), 4),
        )
    }
}
