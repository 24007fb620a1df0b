//! An escalated call, as the person who decides it sees it.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Stated, Terms};
use crate::audit::{Digest, mask};
use crate::compile::Compiled;
use crate::decide::CheckResult;
use crate::labels::{Decision, Environment};
use crate::normalize::{Arguments, Body, Json, Request};
use crate::{Decided, Engine, Judgement};

const LONGEST_ARGUMENTS: usize = 16 * 1024;
const LONGEST_PREVIEW: usize = 8 * 1024;
const LONGEST_LINE: usize = 2 * 1024;
const LONGEST_NAME: usize = 256;

/// The call that waits. Secrets are masked, and all of its text is the agent's own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Escalation {
    /// The server's name in the policy.
    pub server: String,
    /// The tool's name in the policy.
    pub tool: String,
    /// The HTTP method, host and path.
    pub request: String,
    /// The query, as JSON.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub query: String,
    /// The arguments as JSON, or a body that has no fields as text.
    pub arguments: String,
    /// The headers that the tool declares, as JSON.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub headers: String,
    /// The results of the tool's preconditions, as JSON: the state that the call would act on.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub preview: String,
    /// What the policy says the tool is for.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub description: String,
    /// The version of the tool's contract.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// The verified end user on whose behalf the agent calls.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub user: String,
    /// Something above was too long to show whole. The audit record has all of it.
    pub cut: bool,
    /// Why the call was escalated.
    pub explanation: String,
    /// The call's risk: the sum of its factors' points.
    pub score: u16,
    /// What makes up the score.
    pub factors: Vec<Factor>,
    /// The environment of the call.
    pub environment: Environment,
    /// The policy that escalated it.
    pub policy: String,
    /// That policy's version.
    pub policy_version: String,
    /// A digest of the exact call. The approval is for no other.
    pub digest: String,
    /// A digest of the tool's labels and contract, the end user and the terms. If they change, the approval no longer counts.
    pub contract: String,
    /// Who must approve, and for how long that lasts.
    pub terms: Terms,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Factor {
    /// Such as action or data_class.
    pub factor: String,
    /// Such as delete or customer_pii.
    pub label: String,
    /// What it adds to the score.
    pub points: u16,
}

impl Judgement {
    /// The escalated call, if the request is just that. A batch cannot wait for a person.
    pub fn escalated(&self) -> Option<&Decided> {
        let mut enforced = self.enforced();
        let only = enforced.next().filter(|_| enforced.next().is_none());
        only.filter(|decided| decided.verdict.decision == Decision::Escalate)
    }
}

impl Engine {
    /// What to ask about the request's escalated call, and how long to hold it for an answer.
    pub fn escalation(
        &self,
        request: &Request,
        judgement: &Judgement,
    ) -> Option<(Escalation, Duration)> {
        let decided = judgement.escalated()?;
        let Decided { call, verdict, .. } = decided;
        let (factors, policy) = (verdict.factors?, verdict.policy.as_ref()?);
        let (terms, hold) = Stated::merge(
            self.concerned(decided).map(|policy| &policy.approval).collect::<Vec<_>>().into_iter(),
        );
        let mut cut = false;
        let mut bounded = |text: String, limit: usize| {
            let (shown, rest) = spell_out(&text, limit);
            cut |= rest > 0;
            if rest > 0 { format!("{shown}… [cut: {rest} more bytes]") } else { shown }
        };
        let (head, destination) = (request.head, &request.origin.destination);
        let particulars = decided.particulars.as_deref();
        let bound = judgement.effects.as_ref().and_then(|effects| effects.query.as_deref());
        let query = bound.or(head.uri.query()).filter(|_| request.announced_by.is_none());
        let query = query.map_or(Some(String::new()), |query| match mask::query(query) {
            Some(fields) => masked(&fields),
            None => Some(mask::text(query).into_owned()),
        })?;
        let arguments = match (&call.arguments, request.body) {
            (Arguments::Opaque(_), Body::Whole(body)) => {
                mask::text(&String::from_utf8_lossy(body)).into_owned()
            }
            (arguments, _) => arguments.json().map_or(Some(String::new()), masked)?,
        };
        let shown = |json: Option<&Json>| json.map_or(Some(String::new()), masked);
        let (contract, user) =
            (call.described_contract(), particulars.and_then(|it| it.user.as_ref()));
        let contracts = call.descriptions.iter().filter_map(|it| Some(it.contract()?.digest));
        let escalation = Escalation {
            headers: bounded(shown(decided.headers.as_ref())?, LONGEST_LINE),
            preview: bounded(
                shown(particulars.and_then(|it| it.results.as_ref()))?,
                LONGEST_PREVIEW,
            ),
            description: bounded(
                contract.and_then(|it| it.description.clone()).unwrap_or_default(),
                LONGEST_LINE,
            ),
            version: contract.and_then(|it| it.version.clone()).unwrap_or_default(),
            user: bounded(user.map(|user| user.subject.clone()).unwrap_or_default(), LONGEST_NAME),
            server: call
                .server()
                .map_or_else(|| destination.host.to_string(), |server| server.name.clone()),
            tool: bounded(call.name().unwrap_or(head.method.as_str()).into(), LONGEST_NAME),
            request: bounded(
                format!("{} {destination}{}", head.method, call.masked_path(head.uri.path())),
                LONGEST_LINE,
            ),
            query: bounded(query, LONGEST_LINE),
            arguments: bounded(arguments, LONGEST_ARGUMENTS),
            explanation: bounded(verdict.explanation().to_string(), LONGEST_LINE),
            cut,
            score: factors.score(),
            factors: (factors.shares().iter())
                .map(|share| Factor {
                    factor: share.factor.into(),
                    label: share.label.into(),
                    points: share.points,
                })
                .collect(),
            environment: factors.environment,
            policy: policy.name.clone(),
            policy_version: policy.version.clone(),
            digest: decided.digest?.to_string(),
            contract: Digest::of_json(&(
                factors.shares().map(|share| share.label),
                factors.irreversible,
                request.origin.tls,
                &terms,
                contracts.collect::<Vec<_>>(),
                user,
            ))
            .short(),
            terms,
        };
        Some((escalation, hold))
    }

    /// Guardrails, and the ToolPolicies that list the call's tool or have a rule that caught it.
    fn concerned<'a>(&'a self, decided: &'a Decided) -> impl Iterator<Item = &'a Arc<Compiled>> {
        self.enforced.judges().filter(|policy| {
            let describes = decided.call.descriptions.iter().map(|description| &description.policy);
            let caught =
                decided.verdict.checks.iter().filter(|check| check.result == CheckResult::Applied);
            !policy.grants()
                || describes
                    .chain(caught.map(|check| &check.policy))
                    .any(|other| Arc::ptr_eq(other, policy))
        })
    }
}

/// About `limit` bytes of the text, and how many were left out. What a terminal would act on or a
/// reader could not see is written as JSON's escapes, so that it is safe in plain kubectl too.
fn spell_out(text: &str, limit: usize) -> (String, usize) {
    let mut shown = String::new();
    for (index, letter) in text.char_indices() {
        if shown.len() >= limit {
            return (shown, text.len() - index);
        }
        if matches!(letter, ' '..='~' | '\n')
            || !letter.is_ascii() && letter.escape_debug().len() == 1
        {
            shown.push(letter);
        } else {
            shown.extend(
                letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")),
            );
        }
    }
    (shown, 0)
}

fn masked(json: &Json) -> Option<String> {
    mask::json(json).map(|json| json.text().to_owned())
}
