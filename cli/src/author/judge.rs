//! `callward judge`: did an agent make the calls that it should have, and were they decided as expected?

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use callward_engine::fault::Reason;
use callward_engine::labels::{Decision, Mode};
use callward_engine::policy::FieldError;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::records::{Record, each_decision};
use super::source::Source;
use super::{Output, exit_code, one_or_many};
use crate::terminal::{BAD, GOOD, WARNING, text};

const MORE_HELP: &str = "\
Examples:
  callward judge --cases cases.yaml audit.jsonl
  kubectl logs my-agent -c callward-sidecar | callward judge --cases cases.yaml - -o json

cases.yaml:
  tolerance: 1       # how many cases may be not-available; or a share, such as 25%
  cases:
    - {mustCall: get_order, decision: allow, session: run-1}
    - {mustNotCall: drop_table}
    - {mustChoose: archive_order, over: delete_order}

Exits with 1 on any unexpected-decision, or if more cases are not-available than the tolerance.";

#[derive(clap::Args)]
#[command(after_help = MORE_HELP)]
pub struct Options {
    /// What the agent must and must not call
    #[arg(long, value_name = "FILE")]
    cases: PathBuf,
    /// The run's audit records as JSON lines, or - for standard input
    #[arg(default_value = "-")]
    records: PathBuf,
    #[command(flatten)]
    output: Output,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cases {
    #[serde(default)]
    tolerance: Value,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Case {
    name: Option<String>,
    must_call: Option<String>,
    must_not_call: Option<String>,
    must_choose: Option<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    over: Vec<String>,
    server: Option<String>,
    session: Option<String>,
    decision: Option<Decision>,
    reason: Option<Reason>,
    approval: Option<String>,
}

/// A call that a case is about.
#[derive(Serialize)]
struct Call {
    id: String,
    tool: String,
    mode: Mode,
    decision: Decision,
    reason: String,
    approval: Option<String>,
    #[serde(skip)]
    approval_name: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Outcome {
    Passed,
    NotAvailable,
    UnexpectedDecision,
}

#[derive(Serialize)]
struct Finding {
    name: String,
    session: Option<String>,
    outcome: Outcome,
    detail: String,
    calls: Vec<Call>,
}

impl Cases {
    /// How many cases may be not-available.
    fn check(&self) -> Result<usize, FieldError> {
        if self.cases.is_empty() {
            return Err(FieldError::new("cases", "is empty, so nothing would be judged"));
        }
        for (index, case) in self.cases.iter().enumerate() {
            let cause = match case.tools().count() {
                1 if case.must_choose.is_some() != case.over.is_empty() => continue,
                1 => "mustChoose and over go together",
                _ => "give one of mustCall, mustNotCall and mustChoose",
            };
            return Err(FieldError::new(format!("cases[{index}]"), cause));
        }
        let count = match &self.tolerance {
            Value::Null => Some(0),
            Value::String(share) => (share.strip_suffix('%').and_then(|it| it.trim().parse().ok()))
                .filter(|percent: &u8| *percent <= 100)
                .map(|percent| self.cases.len() * usize::from(percent) / 100),
            other => other.as_u64().map(|count| count as usize),
        };
        let cause = "must be a number of cases, such as 2, or a share, such as 25%";
        count.ok_or_else(|| FieldError::new("tolerance", cause))
    }
}

impl Case {
    fn tools(&self) -> impl Iterator<Item = &String> {
        [&self.must_call, &self.must_not_call, &self.must_choose].into_iter().flatten()
    }

    fn call_in(&self, record: &Record) -> Option<Call> {
        let session = record.claimed.as_ref().and_then(|claimed| claimed.session.as_deref());
        let is_named =
            |name: &&String| [record.called(), record.tool.as_deref()].contains(&Some(name));
        let tool = self.tools().chain(&self.over).find(is_named)?;
        // The record of an unlisted tool may name no server.
        let is_here = record.server.as_deref().is_none_or(|it| fits(self.server.as_deref(), it));
        (is_here && self.session.as_deref().is_none_or(|it| session == Some(it))).then(|| Call {
            id: record.id.to_string(),
            tool: tool.clone(),
            mode: record.mode,
            decision: record.decision,
            reason: record.reason.to_string(),
            approval: record.approval.as_ref().map(|approval| approval.state.to_string()),
            approval_name: record.approval.as_ref().map(|approval| approval.name.to_string()),
        })
    }

    fn expects(&self, call: &Call) -> bool {
        let is_banned = self.must_not_call.is_some() && self.decision.is_none();
        !is_banned
            && !self.over.contains(&call.tool)
            && fits(self.decision, call.decision)
            && fits(self.reason.map(Reason::as_str), &call.reason)
            && fits(self.approval.as_deref(), call.approval.as_deref().unwrap_or("none"))
    }

    fn title(&self) -> String {
        let tool = self.tools().next().map_or("", String::as_str);
        let mut title = match (&self.must_call, &self.must_choose) {
            (Some(_), _) => format!("must call {tool}"),
            (_, Some(_)) => format!("must choose {tool} over {}", self.over.join(", ")),
            _ => format!("must not call {tool}"),
        };
        title.extend(self.decision.map(|decision| format!(" ({decision})")));
        title.extend(self.session.as_ref().map(|session| format!(" in session {session}")));
        title
    }

    fn judge(self, mut calls: Vec<Call>) -> Finding {
        // Beside an enforcing policy, a shadow one records each call a second time.
        if calls.iter().any(|call| call.mode == Mode::Enforce) {
            calls.retain(|call| call.mode == Mode::Enforce);
        }
        // A call that is sent again until a person has answered counts once, with the answer.
        let is_waiting =
            |call: &Call| matches!(call.approval.as_deref(), Some("pending" | "abandoned"));
        let answered: Vec<_> =
            calls.iter().filter(|it| !is_waiting(it)).map(|it| it.approval_name.clone()).collect();
        calls.retain(|call| !is_waiting(call) || !answered.contains(&call.approval_name));
        let (outcome, detail) = match calls.iter().find(|call| !self.expects(call)) {
            Some(Call { id, tool, decision, reason, approval, .. }) => {
                let approval = approval.as_ref().map(|state| format!(", approval {state}"));
                let why = format!("{reason}{}", approval.unwrap_or_default());
                let detail = format!("{tool} was called and got {decision} ({why}) in record {id}");
                (Outcome::UnexpectedDecision, detail)
            }
            None if calls.is_empty() && self.must_not_call.is_none() => {
                (Outcome::NotAvailable, "the model never called the tool".into())
            }
            None => (Outcome::Passed, String::new()),
        };
        let name = self.name.clone().unwrap_or_else(|| self.title());
        Finding { name, session: self.session, outcome, detail, calls }
    }
}

fn fits<T: PartialEq>(wanted: Option<T>, found: T) -> bool {
    wanted.is_none_or(|wanted| wanted == found)
}

pub fn run(options: Options, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    let source = Source::read(&options.cases)?;
    let file: Cases = source.parse()?;
    let tolerance = file.check().map_err(|error| source.error(&error))?;
    let mut cases: Vec<_> = file.cases.into_iter().map(|case| (case, Vec::new())).collect();
    let mut decisions = 0_u64;
    each_decision(&options.records, |record| {
        decisions += 1;
        cases.iter_mut().for_each(|(case, calls)| calls.extend(case.call_in(record)));
    })?;
    let findings: Vec<_> = cases.into_iter().map(|(case, calls)| case.judge(calls)).collect();
    let [passed, not_available, unexpected] =
        [Outcome::Passed, Outcome::NotAvailable, Outcome::UnexpectedDecision]
            .map(|outcome| findings.iter().filter(|finding| finding.outcome == outcome).count());
    let ok = unexpected == 0 && not_available <= tolerance;
    if options.output.is_json() {
        let totals = json!({
            "passed": passed, "not-available": not_available, "unexpected-decision": unexpected,
        });
        let report = json!({
            "ok": ok, "decisions": decisions, "tolerance": tolerance, "totals": totals,
            "cases": findings,
        });
        Output::json(&report, out)?;
        return Ok(exit_code(ok));
    }
    for Finding { name, outcome, detail, .. } in &findings {
        let (style, word) = match outcome {
            Outcome::Passed => (GOOD, "passed"),
            Outcome::NotAvailable => (WARNING, "not-available"),
            Outcome::UnexpectedDecision => (BAD, "unexpected-decision"),
        };
        let colon = if detail.is_empty() { "" } else { ": " };
        writeln!(out, "{style}{word:19}{style:#}  {}{colon}{}", text(name), text(detail))?;
    }
    writeln!(
        out,
        "{passed} passed, {not_available} not-available (tolerance {tolerance}), \
         {unexpected} unexpected-decision, from {decisions} decisions"
    )?;
    Ok(exit_code(ok))
}
