"""Trace context passes through, and the store exports decisions as OpenTelemetry spans."""

import uuid

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from support.processes import wait_until
from support.store_peers import http_server

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
SAMPLED = f"00-{TRACE}-{PARENT}-01"


def test_a_decision_is_a_child_of_the_span_that_made_the_call(store, pod):
    requests, spans = [], []

    def collect(request, body):
        requests.append((request.path, request.headers["Content-Type"]))
        if len(requests) == 1:
            return 503, b""
        (resource,) = ExportTraceServiceRequest.FromString(body).resource_spans
        spans.extend(resource.scope_spans[0].spans)
        return 200, b""

    store.start(f"--traces-url=http://127.0.0.1:{store.stack.enter_context(http_server(collect))}/v1/traces")
    pod.start()
    pod.call("GET", "/records/1", traceparent=SAMPLED)
    pod.call("DELETE", "/records/unsampled", traceparent=f"00-{TRACE}-{PARENT}-00")
    pod.call("DELETE", "/records/2", traceparent=SAMPLED)
    pod.call("DELETE", "/records/3", traceparent="not-a-parent")
    wait_until(lambda: len(spans) >= 3, "the spans")

    assert pod.arrivals == [("/records/1", SAMPLED)]
    assert set(requests) == {("/v1/traces", "application/x-protobuf")}
    allowed, denied, orphan = spans
    assert {(span.trace_id.hex(), span.parent_span_id.hex()) for span in (allowed, denied)} == {
        (TRACE, PARENT)
    }
    assert (allowed.name, allowed.status.code) == ("decide get", Status.STATUS_CODE_UNSET)
    assert (denied.name, denied.status.code) == ("decide delete", Status.STATUS_CODE_ERROR)
    facts = {one.key: one.value.string_value for one in denied.attributes}
    assert (facts["callward.decision"], facts["k8s.pod.name"]) == ("deny", "agent-1")
    last = store.records("--decision=deny")[-1]
    assert (orphan.trace_id, orphan.parent_span_id) == (uuid.UUID(last["id"]).bytes, b"")
    assert len({span.span_id for span in spans}) == 3
