//! The decision lines of an audit trail, with the fields that authoring needs.

use std::borrow::Cow;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::Context;
use callward_engine::labels::{Decision, Environment, Mode};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::terminal;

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
    /// The name that the agent used, or else the policy's.
    pub fn called(&self) -> Option<&str> {
        self.requested.as_deref().or(self.tool.as_deref())
    }
}

/// Gives each decision to `take`. The path `-` is standard input. A container's log also has the
/// sidecar's own messages, so lines that are not records are passed over.
pub fn each_decision(path: &Path, mut take: impl FnMut(&Record)) -> anyhow::Result<()> {
    let (input, size): (Box<dyn Read>, _) = if path == "-" {
        (Box::new(std::io::stdin()), None)
    } else {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let size = file.metadata()?.len();
        (Box::new(file), Some(size))
    };
    let progress = terminal::progress("Reading records", size);
    let mut input = BufReader::with_capacity(1 << 18, progress.wrap_read(input));
    let mut line = String::new();
    for number in 1.. {
        line.clear();
        let place = || format!("{}, line {number}", path.display());
        if input.read_line(&mut line).with_context(place)? == 0 {
            break;
        }
        let Some(json) = line.find('{').and_then(|start| line.get(start..)) else { continue };
        if json.starts_with(r#"{"type":"outcome""#) {
            continue;
        }
        match serde_json::from_str(json) {
            Ok(record) => take(&record),
            Err(error) if json.contains(r#""decision""#) && !json.contains(r#""approval","#) => {
                return Err(error).context("not a whole decision").with_context(place);
            }
            Err(_) => {}
        }
    }
    Ok(())
}
