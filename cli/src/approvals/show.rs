//! One approval in the terminal.

use std::io::{self, Write};

use anstyle::Style;
use callward_engine::approval::{Approval, Choice, Entry, Escalation, Phase, Vote};
use jiff::Timestamp;

use super::wording::{self, outlook, span};
use crate::layout::indented;
use crate::terminal::{BAD, BOLD, DIM, GOOD, WARNING, text};

/// The most that one factor can add is 60.
const BAR_CELLS: usize = 12;
const POINTS_PER_CELL: u16 = 5;

pub fn in_full(entry: &Entry, now: Timestamp, out: &mut impl Write) -> io::Result<()> {
    let Approval { agent, call, asked_at, expires_at, votes, .. } = &entry.spec;
    let (phase, name) = (entry.phase(now), text(&entry.name));
    let style = style(phase);
    writeln!(out, "{BOLD}{name}{BOLD:#}: {style}{phase}{style:#}. {}\n", outlook(entry, now))?;
    for (label, value) in [
        ("Asked by", agent.workload.as_str()),
        ("Namespace", &entry.namespace),
        ("Pod", &agent.pod),
        ("Account", &agent.service_account),
        ("For user", &call.user),
        ("Tool", &format!("{} on {}, in {}", call.tool, call.server, call.environment)),
        ("Version", &call.version),
        ("Purpose", &call.description),
        ("Request", &call.request),
    ] {
        field(label, value, out)?;
    }
    quoted("Headers", &call.headers, out)?;
    quoted("Query", &call.query, out)?;
    quoted("Arguments", &call.arguments, out)?;
    quoted("Preview", &call.preview, out)?;
    if call.cut {
        let warning = "This is not the whole call. The audit record has all of it.";
        writeln!(out, "{WARNING}CUT{WARNING:#}        {warning}")?;
    }
    writeln!(out)?;
    field("Why", &call.explanation, out)?;
    field("Policy", &format!("{}, version {}", call.policy, call.policy_version), out)?;
    risk(call, out)?;
    writeln!(out)?;
    field("Needs", &wording::terms(&call.terms), out)?;
    for vote in votes {
        let because = if vote.answer.reason.is_empty() { "" } else { ": " };
        let (when, reason) = (relative(vote.time, now), &vote.answer.reason);
        field(verb(vote), &format!("by {}, {when}{because}{reason}", vote.user), out)?;
    }
    field("Asked at", &format!("{asked_at} ({})", relative(*asked_at, now)), out)?;
    match &entry.spent {
        Some(spent) => field(
            "Spent",
            &format!("{}, by decision {}", relative(spent.time, now), spent.decision),
            out,
        ),
        None => field("Expires", &format!("{expires_at:.0} ({})", relative(*expires_at, now)), out),
    }
}

/// Confirms the newest vote, and says what follows from it.
pub fn answered(entry: &Entry, now: Timestamp, out: &mut impl Write) -> io::Result<()> {
    if let Some(vote) = entry.spec.votes.last() {
        let (style, name, user) = (style(entry.phase(now)), text(&entry.name), text(&vote.user));
        write!(out, "{style}{}{style:#} {name} as {user}. ", verb(vote))?;
    }
    writeln!(out, "{}", outlook(entry, now))
}

fn field(label: &str, value: &str, out: &mut impl Write) -> io::Result<()> {
    if value.is_empty() { Ok(()) } else { writeln!(out, "{DIM}{label:<10}{DIM:#} {}", text(value)) }
}

/// The margin keeps the agent's lines from passing for Callward's own.
fn quoted(mut label: &str, value: &str, out: &mut impl Write) -> io::Result<()> {
    indented(value).split_terminator('\n').try_for_each(|line| {
        writeln!(out, "{DIM}{:<10} │{DIM:#} {}", std::mem::take(&mut label), text(line))
    })
}

fn risk(call: &Escalation, out: &mut impl Write) -> io::Result<()> {
    field("Risk", &call.score.to_string(), out)?;
    call.factors.iter().try_for_each(|factor| {
        let filled = usize::from(factor.points.div_ceil(POINTS_PER_CELL)).min(BAR_CELLS);
        let (bar, rest) = ("█".repeat(filled), "·".repeat(BAR_CELLS - filled));
        let (name, label) = (factor.factor.replace('_', " "), text(&factor.label));
        let points = factor.points;
        writeln!(
            out,
            "{:10} {WARNING}{bar}{WARNING:#}{DIM}{rest}{DIM:#} {points:>2}  {}: {label}",
            "",
            text(&name)
        )
    })
}

fn relative(time: Timestamp, now: Timestamp) -> String {
    let span = span(time.duration_since(now).abs());
    if time > now { format!("in {span}") } else { format!("{span} ago") }
}

fn verb(vote: &Vote) -> &'static str {
    match vote.answer.decision {
        Choice::Approve => "Approved",
        Choice::Reject => "Rejected",
    }
}

fn style(phase: Phase) -> Style {
    match phase {
        Phase::Pending => WARNING,
        Phase::Approved | Phase::Spent => GOOD,
        Phase::Rejected => BAD,
        Phase::Expired => DIM,
    }
}
