//! `callward test`: tables of expected decisions, for CI.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use callward_engine::Engine;
use callward_engine::fault::Reason;
use callward_engine::labels::{Decision, Environment, Mode};
use callward_engine::policy::{FieldError, typed};
use jiff::Timestamp;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::call::{self, Call, ruling};
use super::policies::{Pod, Policies};
use super::source::Source;
use super::{Output, environment, exit_code, header, one_or_many};
use crate::terminal::{BAD, GOOD, text};

const MORE_HELP: &str = "\
Examples:
  callward test tests.yaml
  callward test tests.yaml --policy draft.yaml --junit report.xml

tests.yaml:
  policy: policy.yaml
  cases:
    - {tool: list_tables, decision: allow}
    - {tool: drop_table, decision: {staging: audit, production: deny}}
    - {tool: refund, args: {amount: 900}, environment: staging, decision: deny, reason: rule}

Exits with 1 if a case fails.";

#[derive(clap::Args)]
#[command(after_help = MORE_HELP)]
pub struct Options {
    /// Tables of cases, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    tables: Vec<PathBuf>,
    /// A file or folder to test instead of the table's own. Can be repeated
    #[arg(short, long, value_name = "FILE")]
    policy: Vec<PathBuf>,
    /// Also write a JUnit report here
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    #[serde(default, deserialize_with = "one_or_many")]
    policy: Vec<String>,
    #[serde(default)]
    pod: Pod,
    environment: Option<String>,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: Option<String>,
    server: Option<String>,
    tool: String,
    #[serde(alias = "arguments")]
    args: Option<Value>,
    path: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    user: Option<Value>,
    time: Option<Timestamp>,
    environment: Option<String>,
    decision: Value,
    reason: Option<Reason>,
    mode: Option<Mode>,
}

#[derive(Serialize)]
struct Finding {
    file: String,
    name: String,
    environment: Environment,
    failure: Option<String>,
}

impl Case {
    fn call(&self) -> anyhow::Result<Call> {
        let json = |value: &Option<Value>| {
            value.as_ref().map(|it| call::json(&it.to_string())).transpose()
        };
        let headers = self.headers.iter().map(|(name, value)| header(&format!("{name}:{value}")));
        Ok(Call {
            server: self.server.clone(),
            tool: self.tool.clone(),
            arguments: json(&self.args)?,
            path: self.path.clone(),
            headers: headers.collect::<Result<_, _>>()?,
            user: json(&self.user)?,
            time: self.time.unwrap_or_else(Timestamp::now),
        })
    }

    fn expectations(
        &self,
        usual: Environment,
    ) -> Result<BTreeMap<Environment, Decision>, FieldError> {
        let Some(each) = self.decision.as_object() else {
            let decision = typed(&self.decision).map_err(|error| error.within("decision"))?;
            return Ok([(environment_or(&self.environment, usual)?, decision)].into());
        };
        if each.is_empty() || self.environment.is_some() {
            let cause = "must be one decision, or one for each of some environments and no `environment` beside it";
            return Err(FieldError::new("decision", cause));
        }
        let each = each.iter().map(|(name, decision)| {
            let field = format!("decision.{name}");
            let environment = environment(name).map_err(|cause| FieldError::new(&field, cause))?;
            Ok((environment, typed(decision).map_err(|error| error.within(field))?))
        });
        each.collect()
    }

    fn failure(
        &self,
        policies: &Policies,
        engine: &Engine,
        wanted: Decision,
    ) -> anyhow::Result<Option<String>> {
        let call = self.call()?;
        let judgement = call.rehearse(engine)?;
        let decided = ruling(&judgement)?;
        let (decision, reason) = (decided.verdict.decision, decided.verdict.reason());
        // Else a misspelt tool, or a rule that cannot be checked, would pass for a denial.
        let is_slip = [Reason::UnknownTool, Reason::ConditionError].contains(&reason);
        let why = match reason {
            Reason::UnknownTool => format!("no policy lists the tool{}", call.suggestion(policies)),
            _ => decided.verdict.explanation().to_string(),
        };
        let expected =
            self.reason.map_or(wanted.to_string(), |reason| format!("{wanted} ({reason})"));
        Ok(if decision != wanted || self.reason.is_some_and(|it| it != reason) {
            Some(format!("expected {expected}, got {decision} ({reason}): {why}"))
        } else if is_slip && self.reason.is_none() {
            Some(format!("denied by a slip, unless the case says `reason: {reason}`: {why}"))
        } else {
            let other = self.mode.filter(|mode| *mode != decided.mode);
            other.map(|mode| format!("expected mode {mode}, got {}", decided.mode))
        })
    }
}

fn environment_or(name: &Option<String>, usual: Environment) -> Result<Environment, FieldError> {
    name.as_deref()
        .map_or(Ok(usual), environment)
        .map_err(|cause| FieldError::new("environment", cause))
}

fn run_table(path: &Path, given: &[PathBuf]) -> anyhow::Result<Vec<Finding>> {
    let source = Source::read(path)?;
    let table: Table = source.parse()?;
    let own: Vec<_> = table.policy.iter().map(|it| path.with_file_name(it)).collect();
    let paths = if given.is_empty() { &own } else { given };
    for (field, is_missing, cause) in [
        ("policy", paths.is_empty(), "is required, here or as --policy"),
        ("cases", table.cases.is_empty(), "is empty, so nothing would be tested"),
    ] {
        anyhow::ensure!(!is_missing, source.error(&FieldError::new(field, cause)));
    }
    let policies = Policies::read(paths, &table.pod)?;
    let usual = environment_or(&table.environment, Environment::Production)
        .map_err(|error| source.error(&error))?;
    let engines = policies.engines()?;
    let mut findings = Vec::new();
    for (index, case) in table.cases.iter().enumerate() {
        let expected = (case.expectations(usual))
            .map_err(|error| source.error(&error.within(format!("cases[{index}]"))))?;
        let name =
            case.name.clone().unwrap_or_else(|| format!("case {}: {}", index + 1, case.tool));
        for (&environment, engine) in &engines {
            let Some(&wanted) = expected.get(&environment) else { continue };
            let failure = case
                .failure(&policies, engine, wanted)
                .unwrap_or_else(|error| Some(format!("{error:#}")));
            findings.push(Finding {
                file: source.name.clone(),
                name: name.clone(),
                environment,
                failure,
            });
        }
    }
    Ok(findings)
}

pub fn run(options: Options, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    let mut findings = Vec::new();
    for table in &options.tables {
        findings.extend(run_table(table, &options.policy)?);
    }
    if let Some(path) = &options.junit {
        std::fs::write(path, junit(&findings).to_string()?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let failed = findings.iter().filter(|it| it.failure.is_some()).count();
    let passed = findings.len() - failed;
    if options.output.is_json() {
        Output::json(
            &json!({"ok": failed == 0, "passed": passed, "failed": failed, "cases": findings}),
            out,
        )?;
        return Ok(exit_code(failed == 0));
    }
    for Finding { file, name, environment, failure } in &findings {
        if let Some(failure) = failure {
            writeln!(
                out,
                "{BAD}failed{BAD:#}  {}, {} in {environment}\n        {}",
                text(file),
                text(name),
                text(failure)
            )?;
        }
    }
    let style = if failed == 0 { GOOD } else { BAD };
    writeln!(out, "{style}{passed} passed, {failed} failed{style:#}")?;
    Ok(exit_code(failed == 0))
}

fn junit(findings: &[Finding]) -> Report {
    let mut report = Report::new("callward");
    for table in findings.chunk_by(|a, b| a.file == b.file) {
        let mut suite = TestSuite::new(table.first().map_or("", |it| &it.file));
        for Finding { file, name, environment, failure } in table {
            let mut status = TestCaseStatus::success();
            if let Some(failure) = failure {
                status = TestCaseStatus::non_success(NonSuccessKind::Failure);
                status.set_message(failure);
            }
            let mut case = TestCase::new(format!("{name} in {environment}"), status);
            case.set_classname(file);
            suite.add_test_case(case);
        }
        report.add_test_suite(suite);
    }
    report
}
