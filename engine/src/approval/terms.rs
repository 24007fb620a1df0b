//! Who has to approve, and for how long an approval counts.

use std::time::Duration;

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::policy::{self, FieldError};

/// The TypeScript MCP client gives up after a minute.
const DEFAULT_HOLD: Duration = Duration::from_secs(25);
const LONGEST_HOLD: Duration = Duration::from_secs(3600);
const DEFAULT_LIFETIME: Duration = Duration::from_secs(3600);
const LONGEST_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
const LARGEST_QUORUM: u8 = 5;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Terms {
    /// One list for each policy that names groups. An approver must be in a group of every list.
    pub groups: Vec<Vec<String>>,
    /// How many different people must approve.
    pub quorum: u8,
    /// How long the approval lasts from when it is asked for.
    pub lifetime_seconds: u32,
}

/// What one policy says.
#[derive(Debug, Default)]
pub(crate) struct Stated {
    hold: Option<Duration>,
    lifetime: Option<Duration>,
    groups: Option<Vec<String>>,
    quorum: Option<u8>,
}

impl Stated {
    pub fn compile(written: &policy::ApprovalSettings) -> Result<Self, FieldError> {
        if written.groups.as_ref().is_some_and(Vec::is_empty) {
            return Err(FieldError::new(
                "groups",
                "is empty, so nobody could approve; leave it out to let RBAC decide",
            ));
        }
        if written.quorum.is_some_and(|quorum| !(1..=LARGEST_QUORUM).contains(&quorum)) {
            return Err(FieldError::new("quorum", format!("must be from 1 to {LARGEST_QUORUM}")));
        }
        Ok(Self {
            hold: duration("hold", written.hold.as_deref(), Duration::ZERO, LONGEST_HOLD)?,
            lifetime: duration(
                "expiresAfter",
                written.expires_after.as_deref(),
                Duration::from_secs(1),
                LONGEST_LIFETIME,
            )?,
            groups: written.groups.clone(),
            quorum: written.quorum,
        })
    }

    /// The strictest of what several policies say, and how long to hold the call.
    pub fn merge<'a>(all: impl Iterator<Item = &'a Self> + Clone) -> (Terms, Duration) {
        let lifetime =
            all.clone().filter_map(|stated| stated.lifetime).min().unwrap_or(DEFAULT_LIFETIME);
        let terms = Terms {
            groups: all.clone().filter_map(|stated| stated.groups.clone()).collect(),
            quorum: all.clone().filter_map(|stated| stated.quorum).max().unwrap_or(1),
            lifetime_seconds: lifetime.as_secs() as u32,
        };
        (terms, all.filter_map(|stated| stated.hold).min().unwrap_or(DEFAULT_HOLD).min(lifetime))
    }
}

fn duration(
    field: &str,
    text: Option<&str>,
    least: Duration,
    most: Duration,
) -> Result<Option<Duration>, FieldError> {
    let parse = |text: &str| {
        let duration = text
            .parse::<SignedDuration>()
            .ok()
            .and_then(|duration| Duration::try_from(duration).ok());
        duration.filter(|duration| (least..=most).contains(duration)).ok_or_else(|| {
            let (least, most) = (least.as_secs(), most.as_secs() / 3600);
            FieldError::new(
                field,
                format!("{text:?} is not a time from {least}s to {most}h, such as 30s or 15m"),
            )
        })
    };
    text.map(parse).transpose()
}
