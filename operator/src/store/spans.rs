//! Exports each stored decision as an OpenTelemetry span, over OTLP/HTTP.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use callward_engine::audit::Kind;
use callward_engine::labels::{Decision, Environment, Mode};
use http::Request;
use http::header::CONTENT_TYPE;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, Status};
use parking_lot::Mutex;
use prost::Message;
use uuid::Uuid;

use super::Store;
use super::database::Row;
use crate::courier::Courier;

const MOST_WAITING: usize = 20_000;
const MOST_PER_REQUEST: usize = 1000;
const PAUSE: Duration = Duration::from_secs(1);
/// A collector may refuse a batch for good, which must not block the others.
const TRIES: usize = 30;

#[derive(Default)]
pub struct Queue(Mutex<VecDeque<Span>>);

impl Queue {
    /// Gives the number of spans for which there was no room.
    pub fn add(&self, rows: &[Row]) -> u64 {
        let (mut spans, mut waiting) = (rows.iter().filter_map(span), self.0.lock());
        let room = MOST_WAITING - waiting.len();
        waiting.extend(spans.by_ref().take(room));
        spans.count() as u64
    }

    fn take(&self) -> Vec<Span> {
        let mut waiting = self.0.lock();
        let count = waiting.len().min(MOST_PER_REQUEST);
        waiting.drain(..count).collect()
    }
}

pub async fn keep_exporting(store: Arc<Store>) -> anyhow::Result<()> {
    let Some(url) = &store.settings.traces_url else { return std::future::pending().await };
    let courier = Courier::new()?;
    loop {
        let spans = store.spans.take();
        if spans.is_empty() {
            tokio::time::sleep(PAUSE).await;
            continue;
        }
        let (count, body) = (spans.len(), bytes::Bytes::from(encode(spans)));
        for tries in 1..=TRIES {
            let request = Request::post(url).header(CONTENT_TYPE, "application/x-protobuf");
            let Err(error) = courier.post(request, body.clone()).await else { break };
            if tries == TRIES {
                tracing::warn!("the collector did not take {count} spans: {error:#}");
                store.metrics.lost_spans.inc_by(count as u64);
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}

fn encode(spans: Vec<Span>) -> Vec<u8> {
    let attributes = vec![attribute("service.name", Value::StringValue("callward".into()))];
    let spans = ResourceSpans {
        resource: Some(Resource { attributes, ..Default::default() }),
        scope_spans: vec![ScopeSpans { spans, ..Default::default() }],
        ..Default::default()
    };
    ExportTraceServiceRequest { resource_spans: vec![spans] }.encode_to_vec()
}

/// A decision without a parent is a trace of its own, with the decision's id.
fn span(Row { record, namespace, pod, workload, .. }: &Row) -> Option<Span> {
    let id = Uuid::parse_str(record.key()).ok().filter(|_| record.kind == Kind::Decision)?;
    let (trace_id, parent_span_id) = match record.claimed.trace.as_deref().and_then(Parent::parse) {
        Some(Parent { is_sampled: false, .. }) => return None,
        Some(Parent { trace, span, .. }) => (trace.to_be_bytes(), span.to_be_bytes().into()),
        None => (id.into_bytes(), Vec::new()),
    };
    let texts = [
        ("callward.id", Some(record.key())),
        ("callward.decision", record.decision.map(Decision::as_str)),
        ("callward.mode", record.mode.map(Mode::as_str)),
        ("callward.reason", record.reason.as_deref()),
        ("callward.policy", record.policy.as_deref()),
        ("callward.server", record.server.as_deref()),
        ("callward.workload", Some(workload)),
        ("gen_ai.tool.name", record.tool.as_deref()),
        ("deployment.environment.name", record.environment.map(Environment::as_str)),
        ("k8s.namespace.name", Some(namespace)),
        ("k8s.pod.name", Some(pod)),
    ];
    let text =
        |(key, text): (_, Option<&str>)| Some(attribute(key, Value::StringValue(text?.into())));
    let score = record.score.map(|score| attribute("callward.score", Value::IntValue(score)));
    let is_denied = (record.mode, record.decision) == (Some(Mode::Enforce), Some(Decision::Deny));
    let time = record.time.as_nanosecond().try_into().ok()?;
    Some(Span {
        trace_id: trace_id.into(),
        span_id: id.as_u64_pair().1.to_be_bytes().into(),
        parent_span_id,
        name: format!("decide {}", record.tool.as_deref().unwrap_or("unknown")),
        kind: SpanKind::Internal.into(),
        start_time_unix_nano: time,
        end_time_unix_nano: time,
        attributes: texts.into_iter().filter_map(text).chain(score).collect(),
        status: is_denied.then(|| Status {
            code: StatusCode::Error.into(),
            message: record.reason.clone().unwrap_or_default(),
        }),
        ..Default::default()
    })
}

fn attribute(key: &str, value: Value) -> KeyValue {
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..Default::default() }
}

/// A W3C `traceparent`.
struct Parent {
    trace: u128,
    span: u64,
    is_sampled: bool,
}

impl Parent {
    fn parse(header: &str) -> Option<Self> {
        let mut parts = header.split('-');
        let mut hex = |digits| {
            let is_hex = |part: &&str| part.bytes().all(|byte| byte.is_ascii_hexdigit());
            let part = parts.next().filter(|part| part.len() == digits).filter(is_hex)?;
            u128::from_str_radix(part, 16).ok()
        };
        let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)? as u64, hex(2)?);
        let is_valid = version != 0xff && trace != 0 && span != 0;
        is_valid.then_some(Self { trace, span, is_sampled: flags & 1 == 1 })
    }
}
