//! Tells one call's story from its reply and its audit record.

#![expect(clippy::indexing_slicing, reason = "a missing JSON field reads as null")]

use std::io::Write;

use callward_engine::labels::Decision;
use serde_json::Value;

use crate::terminal::{self, BOLD, DIM};

pub fn heading(out: &mut impl Write, text: &str) -> std::io::Result<()> {
    writeln!(out, "\n{BOLD}{text}{BOLD:#}")
}

/// Tells whether the agent saw the call fail.
pub fn report(
    out: &mut impl Write,
    tool: &str,
    arguments: &Value,
    (reply, record): &(Value, Value),
) -> anyhow::Result<bool> {
    let decision: Decision = serde_json::from_value(record["decision"].clone())?;
    let factors = record["factors"].as_object().into_iter().flat_map(|factors| factors.values());
    let factors: Vec<_> = factors
        .filter(|factor| factor["label"] != "none")
        .map(|factor| format!("{} {}", text(&factor["label"]), factor["points"]))
        .collect();
    let (result, approval) = (&reply["result"], &record["approval"]);
    let seen = result["_meta"]["callward.dev/decision"]
        .get("detail")
        .unwrap_or(&result["content"][0]["text"]);
    writeln!(out, "\n  {:<8}  {tool} {arguments}", terminal::decision(decision))?;
    // A rejection's explanation is what the agent sees, below.
    if approval["state"] != "rejected" {
        writeln!(out, "            {}", text(&record["explanation"]))?;
    }
    writeln!(out, "            {DIM}score {} = {}{DIM:#}", record["score"], factors.join(" + "))?;
    if let Some(person) = approval["approvers"].get(0) {
        let (state, person) = (text(&approval["state"]), text(person));
        writeln!(out, "            {DIM}held until{DIM:#} {person} {state} it")?;
    }
    writeln!(out, "            {DIM}agent sees:{DIM:#} {}", text(seen))?;
    Ok(result["isError"] == true)
}

fn text(value: &Value) -> impl std::fmt::Display {
    terminal::text(value.as_str().unwrap_or_default())
}
