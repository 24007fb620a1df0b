//! What changes, as far as the two policies alone can tell.

use std::collections::{BTreeSet, HashSet};

use callward_engine::labels::{Decision, Environment, Mode};
use callward_engine::policy::{Kind, Policy, Rule};
use serde_json::json;

use super::{Change, Direction};
use crate::author::draft::yaml;
use crate::author::shortened;
use crate::author::sketch::{Prospect, Sketch};
use crate::author::terms::{Effect, Term};

/// The settings that bear on all of a policy's tools and rules.
const GOVERNING: [&str; 5] =
    ["mode", "approval", "interception", "podSelector", "namespaceSelector"];

pub fn tools(old: &Sketch, new: &Sketch, environments: &[Environment]) -> Vec<Change> {
    let tools: BTreeSet<_> = old.tools().into_iter().chain(new.tools()).collect();
    let mut changes = Vec::new();
    for (server, tool) in tools {
        let mut own = Vec::<Change>::new();
        for &environment in environments {
            for change in compare_forms([old, new], server, tool, environment) {
                match own.iter_mut().find(|it| is_same(it, &change)) {
                    Some(same) => same.environments.push(environment),
                    None => own.push(Change { environments: vec![environment], ..change }),
                }
            }
        }
        changes.extend(own);
    }
    changes
}

fn is_same(one: &Change, other: &Change) -> bool {
    (one.old, one.new, &one.details) == (other.old, other.new, &other.details)
}

/// A change names its methods or operations, unless it holds for all of the tool's.
fn compare_forms(
    sides: [&Sketch; 2],
    server: &str,
    tool: &str,
    environment: Environment,
) -> Vec<Change> {
    let forms = sides.map(|it| it.forms(server, tool));
    let forms = if forms.iter().all(|it| it.len() <= 1) {
        BTreeSet::from([None])
    } else {
        forms.into_iter().flatten().collect()
    };
    let mut found = Vec::<(Change, Vec<_>)>::new();
    for &form in &forms {
        let [old, new] = sides.map(|it| it.prospect(server, tool, form, environment));
        let Some(change) = compare(format!("{server}/{tool}"), &old, &new) else { continue };
        match found.iter_mut().find(|(it, _)| is_same(it, &change)) {
            Some((_, names)) => names.extend(form),
            None => found.push((change, Vec::from_iter(form))),
        }
    }
    let named = found.into_iter().map(|(mut change, names)| {
        if (1..forms.len()).contains(&names.len()) {
            change.details.insert(0, format!("for {}", names.join(", ")));
        }
        change
    });
    named.collect()
}

fn compare(subject: String, old: &Prospect, new: &Prospect) -> Option<Change> {
    let is_shut = |it: &Prospect| it.decision == Decision::Deny && it.terms.is_empty();
    let mut change = compare_terms(subject.clone(), &old.terms, &new.terms);
    if old.decision != new.decision && (is_shut(old) || is_shut(new)) {
        change = None;
    }
    if old.decision != new.decision {
        let change = change.get_or_insert(Change::new(Direction::Tightened, subject, Vec::new()));
        if new.decision < old.decision {
            change.direction = Direction::Loosened;
        }
    }
    let mut change = change?;
    if is_shut(new) {
        change.direction = Direction::Tightened;
    }
    if old.decision != new.decision {
        (change.old, change.new) = (Some(old.decision), Some(new.decision));
    }
    Some(change)
}

fn compare_terms(subject: String, old: &[Term], new: &[Term]) -> Option<Change> {
    let (removed, added) = (missing(old, new), missing(new, old));
    let loosens = removed.iter().any(|it| it.effect != Effect::Widens)
        || added.iter().any(|it| it.effect != Effect::Narrows);
    let lines = [("-", removed), ("+", added)]
        .map(|(sign, terms)| terms.into_iter().map(move |it| format!("{sign} {}", it.text)));
    let mut details: Vec<_> = lines.into_iter().flatten().collect();
    details.dedup();
    let direction = if loosens { Direction::Loosened } else { Direction::Tightened };
    (!details.is_empty()).then(|| Change::new(direction, subject, details))
}

fn missing<'a>(terms: &'a [Term], from: &[Term]) -> Vec<&'a Term> {
    let others: HashSet<_> = from.iter().map(|it| &it.essence).collect();
    terms.iter().filter(|it| !others.contains(&it.essence)).collect()
}

/// What no one tool's decision shows, such as shadow mode and passthrough.
pub fn settings(old: &Sketch, new: &Sketch) -> Vec<Change> {
    let [before, after]: [HashSet<_>; 2] =
        [old, new].map(|it| it.policies.all().flat_map(marks).collect());
    let lasting = &before & &after;
    let (old, new) = (settings_of(old, &lasting), settings_of(new, &lasting));
    let subjects: BTreeSet<_> = old.iter().chain(&new).map(|(subject, _)| *subject).collect();
    let changes = subjects.into_iter().filter_map(|subject| {
        let [old, new] = [&old, &new].map(|all| {
            all.iter()
                .filter(|it| it.0 == subject)
                .map(|(_, term)| term.clone())
                .collect::<Vec<_>>()
        });
        compare_terms(subject.to_owned(), &old, &new)
    });
    changes.collect()
}

/// What a policy is recognised by: its title, its tools and its rules. A setting is compared under
/// each mark that both sides have, so one policy's cannot hide another's, and a rename changes nothing.
fn marks(policy: &Policy) -> impl Iterator<Item = String> {
    let tools = policy.spec.servers.iter().flat_map(|server| {
        server.tools.iter().map(|tool| json!([server.name, tool.name]).to_string())
    });
    let rules = policy.spec.rules.iter().map(|it| nameless(it).to_string());
    [policy.to_string()].into_iter().chain(tools).chain(rules)
}

fn nameless(rule: &Rule) -> serde_json::Value {
    json!(Rule { name: "…".into(), message: None, ..rule.clone() })
}

fn settings_of(sketch: &Sketch, lasting: &HashSet<String>) -> Vec<(&'static str, Term)> {
    let (mut settings, in_use) = (Vec::new(), sketch.clauses_in_use());
    let enforcing = sketch.policies.all().filter(|it| it.spec.mode != Some(Mode::Shadow));
    let enforced: HashSet<_> = enforcing.flat_map(marks).collect();
    for policy in sketch.policies.all() {
        let (spec, is_guardrail) = (&policy.spec, policy.kind == Kind::ClusterToolPolicy);
        let mut add = |subject, value: serde_json::Value, effect| {
            if value.is_null() {
                return;
            }
            let text = format!("{} in {policy}", shortened(&yaml::flow(&value)));
            let marks =
                marks(policy).take(if GOVERNING.contains(&subject) { usize::MAX } else { 1 });
            // Shadow mode does not free what another policy enforces.
            let marks = marks
                .filter(|it| lasting.contains(it) && !(subject == "mode" && enforced.contains(it)));
            for mark in marks.chain([String::new()]) {
                let essence = format!("{:?}{value}{mark}", policy.kind);
                settings.push((subject, Term { text: text.clone(), essence, effect, needs: None }));
            }
        };
        add(
            "mode",
            json!(spec.mode.filter(|mode| *mode == Mode::Shadow).map(|it| format!("{it}"))),
            Effect::Widens,
        );
        spec.passthrough
            .iter()
            .flatten()
            .for_each(|it| add("passthrough", json!(it), Effect::Widens));
        spec.budgets.iter().for_each(|it| add("budgets", json!(it), Effect::Narrows));
        add("approval", json!(spec.approval), Effect::Either);
        add("interception", json!(spec.interception), Effect::Either);
        add("podSelector", json!(spec.pod_selector), Effect::Either);
        let is_shown = |name| !is_guardrail && in_use.contains(&(policy.to_string(), name));
        for it in spec.rules.iter().filter(|it| !is_shown(format!("rules/{}", it.name))) {
            add("rules", nameless(it), Effect::Narrows);
        }
        if is_guardrail {
            spec.exceptions.iter().for_each(|it| add("exceptions", json!(it), Effect::Widens));
            add("passthrough", json!(spec.passthrough.as_ref().map(|_| "capped")), Effect::Narrows);
            add("namespaceSelector", json!(spec.namespace_selector), Effect::Either);
            add("requireSidecar", json!(spec.require_sidecar.then_some(true)), Effect::Narrows);
            // A guardrail is mostly about tools that are listed elsewhere.
            add("posture", json!(spec.posture), Effect::Narrows);
            spec.servers.iter().for_each(|it| add("servers", json!(it), Effect::Narrows));
            add("rego", json!(spec.rego), Effect::Either);
        }
    }
    settings
}
