//! Judges recorded calls under both policies, and says which it cannot.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::rc::Rc;

use callward_engine::fault::Reason;
use callward_engine::labels::{Decision, Environment, Mode};
use callward_engine::limits::Limits;
use callward_engine::normalize::{Body, Json, Request};
use callward_engine::{Engine, Rehearsal};
use http::HeaderValue;
use http::header::CONTENT_TYPE;
use jiff::Timestamp;
use serde_json::Value;

use super::{Change, Direction, catalogue};
use crate::author::draft::guess;
use crate::author::locate::{Kinds, Spot};
use crate::author::policies::Engines;
use crate::author::records::{Record, each_decision};
use crate::author::sketch::{Prospect, Sketch};
use crate::author::terms::Needs;
use crate::author::values::set;

/// Bounds the memory of a replay whose paths are all different.
const MOST_KINDS: usize = 100_000;
const JSON: HeaderValue = HeaderValue::from_static("application/json");
const UNREADABLE: &str = "the call cannot be rebuilt from its record";

/// The old and the new decision, or why they cannot be known. Absent if they are surely the same.
type Finding = Option<Result<[Decision; 2], &'static str>>;

/// What holds for every call of one kind.
struct Plan {
    subject: Rc<str>,
    step: Step,
}

enum Step {
    Known(Finding),
    /// A condition has to be tried on each call.
    Rehearse(Box<[(Spot, Prospect); 2]>, Needs),
}

/// The changes, and the number of calls.
pub fn run(
    old: &Sketch,
    new: &Sketch,
    files: &[PathBuf],
    only: Option<Environment>,
) -> anyhow::Result<(Vec<Change>, usize)> {
    let (sides, now) = ([enforcing(old)?, enforcing(new)?], Timestamp::now());
    let (mut kinds, mut plans) = (Kinds::new(&[old, new]), HashMap::<String, Rc<Plan>>::new());
    let (mut tally, mut calls, mut last_enforced) = (BTreeMap::new(), 0, String::new());
    let changed = LazyCell::new(|| catalogue::tools(old, new, Environment::ALL));
    let has_changed = |server: &str| {
        changed
            .iter()
            .any(|it| it.subject.strip_prefix(server).is_some_and(|it| it.starts_with('/')))
    };
    for file in files {
        each_decision(file, |record| {
            // Beside an enforcing policy, a shadow one records each call a second time.
            match record.mode {
                Mode::Enforce => record.time.clone_into(&mut last_enforced),
                Mode::Shadow if *record.time == last_enforced => return,
                Mode::Shadow => {}
            }
            calls += 1;
            let environment = only.unwrap_or(record.environment);
            let key = kinds.key(record, environment);
            let plan = plans.get(key).cloned().unwrap_or_else(|| {
                if plans.len() == MOST_KINDS {
                    plans.clear();
                }
                plans
                    .entry(key.to_owned())
                    .or_insert(Rc::new(plan([old, new], record, environment, has_changed)))
                    .clone()
            });
            let finding = match &plan.step {
                Step::Known(finding) => *finding,
                Step::Rehearse(places, needs) => {
                    Some(rehearse(&sides, places, *needs, record, environment, now))
                }
            };
            if let Some(finding) = finding.filter(|it| !it.is_ok_and(|[old, new]| old == new)) {
                let key = (plan.subject.clone(), environment, finding);
                tally.entry(key).or_insert_with(|| (0, record.id.to_string())).0 += 1;
            }
        })?;
    }
    anyhow::ensure!(calls > 0, "the records hold no decision");
    let changes = tally.into_iter().map(|((subject, environment, finding), (calls, first))| {
        let direction = match finding {
            Ok([old, new]) if new < old => Direction::Loosened,
            Ok(_) => Direction::Tightened,
            Err(_) => Direction::NotJudged,
        };
        let [old, new] = finding.map_or([None; 2], |both| both.map(Some));
        let change = Change::new(
            direction,
            subject.to_string(),
            finding.err().map(Into::into).into_iter().collect(),
        );
        Change {
            environments: vec![environment],
            old,
            new,
            calls: Some(calls),
            first: Some(first),
            ..change
        }
    });
    Ok((changes.collect(), calls))
}

fn enforcing(sketch: &Sketch) -> anyhow::Result<Engines> {
    sketch.policies.edited(|_, spec| set(spec, "mode", "enforce"))?.engines()
}

/// `has_changed` tells whether the policies differ on any of a server's tools.
fn plan(
    sides: [&Sketch; 2],
    record: &Record,
    environment: Environment,
    has_changed: impl Fn(&str) -> bool,
) -> Plan {
    let is_near_a_change = || {
        record.destination().is_some_and(|destination| {
            let mut servers =
                sides.iter().flat_map(|it| it.engine(environment).servers_at(&destination));
            servers.any(|server| has_changed(&server.name))
        })
    };
    let places = sides.map(|sketch| {
        let spot = sketch.locate(record, environment);
        let prospect = match &spot {
            Spot::Tool { prospect, .. } => prospect.clone(),
            Spot::Passthrough => Prospect::plain(Decision::Allow, Reason::LowRisk),
            _ => Prospect::plain(Decision::Deny, Reason::UnknownTool),
        };
        (spot, prospect)
    });
    let [(old_spot, old), (new_spot, new)] = &places;
    let subject = match (new_spot, old_spot) {
        (Spot::Tool { server, tool, .. }, _) | (_, Spot::Tool { server, tool, .. }) => {
            format!("{server}/{tool}")
        }
        _ => {
            let path = record.path.as_deref().map(guess::template).unwrap_or_default();
            format!("{}{path}", record.destination.as_deref().unwrap_or("no destination"))
        }
    };
    let conditions = |prospect: &Prospect, least: Needs| {
        let terms = prospect.conditions().filter(|it| it.needs >= Some(least));
        terms.map(|it| it.essence.clone()).collect::<std::collections::BTreeSet<_>>()
    };
    let agree = |least| conditions(old, least) == conditions(new, least);
    let needs = old.conditions().chain(new.conditions()).filter_map(|it| it.needs);
    let step = match (old_spot, new_spot, needs.filter(|it| *it < Needs::Server).max()) {
        (Spot::Unknown(_), Spot::Unknown(_), _) if !is_near_a_change() => Step::Known(None),
        (Spot::Unknown(why), ..) | (_, Spot::Unknown(why), _) => Step::Known(Some(Err(why))),
        _ if old.decision == new.decision && agree(Needs::Path) => Step::Known(None),
        _ if old.decision == new.decision && !agree(Needs::Server) => {
            Step::Known(Some(Err("a tool's `when`, a precondition, a pin or a version changes")))
        }
        (.., None) => Step::Known(Some(Ok([old.decision, new.decision]))),
        (.., Some(Needs::Context)) => Step::Known(Some(Err(
            "a condition reads headers, the user, the agent, the session or the time",
        ))),
        (.., Some(needs)) => Step::Rehearse(places.into(), needs),
    };
    Plan { subject: subject.into(), step }
}

fn rehearse(
    sides: &[Engines; 2],
    places: &[(Spot, Prospect); 2],
    needs: Needs,
    record: &Record,
    environment: Environment,
    now: Timestamp,
) -> Result<[Decision; 2], &'static str> {
    let mut texts = record.arguments.iter().chain(&record.query).map(|it| it.get());
    let is_unread = record.body.is_some() || *record.reason == *Reason::UnknownDestination.as_str();
    match needs {
        Needs::Path => {}
        _ if record.decision == Decision::Allow => {
            return Err(
                "it depends on arguments, which the record of an allowed call does not keep",
            );
        }
        _ if is_unread => return Err("it depends on arguments, and the body was not read"),
        _ if record.abridged.iter().any(|field| matches!(&**field, "arguments" | "query")) => {
            return Err("it depends on arguments, and the record was abridged");
        }
        _ if texts.any(|it| it.contains(callward_engine::audit::mask::MASK)) => {
            return Err("it depends on arguments, and some are masked");
        }
        _ => {}
    }
    let mut decisions = [Decision::Deny; 2];
    for ((side, (spot, prospect)), decision) in sides.iter().zip(places).zip(&mut decisions) {
        *decision = match side.get(&environment).filter(|_| prospect.conditions().next().is_some())
        {
            Some(engine) => decide(engine, spot, record, now).ok_or(UNREADABLE)?,
            None => prospect.decision,
        };
    }
    Ok(decisions)
}

fn decide(engine: &Engine, spot: &Spot, record: &Record, now: Timestamp) -> Option<Decision> {
    let Spot::Tool { server, tool, form, route, .. } = spot else { return None };
    let (target, body) = (target(record), record.arguments.map(|it| it.get().as_bytes()));
    let judgement = if let Some(origin) = route {
        let request = http::Request::builder().method(record.method.as_deref()?).uri(target?);
        let (head, ()) = request.header(CONTENT_TYPE, JSON).body(()).ok()?.into_parts();
        engine
            .judge(&Request::dry(&head, origin, Body::Whole(body.unwrap_or_default())), now)
            .ok()?
    } else {
        let arguments =
            body.map(|it| Json::parse(it, Limits::default().json_depth)).transpose().ok()?;
        let (server, arguments, target) = (Some(&**server), arguments.as_ref(), target.as_deref());
        let form = form.as_deref();
        let rehearsal = Rehearsal { server, tool, form, arguments, target, ..Rehearsal::default() };
        engine.rehearse(&rehearsal, now).ok()?
    };
    Some(judgement.decided.first()?.verdict.decision)
}

/// The path and query, as they were sent.
fn target(record: &Record) -> Option<String> {
    let path = record.path.as_deref()?;
    let Some(query) = record.query else { return Some(path.to_owned()) };
    let mut target = form_urlencoded::Serializer::for_suffix(format!("{path}?"), path.len() + 1);
    for (name, values) in serde_json::from_str::<BTreeMap<String, Value>>(query.get()).ok()? {
        let values = values.as_array().map_or(std::slice::from_ref(&values), Vec::as_slice);
        target.extend_pairs(values.iter().filter_map(Value::as_str).map(|value| (&name, value)));
    }
    Some(target.finish())
}
