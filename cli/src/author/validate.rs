//! `callward validate`: what `kubectl apply` would say, with lines and columns.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use callward_engine::compile::{compile, parse_expiry};
use callward_engine::limits::Limits;
use callward_engine::normalize::Cluster;
use callward_engine::policy::{FieldError, Kind};
use jiff::Timestamp;
use serde_json::json;

use super::draft::REVIEW;
use super::policies::Written;
use super::source::{Problem, Severity};
use super::{Output, counted, exit_code};

const MORE_HELP: &str = "\
Examples:
  callward validate policy.yaml
  callward validate --strict deploy/
  kubectl get toolpolicies -A -o yaml | callward validate -

Exits with 1 if there is an error, or with --strict a warning.";

#[derive(clap::Args)]
#[command(after_help = MORE_HELP)]
pub struct Options {
    /// Files or folders, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    output: Output,
}

pub fn run(options: Options, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    let (mut written, mut problems) = (Vec::new(), Vec::new());
    for found in Written::find(&options.files)? {
        match found {
            Ok(policy) => written.push(policy),
            Err(problem) => problems.push(problem),
        }
    }
    let tools: usize = written.iter().map(|it| it.policy.spec.tool_count()).sum();
    let policies = written.len();
    problems.extend(written.iter().flat_map(examine));
    written.dedup_by(|a, b| a.source.name == b.source.name);
    problems.extend(written.iter().filter_map(unreviewed));
    let errors = problems.iter().filter(|it| it.severity == Severity::Error).count();
    let warnings = problems.len() - errors;
    let ok = errors == 0 && !(options.strict && warnings > 0);
    if options.output.is_json() {
        let report = json!({"ok": ok, "policies": policies, "tools": tools, "problems": problems});
        Output::json(&report, out)?;
        return Ok(exit_code(ok));
    }
    problems.iter().try_for_each(|problem| write!(out, "{problem}"))?;
    let warnings = counted(warnings, "warning");
    match (errors, policies) {
        (0, 1) => writeln!(out, "The policy is valid: {}, {warnings}.", counted(tools, "tool"))?,
        (0, _) => {
            writeln!(out, "{policies} policies are valid: {}, {warnings}.", counted(tools, "tool"))?
        }
        _ => writeln!(out, "{}, {warnings}.", counted(errors, "error"))?,
    }
    Ok(exit_code(ok))
}

fn examine(written: &Written) -> Vec<Problem> {
    let namespace = written.namespace.clone().unwrap_or_default();
    let (policy, cluster) = (&written.policy, Cluster { namespace, ..Cluster::default() });
    let mut warnings = match compile(policy, &cluster, &Limits::default()) {
        Ok(compiled) => compiled.warnings,
        Err(error) => return vec![written.problem(Severity::Error, &error)],
    };
    if policy.kind == Kind::ToolPolicy && policy.spec.pod_selector.is_none() {
        let cause = "a cluster will refuse a policy without it; write {} to select every pod";
        warnings.push(FieldError::new("spec.podSelector", cause));
    }
    for (index, exception) in policy.spec.exceptions.iter().enumerate() {
        let end = exception.expires.as_deref().and_then(|text| parse_expiry(text).ok());
        if end.is_some_and(|end| end <= Timestamp::now()) {
            let cause = "has passed, so the exception can never match; delete it or renew it";
            warnings.push(FieldError::new(format!("spec.exceptions[{index}].expires"), cause));
        }
    }
    warnings.iter().map(|warning| written.problem(Severity::Warning, warning)).collect()
}

fn unreviewed(written: &Written) -> Option<Problem> {
    let lines = written.source.text.lines().zip(1..);
    let mut marks = lines
        .filter_map(|(text, line)| Some((line, text.split_once(REVIEW)?.0.chars().count() + 1)));
    let first = marks.next()?;
    let cause = format!(
        "this file has {} to review; correct each label if need be, then delete its comment",
        counted(marks.count() + 1, "mark")
    );
    Some(written.source.at(Severity::Warning, Some(first), "", &cause))
}
