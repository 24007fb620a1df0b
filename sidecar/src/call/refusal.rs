//! The one place where a verdict becomes a reply.

use callward_engine::fault::Reason;
use callward_engine::labels::Decision;
use callward_engine::normalize::mcp::{self, Message};
use callward_engine::{Decided, Judgement};
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::ReplyBody;
use crate::mcp::Session;

const DECISION: HeaderName = HeaderName::from_static("callward-decision");
const DECISION_ID: HeaderName = HeaderName::from_static("callward-decision-id");
const META_KEY: &str = "callward.dev/decision";
const PROBLEM: &str = "application/problem+json";
pub(super) const JSON: &str = "application/json";
/// Outside the range that JSON-RPC and MCP reserve.
const REFUSED: i32 = 40300;
/// MCP's own code for a routing header that disagrees with the body.
const HEADER_MISMATCH: i32 = -32020;
const METHOD_NOT_FOUND: i32 = -32601;

#[derive(Serialize)]
struct Fields<'a> {
    decision: Decision,
    reason: Reason,
    detail: std::borrow::Cow<'a, str>,
    id: Uuid,
    #[serde(skip_serializing_if = "Option::is_none")]
    approval: Option<&'a str>,
}

impl<'a> From<&'a Decided> for Fields<'a> {
    fn from(decided: &'a Decided) -> Self {
        let Decided { id, verdict, approval, .. } = decided;
        Self {
            decision: verdict.decision,
            reason: verdict.reason(),
            detail: decided.detail(),
            id: *id,
            approval: approval.as_ref().map(|approval| approval.name.as_str()),
        }
    }
}

impl Fields<'_> {
    fn sentence(&self) -> String {
        let Self { detail, decision, reason, id, .. } = self;
        format!("{detail} (decision: {decision}, reason: {reason}, id: {id})")
    }
}

pub(super) fn reply(
    judgement: &Judgement,
    request: &HeaderMap,
    session: Option<&Session>,
) -> Response<ReplyBody> {
    // In a batch, the call that caused the refusal speaks for all.
    let weight = |decided: &&Decided| {
        (decided.verdict.reason() != Reason::BatchRefused, decided.verdict.decision)
    };
    let Some(cause) = judgement.enforced().max_by_key(weight) else {
        return bad_gateway("nothing was decided");
    };
    let is_stateless = mcp::is_stateless(request);
    let prescribed = prescribed_error(cause.verdict.reason(), is_stateless);
    let mut response = match (json_rpc(judgement, is_stateless), prescribed) {
        (Some(answer), Some((status, _))) => respond(status, JSON, answer),
        (Some(answer), None) => deliver(answer, session),
        (None, _) => refuse_plainly(
            cause.into(),
            judgement.server.as_ref().is_some_and(|it| it.is_kubernetes()),
        ),
    };
    let may_retry = cause.verdict.decision == Decision::Escalate
        || matches!(
            cause.verdict.reason(),
            Reason::Overloaded | Reason::ApprovalUnavailable | Reason::TooManyApprovals
        );
    let usual = if cause.verdict.reason() == Reason::Overloaded { 1 } else { 30 };
    if let Some(seconds) = cause.verdict.retry_after().or(may_retry.then_some(usual)) {
        response.headers_mut().insert(RETRY_AFTER, seconds.into());
    }
    stamp(&mut response, Some((cause.verdict.decision, cause.id)));
    response
}

/// On HTTP+SSE an answer travels on the session's stream.
pub(super) fn deliver(answer: String, session: Option<&Session>) -> Response<ReplyBody> {
    if session.is_some_and(|session| session.send(&answer)) {
        return respond(StatusCode::ACCEPTED, JSON, String::new());
    }
    respond(StatusCode::OK, JSON, answer)
}

/// The status and code that MCP itself lays down for a refusal.
fn prescribed_error(reason: Reason, is_stateless: bool) -> Option<(StatusCode, i32)> {
    match reason {
        Reason::HeaderMismatch => Some((StatusCode::BAD_REQUEST, HEADER_MISMATCH)),
        Reason::UnknownMethod if is_stateless => Some((StatusCode::NOT_FOUND, METHOD_NOT_FOUND)),
        _ => None,
    }
}

/// Absent unless some message has an id to answer to.
fn json_rpc(judgement: &Judgement, is_stateless: bool) -> Option<String> {
    let messages = judgement.messages.as_ref()?;
    let answers = messages
        .all
        .iter()
        .zip(judgement.enforced())
        .filter_map(|(message, decided)| answer(message, decided.into(), is_stateless));
    let answers = answers.collect::<Vec<_>>().join(",");
    (!answers.is_empty()).then(|| if messages.is_batch { format!("[{answers}]") } else { answers })
}

/// A tool's refusal is a result and not an error, because clients show results to the model.
fn answer(message: &Message, fields: Fields, is_stateless: bool) -> Option<String> {
    let id = message.id.as_ref()?.text();
    let text = fields.sentence();
    let prescribed = prescribed_error(fields.reason, is_stateless);
    if message.is_tool_call() && prescribed.is_none() {
        return Some(tool_error(id, &text, fields));
    }
    let code = prescribed.map_or(REFUSED, |(_, code)| code);
    let error = json!({"code": code, "message": text, "data": {META_KEY: fields}});
    Some(format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#))
}

pub(super) fn tool_error(id: &str, text: &str, fields: impl Serialize) -> String {
    let content = [json!({"type": "text", "text": text})];
    let result = json!({"resultType": "complete", "isError": true, "content": content, "_meta": {META_KEY: fields}});
    format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#)
}

fn refuse_plainly(fields: Fields, is_kubernetes: bool) -> Response<ReplyBody> {
    let status = match fields.reason {
        Reason::MalformedRequest | Reason::HeaderMismatch => StatusCode::BAD_REQUEST,
        Reason::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Reason::TooSlow => StatusCode::REQUEST_TIMEOUT,
        Reason::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
        Reason::TooManyApprovals
        | Reason::BudgetSpent
        | Reason::LoopDetected
        | Reason::TooManyDenials => StatusCode::TOO_MANY_REQUESTS,
        _ => StatusCode::FORBIDDEN,
    };
    // Kubernetes clients show the words of no other kind of refusal.
    if is_kubernetes {
        let reason = status.canonical_reason().map(|it| it.replace(' ', ""));
        let refusal = json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": status.as_u16(), "reason": reason, "message": fields.sentence()});
        return respond(status, JSON, refusal.to_string());
    }
    problem(status, fields)
}

pub(super) fn problem(status: StatusCode, fields: impl Serialize) -> Response<ReplyBody> {
    #[derive(Serialize)]
    struct Problem<T> {
        title: Option<&'static str>,
        status: u16,
        #[serde(flatten)]
        fields: T,
    }
    let problem = Problem { title: status.canonical_reason(), status: status.as_u16(), fields };
    respond(status, PROBLEM, serde_json::to_string(&problem).unwrap_or_default())
}

pub(super) fn bad_gateway(cause: &str) -> Response<ReplyBody> {
    problem(
        StatusCode::BAD_GATEWAY,
        json!({"detail": format!("The call was let through, but {cause}.")}),
    )
}

pub(super) fn respond(
    status: StatusCode,
    media_type: &'static str,
    body: String,
) -> Response<ReplyBody> {
    let mut response = Response::new(ReplyBody::whole(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

pub(super) fn stamp(response: &mut Response<ReplyBody>, decided: Option<(Decision, Uuid)>) {
    let Some((decision, id)) = decided else { return };
    response.headers_mut().insert(DECISION, HeaderValue::from_static(decision.as_str()));
    if let Ok(id) = HeaderValue::from_str(id.hyphenated().encode_lower(&mut Uuid::encode_buffer()))
    {
        response.headers_mut().insert(DECISION_ID, id);
    }
}
