//! Options that several of the commands share.

use callward_engine::audit::trail::Filter;
use callward_engine::labels::{Decision, Environment, Mode};
use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp, civil};

use crate::words::{environment, word};

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Conditions {
    /// From this time: an age such as 30m or 7d, a date, or 2027-01-04T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// Any of these, with commas between
    #[arg(long, value_delimiter = ',', value_parser = word(Decision::ALL, Decision::as_str))]
    decision: Vec<Decision>,
    /// Whether it was enforced
    #[arg(long, value_parser = word(Mode::ALL, Mode::as_str))]
    mode: Option<Mode>,
    /// development, staging, pre_prod or production
    #[arg(long, value_name = "ENV", value_parser = environment)]
    environment: Option<Environment>,
    /// With its kind, such as Deployment/support
    #[arg(long)]
    workload: Option<String>,
    /// The pod's name
    #[arg(long)]
    pod: Option<String>,
    /// As the policy names it
    #[arg(long)]
    server: Option<String>,
    /// As the policy names it
    #[arg(long)]
    tool: Option<String>,
    /// A reason code, such as unknown_tool
    #[arg(long)]
    reason: Option<String>,
    /// The session that the agent claimed
    #[arg(long)]
    session: Option<String>,
    /// The verified user's subject, or else the user that the agent claimed
    #[arg(long)]
    user: Option<String>,
}

impl From<Conditions> for Filter {
    fn from(given: Conditions) -> Self {
        Self {
            since: given.since,
            until: given.until,
            namespace: None,
            workload: given.workload,
            pod: given.pod,
            decisions: given.decision,
            environment: given.environment,
            mode: given.mode,
            reason: given.reason,
            server: given.server,
            tool: given.tool,
            session: given.session,
            user: given.user,
        }
    }
}

/// A time without a zone is in UTC, as records are.
fn time(text: &str) -> Result<Timestamp, &'static str> {
    let in_utc = |_| TimeZone::UTC.to_timestamp(text.parse::<civil::DateTime>()?);
    let ago = |_| {
        let age = text.parse::<Span>()?.to_duration(SpanRelativeTo::days_are_24_hours())?;
        Timestamp::now().checked_sub(age)
    };
    (text.parse().or_else(in_utc).or_else(ago)).map_err(
        |_| "write an age such as 30m or 7d, a date, or a time such as 2027-01-04T09:00:00Z",
    )
}
