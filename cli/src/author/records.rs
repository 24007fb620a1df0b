//! The decision lines of an audit trail, with the fields that authoring needs. They borrow from
//! the line, as a replay reads millions.

use std::borrow::Cow;
use std::path::Path;

use anyhow::{Context, ensure};
use callward_engine::labels::{Decision, Environment, Mode};
use callward_engine::normalize::Destination;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::audit::Lines;
use crate::terminal;

const PROGRESS_STEP: u64 = 1024 * 1024;

/// Text that is copied only if it has an escape.
#[derive(Deserialize)]
pub struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl std::ops::Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub struct Record<'a> {
    pub id: Text<'a>,
    pub time: Text<'a>,
    pub mode: Mode,
    pub environment: Environment,
    pub decision: Decision,
    pub reason: Text<'a>,
    pub server: Option<Text<'a>>,
    pub tool: Option<Text<'a>>,
    pub requested: Option<Text<'a>>,
    pub resembles: Option<Text<'a>>,
    pub destination: Option<Text<'a>>,
    pub method: Option<Text<'a>>,
    pub path: Option<Text<'a>>,
    pub query: Option<&'a RawValue>,
    pub arguments: Option<&'a RawValue>,
    pub body: Option<Text<'a>>,
    pub approval: Option<Approval<'a>>,
    pub claimed: Option<Claimed<'a>>,
    /// The fields that were too long for the store.
    #[serde(default)]
    pub abridged: Vec<Text<'a>>,
}

#[derive(Deserialize)]
pub struct Approval<'a> {
    #[serde(borrow)]
    pub name: Text<'a>,
    pub state: Text<'a>,
}

#[derive(Deserialize)]
pub struct Claimed<'a> {
    #[serde(borrow)]
    pub session: Option<Text<'a>>,
}

impl Record<'_> {
    pub fn destination(&self) -> Option<Destination> {
        Destination::parse(self.destination.as_deref()?, 80)
    }

    /// The name that the agent used, or else the policy's.
    pub fn called(&self) -> Option<&str> {
        self.requested.as_deref().or(self.tool.as_deref())
    }
}

/// Gives each decision to `take`. The path `-` is standard input.
pub fn each_decision(path: &Path, mut take: impl FnMut(&Record)) -> anyhow::Result<()> {
    let mut lines = Lines::open(path)?;
    let size = path.metadata().ok().filter(|file| file.is_file()).map(|file| file.len());
    let (progress, mut bytes) = (terminal::progress("Reading records", size), 0);
    let mut read = |text: &str| {
        bytes += text.len() as u64;
        if bytes > PROGRESS_STEP {
            progress.inc(std::mem::take(&mut bytes));
        }
        parse(text).map(|record| record.iter().for_each(&mut take))
    };
    while let Some(result) = lines.next_with(true, &mut read)? {
        result.with_context(|| format!("{}, line {}", path.display(), lines.number))?;
    }
    Ok(())
}

/// A log has other lines too. But a decision that is passed over would look like a call never made.
fn parse(text: &str) -> anyhow::Result<Option<Record<'_>>> {
    if !text.starts_with('{') || text.starts_with(r#"{"type":"outcome""#) {
        let is_spread = text.trim_start().starts_with(r#""decision":"#);
        ensure!(!is_spread && !text.contains("\0d\0"), "records must be UTF-8, one to a line");
        return Ok(None);
    }
    match serde_json::from_str(text) {
        Ok(record) => Ok(Some(record)),
        Err(error) if text.replace(' ', "").contains(r#""type":"decision""#) => {
            Err(error).context("the decision is not whole")
        }
        Err(_) => Ok(None),
    }
}
