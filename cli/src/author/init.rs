//! `callward init`: a policy to start from.

use std::io::Write;
use std::process::ExitCode;

use callward_engine::labels::{Mode, Posture};

use super::draft::{Name, head};
use super::word;

const MORE_HELP: &str = "\
Examples:
  callward init --posture strict --name support-agent > policy.yaml
  callward init --shadow --empty > policy.yaml       # to run in shadow mode, then `callward learn`";

#[derive(clap::Args)]
#[command(after_help = MORE_HELP)]
pub struct Options {
    /// How risk turns into decisions
    #[arg(long, default_value = "balanced", value_parser = word(&[Posture::Strict, Posture::Balanced, Posture::Permissive], Posture::as_str))]
    posture: Posture,
    #[command(flatten)]
    name: Name,
    /// Record what would happen, and block nothing
    #[arg(long)]
    shadow: bool,
    /// Leave out the example server and rule
    #[arg(long)]
    empty: bool,
}

pub fn run(options: Options, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    let mode = if options.shadow { Mode::Shadow } else { Mode::Enforce };
    let mut policy = head(&options.name, options.posture, mode);
    if !options.empty {
        policy.push_str(include_str!("starter.txt"));
    }
    out.write_all(policy.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
