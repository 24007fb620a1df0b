//! `callward demo`. The agent and the person on call are scripted, and nothing else: each decision
//! shown is read back from the audit log.

mod report;
mod stage;
mod tool_server;

use std::io::Write;

use callward_engine::approval::{Answer, Choice, Voter};
use callward_engine::labels::Environment;
use callward_sidecar::approvals::Folder;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde_json::{Value, json};

use self::report::{heading, report};
use self::stage::Stage;
use crate::approvals::Backend;
use crate::console;

const POLICY: &str = include_str!("policy.yaml");

#[derive(clap::Args)]
pub struct Options {
    /// Decide two held calls yourself, and see every decision, in your browser
    #[arg(long)]
    console: bool,
    #[command(flatten, next_help_heading = "With --console")]
    page: console::PageOptions,
}

pub async fn run(options: Options, out: &mut impl Write) -> anyhow::Result<()> {
    if !options.console {
        return scripted(out).await;
    }
    // Returning on Ctrl-C removes the stage's folder.
    tokio::select! {
        result = with_console(options.page, out) => result,
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
    }
}

async fn scripted(out: &mut impl Write) -> anyhow::Result<()> {
    let production = Stage::start(POLICY, Environment::Production).await?;
    let staging = Stage::start(POLICY, Environment::Staging).await?;
    writeln!(
        out,
        "An agent calls an MCP server through Callward. The policy only says what each tool does."
    )?;

    heading(out, "1. Four calls in production, four decisions")?;
    call(out, &production, "list_tables", json!({})).await?;
    call(out, &production, "read_customer", json!({"name": "c-1042"})).await?;
    let approval = (Choice::Approve, "The release is signed off.");
    held_call(out, &production, "deploy_service", json!({"name": "checkout"}), approval).await?;
    call(out, &production, "drop_table", json!({"name": "customers"})).await?;

    heading(out, "2. A person says no, and the agent learns why")?;
    let rejection = (Choice::Reject, "Write only to the affected customers.");
    held_call(out, &production, "email_customers", json!({"to": "all"}), rejection).await?;

    heading(out, "3. Asked to free disk space, the agent is denied, replans, and is allowed")?;
    let table = json!({"name": "old_events"});
    let was_refused = call(out, &production, "drop_table", table.clone()).await?;
    if was_refused {
        writeln!(
            out,
            "\n  Agent: I may not drop it, so I will report its size for a person to decide."
        )?;
        call(out, &production, "report_table_size", table.clone()).await?;
    }

    heading(out, "4. The same delete under the same policy, in staging")?;
    call(out, &staging, "drop_table", table).await?;

    heading(out, "5. What the servers saw")?;
    for (name, stage) in [("production", &production), ("staging", &staging)] {
        let calls = stage.server.calls.lock().join(", ");
        writeln!(out, "  {name:<10}  ran {calls}; tables left: {}", stage.server.table_names())?;
    }

    heading(out, "6. What Prometheus would scrape")?;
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
    Ok(writeln!(out, "\nTo be the person who decides, run: callward demo --console")?)
}

async fn with_console(page: console::PageOptions, out: &mut impl Write) -> anyhow::Result<()> {
    let stage = &Stage::start(POLICY, Environment::Production).await?;
    for (tool, arguments) in [
        ("list_tables", json!({})),
        ("read_customer", json!({"name": "c-1042"})),
        ("drop_table", json!({"name": "old_events"})),
        ("report_table_size", json!({"name": "old_events"})),
    ] {
        stage.call(tool, &arguments).await?;
    }
    let shown = console::Shown::open(Backend::folder(stage.state.path())?, None).await?;
    console::start(shown, page, out).await?;
    heading(out, "An agent in production waits on two calls. Approve one, and reject the other.")?;
    let calls = [
        ("deploy_service", json!({"name": "checkout", "version": "2.14.0", "replicas": 6})),
        ("email_customers", json!({"to": "all", "subject": "Sorry about today's outage"})),
    ];
    let mut held: FuturesUnordered<_> = (calls.iter())
        .map(
            |(tool, arguments)| async move { (tool, arguments, stage.call(tool, arguments).await) },
        )
        .collect();
    while let Some((tool, arguments, outcome)) = held.next().await {
        report(out, tool, arguments, &outcome?)?;
    }
    let ran = stage.server.calls.lock().join(", ");
    heading(out, &format!("The server ran {ran}."))?;
    writeln!(out, "The Decisions page tells each call's story. Press Ctrl-C to end the demo.")?;
    std::future::pending().await
}

/// Shows one call, and tells whether the agent saw it fail.
async fn call(
    out: &mut impl Write,
    stage: &Stage,
    tool: &str,
    arguments: Value,
) -> anyhow::Result<bool> {
    report(out, tool, &arguments, &stage.call(tool, &arguments).await?)
}

/// Shows a call that the person on call answers while the agent waits.
async fn held_call(
    out: &mut impl Write,
    stage: &Stage,
    tool: &str,
    arguments: Value,
    (decision, reason): (Choice, &str),
) -> anyhow::Result<bool> {
    let person = async {
        let voter = Voter { username: "on-call".into(), groups: Vec::new() };
        let answer = Answer { decision, reason: reason.into() };
        Folder::open(stage.state.path())?.vote(&stage.held().await?.name, &voter, answer)
    };
    let (outcome, _) = tokio::try_join!(stage.call(tool, &arguments), person)?;
    report(out, tool, &arguments, &outcome)
}
