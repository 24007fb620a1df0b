//! Every tool in every environment.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::ensure;
use callward_engine::labels::{Environment, Mode};
use serde_json::json;

use super::Options;
use crate::author::Output;
use crate::author::policies::Policies;
use crate::author::sketch::{Prospect, Sketch};
use crate::author::terms;
use crate::terminal::{BOLD, DIM, decision, text};

pub fn show(policies: &Policies, options: &Options, out: &mut impl Write) -> anyhow::Result<()> {
    let sketch = Sketch::new(policies)?;
    let environments = options.environment.as_ref().map_or(Environment::ALL, std::slice::from_ref);
    let mut tools = sketch.tools();
    if let Some(wanted) = &options.server {
        ensure!(policies.servers().any(|it| it.name == *wanted), "no server is called {wanted}");
        tools.retain(|(server, _)| server == wanted);
    }
    let prospects = |&(server, tool): &(&str, &str)| {
        environments
            .iter()
            .map(|it| (*it, of_all_forms(&sketch, server, tool, *it)))
            .collect::<BTreeMap<_, _>>()
    };
    if options.output.is_json() {
        let rows = tools
            .iter()
            .map(|it| json!({"server": it.0, "tool": it.1, "environments": prospects(it)}));
        return Output::json(&rows.collect::<Vec<_>>(), out);
    }
    let names: Vec<_> =
        tools.iter().map(|(server, tool)| text(&format!("{server}/{tool}")).to_string()).collect();
    let width = names.iter().map(|name| name.chars().count()).max().unwrap_or(0).max(4);
    let headings = environments.iter().map(|it| format!("  {:11}", it.as_str().to_uppercase()));
    writeln!(out, "{BOLD}{:width$}{}{BOLD:#}", "TOOL", headings.collect::<String>().trim_end())?;
    let mut has_conditions = false;
    for (tool, name) in tools.iter().zip(names) {
        let (mut line, mut conditions) = (format!("{name:width$}"), BTreeSet::new());
        for prospect in prospects(tool).values() {
            conditions.extend(
                prospect.conditions().filter_map(|it| Some(it.text.split_once(": ")?.0.to_owned())),
            );
            let mark = if prospect.conditions().next().is_some() { "*" } else { "" };
            let room = 11 - prospect.decision.as_str().len();
            line += &format!("  {}{mark:room$}", decision(prospect.decision));
        }
        if !conditions.is_empty() {
            has_conditions = true;
            line += &format!("  {DIM}{}{DIM:#}", text(&Vec::from_iter(conditions).join(", ")));
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    if has_conditions {
        writeln!(out, "\n* It also depends on the call. Try one with --tool and --args.")?;
    }
    for policy in policies.all().filter(|it| it.spec.mode == Some(Mode::Shadow)) {
        writeln!(
            out,
            "\n{} is in shadow mode, so it blocks nothing yet.",
            text(&policy.to_string())
        )?;
    }
    Ok(())
}

/// The decision that `--tool` would explain, with the tool's other methods or operations as terms.
fn of_all_forms(sketch: &Sketch, server: &str, tool: &str, environment: Environment) -> Prospect {
    let mut all = sketch.prospect(server, tool, None, environment);
    for form in sketch.forms(server, tool).into_iter().skip(1).flatten() {
        let other = sketch.prospect(server, tool, Some(form), environment);
        let own = (other.decision != all.decision).then(|| terms::of_form(form, other.decision));
        for term in own.into_iter().chain(other.terms) {
            if all.terms.iter().all(|it| it.text != term.text) {
                all.terms.push(term);
            }
        }
    }
    all
}
