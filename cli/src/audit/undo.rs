//! `callward audit undo`: the compensations that outcome lines hold. Nothing is sent.

use std::collections::HashMap;
use std::fmt::Write as _;
use std::io::Write;

use callward_engine::audit::Kind;
use callward_engine::audit::mask::MASK;
use callward_engine::audit::trail::Filter;
use serde::Serialize;
use serde_json::value::RawValue;

use super::Trail;
use super::fields::Fields;
use super::page::{Page, joined};
use super::story::outcome_of;
use crate::output::Output;
use crate::terminal::text;

#[derive(Serialize)]
struct Step {
    /// The call that it undoes.
    id: String,
    time: String,
    server: String,
    tool: String,
    compensation: Box<RawValue>,
}

pub async fn run(
    trail: &Trail,
    id: Option<String>,
    session: Option<String>,
    format: Output,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    let (readable, _copies) = trail.rereadable()?;
    let ids = match &id {
        Some(id) => vec![id.clone()],
        None => {
            let filter = Filter { session, ..Filter::default() };
            let lines = readable.decisions(&filter, None, usize::MAX).await?.lines;
            lines.iter().map(|filed| Fields::of(filed).text("id")).collect()
        }
    };
    let mut calls: HashMap<String, Vec<_>> = HashMap::new();
    for (filed, record) in readable.about(&ids).await? {
        calls.entry(record.key().into()).or_default().push((filed, record));
    }
    if let Some(id) = id.filter(|id| !calls.contains_key(id)) {
        return Err(trail.missing(&id));
    }
    let step = |id: &String| {
        let lines = calls.remove(id)?;
        let (decision, _) = lines.iter().find(|(_, line)| line.kind == Kind::Decision)?;
        let (outcome, decision) = (Fields::of(outcome_of(decision, &lines)?), Fields::of(decision));
        let compensation = match outcome.raw("compensation") {
            Some(compensation) => compensation.to_owned(),
            None => outcome.raw("abridged").and(RawValue::from_string(ABRIDGED.into()).ok())?,
        };
        let [time, server, tool] = ["time", "server", "tool"].map(|name| decision.text(name));
        Some(Step { id: id.clone(), time, server, tool, compensation })
    };
    let steps: Vec<_> = ids.iter().filter_map(step).collect();
    if steps.is_empty() {
        eprintln!("No compensation is on record. Decisions found: {}.", ids.len());
    }
    for step in &steps {
        if format.is_json() { Output::json(step, out)? } else { describe(step, out)? }
    }
    Ok(())
}

const ABRIDGED: &str = r#"{"error":"it is too long for the store; see the pod's log"}"#;

fn describe(
    Step { id, time, server, tool, compensation }: &Step,
    out: &mut impl Write,
) -> std::io::Result<()> {
    let (request, mut page) = (Fields::within(compensation.get()), Page(out));
    page.heading(&format!("To undo {server}/{tool} of {time}"))?;
    page.fact("Decision", id)?;
    if request.raw("error").is_some() {
        return page.fact("Not known", request.text("error"));
    }
    page.fact("Call", joined([request.text("server"), request.text("tool")], "/"))?;
    page.json("Arguments", request.json("arguments"))?;
    if compensation.get().contains(MASK) {
        page.fact("Note", format!("Put the real value in place of {MASK}."))?;
    }
    let (method, url) = (quoted(&request.text("method")), quoted(&request.text("url")));
    write!(out, "  curl --globoff --request {method} --url {url}")?;
    if request.raw("body").is_some() {
        let body = request.text("body");
        if request.text("protocol") == "mcp" {
            write!(out, " --header 'Accept: application/json, text/event-stream'")?;
        }
        write!(out, " --header 'Content-Type: application/json' --data-raw {}", quoted(&body))?;
    }
    writeln!(out)
}

/// One word for a shell. What a terminal would act on is written as escapes, which bash and zsh read.
fn quoted(word: &str) -> String {
    if text(word).to_string() == word && !word.contains('\\') {
        return format!("'{}'", word.replace('\'', r"'\''"));
    }
    let escaped = word.bytes().fold(String::new(), |mut escaped, byte| {
        match byte {
            b' '..=b'~' if !br"'\!".contains(&byte) => escaped.push(byte.into()),
            _ => write!(escaped, r"\{byte:03o}").unwrap_or_default(),
        }
        escaped
    });
    format!("$'{escaped}'")
}
