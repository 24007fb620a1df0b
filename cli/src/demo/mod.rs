//! `callward demo`. Only the agent is scripted: each decision shown is read back from the audit log.

#![expect(clippy::indexing_slicing, reason = "a missing JSON field reads as null")]

mod stage;
mod tool_server;

use std::io::Write;

use callward_engine::labels::{Decision, Environment};
use serde_json::{Value, json};

use self::stage::Stage;
use crate::terminal::{BAD, BOLD, DIM, GOOD, NOTED, WARNING};

pub async fn run(out: &mut impl Write) -> anyhow::Result<()> {
    let production = Stage::start(Environment::Production).await?;
    let staging = Stage::start(Environment::Staging).await?;
    writeln!(
        out,
        "An agent calls an MCP server through Callward. The policy only says what each tool does."
    )?;

    heading(out, "1. Four calls in production, four decisions")?;
    call(out, &production, "list_tables", json!({})).await?;
    call(out, &production, "read_customer", json!({"name": "c-1042"})).await?;
    call(out, &production, "deploy_service", json!({"name": "checkout"})).await?;
    call(out, &production, "drop_table", json!({"name": "customers"})).await?;

    heading(out, "2. Asked to free disk space, the agent is denied, replans, and is allowed")?;
    let table = json!({"name": "old_events"});
    let was_refused = call(out, &production, "drop_table", table.clone()).await?;
    if was_refused {
        writeln!(
            out,
            "\n  Agent: I may not drop it, so I will report its size for a person to decide."
        )?;
        call(out, &production, "report_table_size", table.clone()).await?;
    }

    heading(out, "3. The same delete under the same policy, in staging")?;
    call(out, &staging, "drop_table", table).await?;

    heading(out, "4. What the servers saw")?;
    for (name, stage) in [("production", &production), ("staging", &staging)] {
        let calls = stage.server.calls.lock().join(", ");
        writeln!(out, "  {name:<10}  ran {calls}; tables left: {}", stage.server.table_names())?;
    }

    heading(out, "5. What Prometheus would scrape")?;
    for stage in [&production, &staging] {
        stage.sidecar.stop().await;
        let is_shown =
            |line: &&str| line.starts_with("callward_decisions_total") && line.contains("enforce");
        stage
            .sidecar
            .metrics()
            .lines()
            .filter(is_shown)
            .try_for_each(|line| writeln!(out, "  {line}"))?;
    }
    Ok(())
}

fn heading(out: &mut impl Write, text: &str) -> std::io::Result<()> {
    writeln!(out, "\n{BOLD}{text}{BOLD:#}")
}

/// Shows one call, and tells whether the agent saw it fail.
async fn call(
    out: &mut impl Write,
    stage: &Stage,
    tool: &str,
    arguments: Value,
) -> anyhow::Result<bool> {
    let (reply, record) = stage.call(tool, &arguments).await?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let decision: Decision = serde_json::from_value(record["decision"].clone())?;
    let style = match decision {
        Decision::Allow => GOOD,
        Decision::Audit => NOTED,
        Decision::Escalate => WARNING,
        Decision::Deny => BAD,
    };
    let factors = record["factors"].as_object().into_iter().flat_map(|factors| factors.values());
    let factors = factors
        .filter(|factor| factor["label"] != "none")
        .map(|factor| format!("{} {}", text(&factor["label"]), factor["points"]));
    let result = &reply["result"];
    let seen = result["_meta"]["callward.dev/decision"]
        .get("detail")
        .unwrap_or(&result["content"][0]["text"]);
    writeln!(out, "\n  {style}{decision:<8}{style:#}  {tool} {arguments}")?;
    writeln!(out, "            {}", text(&record["explanation"]))?;
    writeln!(
        out,
        "            {DIM}score {} = {}{DIM:#}",
        record["score"],
        factors.collect::<Vec<_>>().join(" + ")
    )?;
    writeln!(out, "            {DIM}agent sees:{DIM:#} {}", text(seen))?;
    Ok(result["isError"] == true)
}
