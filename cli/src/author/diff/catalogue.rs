//! What changes, as far as the two policies alone can tell.

use std::collections::{BTreeSet, HashSet};

use callward_engine::labels::{Decision, Environment, Mode};
use callward_engine::policy::{Kind, Rule};
use serde_json::json;

use super::{Change, Direction};
use crate::author::draft::yaml;
use crate::author::shortened;
use crate::author::sketch::{Prospect, Sketch};
use crate::author::terms::{Effect, Term};

pub fn tools(old: &Sketch, new: &Sketch, environments: &[Environment]) -> Vec<Change> {
    let tools: BTreeSet<_> = old.tools().into_iter().chain(new.tools()).collect();
    let mut changes = Vec::new();
    for (server, tool) in tools {
        let mut own = Vec::<Change>::new();
        for &environment in environments {
            let [before, after] = [old, new].map(|it| it.prospect(server, tool, environment));
            let Some(change) = compare(format!("{server}/{tool}"), &before, &after) else {
                continue;
            };
            let is_same = |it: &&mut Change| {
                (it.old, it.new, &it.details) == (change.old, change.new, &change.details)
            };
            match own.iter_mut().find(is_same) {
                Some(same) => same.environments.push(environment),
                None => own.push(Change { environments: vec![environment], ..change }),
            }
        }
        changes.extend(own);
    }
    changes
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
    let details: Vec<_> = lines.into_iter().flatten().collect();
    let direction = if loosens { Direction::Loosened } else { Direction::Tightened };
    (!details.is_empty()).then(|| Change::new(direction, subject, details))
}

fn missing<'a>(terms: &'a [Term], from: &[Term]) -> Vec<&'a Term> {
    let others: HashSet<_> = from.iter().map(|it| &it.essence).collect();
    terms.iter().filter(|it| !others.contains(&it.essence)).collect()
}

/// What no one tool's decision shows, such as shadow mode and passthrough.
pub fn settings(old: &Sketch, new: &Sketch) -> Vec<Change> {
    let (old, new) = (settings_of(old), settings_of(new));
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

fn settings_of(sketch: &Sketch) -> Vec<(&'static str, Term)> {
    let (mut settings, in_use) = (Vec::new(), sketch.clauses_in_use());
    for policy in sketch.policies.all() {
        let (spec, is_guardrail) = (&policy.spec, policy.kind == Kind::ClusterToolPolicy);
        let mut add = |subject, value: serde_json::Value, effect| {
            if !value.is_null() {
                let essence = format!("{:?}{}", policy.kind, value);
                let text = format!("{} in {policy}", shortened(&yaml::flow(&value)));
                settings.push((subject, Term { text, essence, effect, needs: None }));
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
            add(
                "rules",
                json!(Rule { name: "…".into(), message: None, ..it.clone() }),
                Effect::Narrows,
            );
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
