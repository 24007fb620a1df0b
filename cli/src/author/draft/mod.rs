//! Policies that a program wrote, for a person to review. Each is compiled before it is shown.

mod entries;
pub mod guess;
pub mod splice;
pub mod yaml;

use std::io::Write;

use anyhow::Context;
use callward_engine::compile::compile;
use callward_engine::labels::{Mode, Posture};
use callward_engine::limits::Limits;
use callward_engine::normalize::Cluster;
use callward_engine::policy::{API_VERSION, read_file};

pub use self::entries::{Hints, Server, Tool};
use super::counted;
use crate::terminal::text;

/// Starts a comment that `callward validate` warns of until a person has deleted it.
pub const REVIEW: &str = "# REVIEW:";
/// `kubectl apply` keeps a copy of an object in an annotation, which can be no larger.
const LARGEST_ANNOTATION: usize = 256 * 1024;

#[derive(clap::Args)]
pub struct Name {
    /// The policy's name. It selects the pods whose label `app` has this value
    #[arg(long, default_value = "my-agent", value_parser = object_name)]
    name: String,
}

fn object_name(name: &str) -> Result<String, &'static str> {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (name.bytes().all(is_allowed)
        && (1..=63).contains(&name.len())
        && name.trim_matches('-') == name)
        .then(|| name.to_owned())
        .ok_or("use up to 63 lower-case letters, digits and inner hyphens")
}

/// A whole policy that lists nothing yet.
pub fn head(name: &Name, posture: Posture, mode: Mode) -> String {
    let name = yaml::scalar(&name.name);
    format!(
        "# What the agent may call. Anything that is not listed here is denied.
apiVersion: {API_VERSION}
kind: ToolPolicy
metadata:
  name: {name}
spec:
  podSelector:
    matchLabels: {{app: {name}}}
  posture: {posture} # strict, balanced or permissive
  mode: {mode} # enforce, or shadow to record what would happen and block nothing
"
    )
}

/// A comment to end a line with, if there is anything to review.
pub fn review(notes: &[String]) -> String {
    if notes.is_empty() { String::new() } else { format!(" {REVIEW} {}", text(&notes.join("; "))) }
}

/// Prints the draft, and on standard error what is left to do.
pub fn deliver(draft: &str, summary: &str, out: &mut impl Write) -> anyhow::Result<()> {
    let mut size = 0;
    for policy in read_file(draft.as_bytes()).context("the draft cannot be read")? {
        compile(&policy, &Cluster::default(), &Limits::default())
            .context("the draft does not compile")?;
        size = size.max(serde_json::to_vec(&policy)?.len());
    }
    out.write_all(draft.as_bytes())?;
    eprintln!(
        "callward: {summary}, with {} to review.",
        counted(draft.matches(REVIEW).count(), "mark")
    );
    if size > LARGEST_ANNOTATION {
        eprintln!("callward: at {} KiB, it needs `kubectl apply --server-side`.", size / 1024);
    }
    Ok(())
}
