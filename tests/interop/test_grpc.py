"""Real gRPC, with and without TLS. A method is a POST route, and messages are raw bytes."""

import queue
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from interop.agent import judged
from support.sidecar import running_sidecar

TIMEOUT = 30
TOOLS = [
    {"name": "echo", "method": "POST", "path": "/test.Shop/Echo"},
    {"name": "count", "method": "POST", "path": "/test.Shop/Count"},
    {"name": "chat", "method": "POST", "path": "/test.Shop/Chat"},
    {"name": "fail", "method": "POST", "path": "/test.Shop/Fail"},
    {"name": "grant", "method": "POST", "path": "/test.Shop/Grant", "action": "grant"},
]


def shop_service(grants):
    def echo(request, context):
        context.set_trailing_metadata([("rows", "42"), ("proof-bin", b"\x00\xff")])
        return request

    def fail(request, context):
        context.abort(grpc.StatusCode.NOT_FOUND, "no such order")

    def grant(request, context):
        grants.append(request)
        return b""

    methods = {
        "Echo": grpc.unary_unary_rpc_method_handler(echo),
        "Count": grpc.unary_stream_rpc_method_handler(lambda *_: (b"%d" % n for n in range(100))),
        "Chat": grpc.stream_stream_rpc_method_handler(lambda lines, _: (line.upper() for line in lines)),
        "Fail": grpc.unary_unary_rpc_method_handler(fail),
        "Grant": grpc.unary_unary_rpc_method_handler(grant),
    }
    return grpc.method_handlers_generic_handler("test.Shop", methods)


@pytest.fixture
def grants():
    return []


@pytest.fixture(params=["http", "https"])
def url(request, certificates, grants):
    server = grpc.server(ThreadPoolExecutor(2), [shop_service(grants)])
    if request.param == "https":
        identity = (certificates.key.read_bytes(), certificates.chain.read_bytes())
        port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([identity]))
    else:
        port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield f"{request.param}://localhost:{port}"
    server.stop(None).wait()


@pytest.fixture
def sidecar(tmp_path, url, certificates):
    server = {"name": "shop", "protocol": "http", "url": url, "dataClass": "public", "tools": TOOLS}
    options = ["--upstream-ca", certificates.ca]
    with running_sidecar(tmp_path, {"servers": [server]}, "staging", options=options) as running:
        yield running


@pytest.fixture
def channel(sidecar, url):
    scheme, target = url.split("://")
    options = [("grpc.http_proxy", sidecar.proxy_url)]
    if scheme == "https":
        roots = grpc.ssl_channel_credentials(sidecar.ca_bundle.read_bytes())
        opened = grpc.secure_channel(target, roots, options)
    else:
        opened = grpc.insecure_channel(target, options)
    with opened:
        yield opened


def test_unary_call_keeps_its_trailers(channel, sidecar):
    reply, call = channel.unary_unary("/test.Shop/Echo").with_call(b"ping", TIMEOUT)
    assert reply == b"ping"
    assert dict(call.trailing_metadata()) == {"rows": "42", "proof-bin": b"\x00\xff"}
    assert judged(sidecar) == [("echo", "allow")]


def test_server_stream(channel, sidecar):
    assert list(channel.unary_stream("/test.Shop/Count")(b"", TIMEOUT)) == [b"%d" % n for n in range(100)]
    assert judged(sidecar) == [("count", "allow")]


def test_two_way_stream_answers_before_the_request_ends(channel, sidecar):
    lines = queue.SimpleQueue()
    replies = channel.stream_stream("/test.Shop/Chat")(iter(lines.get, None), TIMEOUT)
    try:
        for line in (b"one", b"two", b"three"):
            lines.put(line)
            assert next(replies) == line.upper()
    finally:
        lines.put(None)
    assert list(replies) == []
    assert judged(sidecar) == [("chat", "allow")]


def test_error_that_is_trailers_only_keeps_its_status(channel, sidecar):
    with pytest.raises(grpc.RpcError) as error:
        channel.unary_unary("/test.Shop/Fail")(b"", TIMEOUT)
    assert (error.value.code(), error.value.details()) == (grpc.StatusCode.NOT_FOUND, "no such order")
    assert judged(sidecar) == [("fail", "allow")]


def test_denied_method_is_permission_denied(channel, sidecar, grants):
    with pytest.raises(grpc.RpcError) as error:
        channel.unary_unary("/test.Shop/Grant")(b"admin", TIMEOUT)
    assert error.value.code() == grpc.StatusCode.PERMISSION_DENIED
    assert grants == []
    assert judged(sidecar) == [("grant", "deny")]
