//! Turns an answer into a vote under the authenticated name, and lets nothing else about an approval change.

use callward_crds::ToolApproval;
use callward_engine::approval::{Answer, Entry, Voter};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::json;

use super::{Request, Verdict, guard};
use crate::world::World;

/// Between the two webhooks, which may be on different replicas.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(60);
const ONLY_ANSWER: &str = "an approval cannot be edited; set spec.answer to approve or reject it";

fn entry(object: &serde_json::Value) -> Result<Entry, String> {
    ToolApproval::deserialize(object)
        .and_then(|approval| approval.entry())
        .map_err(|error| format!("spec: {error}"))
}

fn voter(request: &Request) -> Voter {
    Voter::deserialize(&request.user_info).unwrap_or_default()
}

pub fn stamp(world: &World, request: &Request) -> Verdict {
    guard(world, request)?;
    let mut stamped = request.object.clone();
    let Some(answer) = stamped["spec"].as_object_mut().and_then(|spec| spec.remove("answer"))
    else {
        return Ok(None);
    };
    if stamped["spec"] != request.old_object["spec"] {
        return Err(ONLY_ANSWER.into());
    }
    let (mut entry, answer) = (
        entry(&request.old_object)?,
        Answer::deserialize(answer).map_err(|error| format!("spec.answer: {error}"))?,
    );
    entry.vote(&voter(request), answer, Timestamp::now())?;
    stamped["spec"]["votes"] = json!(entry.spec.votes);
    Ok(Some(json_patch::diff(&request.object, &stamped)))
}

/// The chart does not send the operator's own requests here.
pub fn check(world: &World, request: &Request) -> Verdict {
    guard(world, request)?;
    let (new, old) = (&request.object, &request.old_object);
    if old.is_null() || new["status"] != old["status"] {
        return Err("only Callward's operator makes approvals and writes their status".into());
    }
    if new["spec"] == old["spec"] {
        return Ok(None);
    }
    // Whoever wrote the last vote, it has to be the one that this user could cast right now.
    let (new, mut expected) = (entry(new)?, entry(old)?);
    let vote = new
        .spec
        .votes
        .last()
        .filter(|vote| Timestamp::now().duration_since(vote.time).abs() < CLOCK_SLACK);
    let vote =
        vote.filter(|_| new.spec.votes.len() > expected.spec.votes.len()).ok_or(ONLY_ANSWER)?;
    expected.vote(&voter(request), vote.answer.clone(), vote.time)?;
    if new == expected { Ok(None) } else { Err(ONLY_ANSWER.into()) }
}
