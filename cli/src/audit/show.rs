//! One call's story, for people.

#![expect(clippy::indexing_slicing, reason = "a missing JSON field reads as null")]

use std::io::{self, Write};

use serde_json::Value;

use super::fields::Fields;
use super::page::{Page, joined};
use super::story::Story;

pub fn write(story: &Story, out: &mut impl Write) -> io::Result<()> {
    let (filed, decision) = (&story.decision, Fields::of(&story.decision));
    let mut page = Page(out);
    page.heading("Proposed")?;
    page.fact("Time", decision.text("time"))?;
    if !filed.namespace.is_empty() {
        page.fact(
            "Agent",
            format!("{} in {} (pod {})", filed.workload, filed.namespace, filed.pod),
        )?;
    }
    proposed(&decision, &mut page)?;
    page.heading("Checked")?;
    checked(&decision, &mut page)?;
    page.heading("Decided")?;
    let is_shadow = decision.text("mode") == "shadow";
    let mode = if is_shadow { ", in shadow mode, so not enforced" } else { "" };
    page.fact(
        "Decision",
        format!("{} ({}){mode}", decision.text("decision"), decision.text("reason")),
    )?;
    page.fact("By", decision.text("decided_by"))?;
    page.fact("Why", decision.text("explanation"))?;
    page.fact("Repeat of", decision.text("repeat_of"))?;
    page.fact("Id", decision.text("id"))?;
    let approval = decision.value("approval");
    if approval.is_object() {
        page.heading("Approval")?;
        approved(story, &approval, &mut page)?;
    }
    page.heading("Result")?;
    let passed =
        matches!(&*decision.text("decision"), "allow" | "audit") || approval["state"] == "approved";
    match story.outcome.as_ref().map(Fields::of) {
        Some(outcome) => ran(&outcome, &mut page),
        None if is_shadow => {
            page.fact("Ran", "A shadow decision stops nothing. This one has no outcome of its own.")
        }
        None if passed => page.fact("Ran", "It was let through, and no outcome is on record."),
        None => page.fact("Ran", "No."),
    }
}

fn proposed(decision: &Fields, page: &mut Page<impl Write>) -> io::Result<()> {
    let user = decision.value("user");
    if user.is_object() {
        page.fact(
            "User",
            format!("{}, verified, from {}", plain(&user["subject"]), plain(&user["issuer"])),
        )?;
    }
    for (claim, value) in decision.value("claimed").as_object().into_iter().flatten() {
        page.fact("Claimed", format!("{claim} {}", plain(value)))?;
    }
    page.fact("Tool", joined([decision.text("server"), decision.text("tool")], "/"))?;
    page.fact("Asked for", decision.text("requested"))?;
    page.fact("Resembles", decision.text("resembles"))?;
    let contract = decision.value("contract");
    page.fact(
        "Contract",
        joined([plain(&contract["version"]), plain(&contract["description"])], ": "),
    )?;
    let target = decision.text("destination") + &decision.text("path");
    page.fact("Request", joined([decision.text("method"), target], " "))?;
    for (label, name) in [("Headers", "headers"), ("Query", "query"), ("Arguments", "arguments")] {
        page.json(label, decision.json(name))?;
    }
    page.fact("Body", decision.text("body"))?;
    let left_out = joined(items(&decision.value("abridged")).map(plain), ", ");
    if !left_out.is_empty() {
        page.fact("Left out", format!("{left_out}: too long for the store, see the pod's log"))?;
    }
    page.fact("Digest", decision.text("digest"))
}

fn checked(decision: &Fields, page: &mut Page<impl Write>) -> io::Result<()> {
    let version = format!("version {}", decision.text("policy_version"));
    page.fact("Policy", joined([decision.text("policy"), version], ", "))?;
    page.fact("Environment", decision.text("environment"))?;
    page.fact("Score", decision.text("score"))?;
    for (name, factor) in decision.value("factors").as_object().into_iter().flatten() {
        page.fact(
            "",
            format!("{:>3}  {name}: {}", plain(&factor["points"]), plain(&factor["label"])),
        )?;
    }
    items(&decision.value("checks")).try_for_each(|check| {
        let result = format!(
            "{} of {}: {}",
            plain(&check["name"]),
            plain(&check["policy"]),
            plain(&check["result"])
        );
        let read = check["decision"].as_str().map(|id| format!("its read is decision {id}"));
        page.fact("Check", joined([result, plain(&check["error"]), read.unwrap_or_default()], "; "))
    })
}

fn approved(story: &Story, approval: &Value, page: &mut Page<impl Write>) -> io::Result<()> {
    page.fact("Name", plain(&approval["name"]))?;
    page.fact("For this call", plain(&approval["state"]))?;
    let last = story.approval.last().map(Fields::of);
    let votes = last.as_ref().map(|line| line.value("votes")).unwrap_or_default();
    for vote in items(&votes) {
        let answer = format!(
            "{} by {} at {}",
            plain(&vote["decision"]),
            plain(&vote["user"]),
            plain(&vote["time"])
        );
        page.fact("Answer", joined([answer, plain(&vote["reason"])], ": "))?;
    }
    if items(&votes).len() == 0 {
        let who = joined(items(&approval["approvers"]).map(plain), ", ");
        page.fact("Answered by", joined([who, plain(&approval["reason"])], ": "))?;
    }
    for line in story.approval.iter().map(Fields::of) {
        page.fact("State", format!("{} at {}", line.text("state"), line.text("time")))?;
    }
    let spender =
        last.map(|line| line.text("spent_by")).filter(|_| approval["state"] != "approved");
    page.fact("Ran as", spender.unwrap_or_default())
}

fn ran(outcome: &Fields, page: &mut Page<impl Write>) -> io::Result<()> {
    let millis = outcome.value("duration_us").as_f64().unwrap_or_default() / 1000.0;
    page.fact("Ended", format!("{}, after {millis:.1} ms", outcome.text("time")))?;
    page.fact("Status", outcome.text("status"))?;
    page.fact("Error", outcome.text("error"))?;
    let Some(compensation) = outcome.raw("compensation") else { return Ok(()) };
    let compensation = Fields::within(compensation.get());
    match compensation.text("error") {
        error if error.is_empty() => {
            let tool = joined([compensation.text("server"), compensation.text("tool")], "/");
            page.fact("Undo", format!("{tool}; see callward audit undo {}", outcome.text("id")))
        }
        error => page.fact("Undo", format!("not known: {error}")),
    }
}

fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().map(Vec::as_slice).unwrap_or_default().iter()
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
