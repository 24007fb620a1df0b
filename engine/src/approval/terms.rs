//! Who has to approve, and for how long an approval counts.

use std::time::Duration;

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
        let duration = |field, text: &Option<String>, least, most| {
            text.as_ref().map(|text| policy::duration(field, text, least, most)).transpose()
        };
        let second = Duration::from_secs(1);
        Ok(Self {
            hold: duration("hold", &written.hold, Duration::ZERO, LONGEST_HOLD)?,
            lifetime: duration("expiresAfter", &written.expires_after, second, LONGEST_LIFETIME)?,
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
