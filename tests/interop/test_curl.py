"""curl, over each HTTP version and each way of framing a body."""

import gzip
import hashlib
import json
import random

import pytest

from interop.agent import judged, run_agent

BODY = random.Random(0).randbytes(200_000)
BINARY = "Content-Type: application/octet-stream"


@pytest.fixture(params=[("http", "1.1"), ("https", "1.1"), ("https", "2")], ids="-".join)
def curl(request, sidecar, origin):
    """Calls a path of the origin and returns the reply's body, having checked status and version."""
    scheme, version = request.param

    def call(path, *options):
        output = run_agent(
            sidecar,
            *("curl", "--silent", "--show-error", f"--http{version}"),
            *("--write-out", r"\n%{http_code} %{http_version}", *options, origin.url(scheme) + path),
        )
        body, _, summary = output.rpartition("\n")
        assert summary == f"200 {version}", body
        return body

    return call


@pytest.fixture
def body_file(tmp_path):
    (tmp_path / "body").write_bytes(BODY)
    return tmp_path / "body"


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def test_path_and_query_arrive_as_sent(curl, sidecar):
    seen = json.loads(curl("/items/a%20b?tag=x&tag=y%26z"))
    assert seen == {"id": "a b", "query": "tag=x&tag=y%26z"}
    assert judged(sidecar) == [("get_item", "allow")]


def test_headers_arrive_without_those_meant_for_the_proxy(curl, sidecar):
    seen = json.loads(curl("/describe", "--json", "{}", "--header", "Authorization: Bearer token"))
    assert seen["headers"]["authorization"] == "Bearer token"
    assert "proxy-connection" not in seen["headers"]
    assert judged(sidecar) == [("describe", "allow")]


def test_chunked_upload(curl, sidecar, body_file):
    chunked = ("--header", "Transfer-Encoding: chunked", "--header", BINARY)
    seen = json.loads(curl("/describe", *chunked, "--data-binary", f"@{body_file}"))
    assert seen["sha256"] == sha256(BODY)
    assert judged(sidecar) == [("describe", "allow")]


def test_compressed_upload_arrives_as_sent(curl, sidecar, body_file):
    body_file.write_bytes(gzip.compress(b'{"title": "squeezed"}'))
    seen = json.loads(curl("/describe", "--header", "Content-Encoding: gzip", "--json", f"@{body_file}"))
    assert seen["sha256"] == sha256(body_file.read_bytes())
    assert seen["headers"]["content-encoding"] == "gzip"
    assert judged(sidecar) == [("describe", "allow")]


def test_compressed_reply(curl, sidecar):
    assert curl("/compressed", "--compressed") == "squeezed " * 1000
    assert judged(sidecar) == [("compressed", "allow")]


def test_expect_continue_is_answered(sidecar, base_url, body_file):
    output = run_agent(
        sidecar,
        *("curl", "--silent", "--show-error", "--http1.1", "--include", "--expect100-timeout", "30"),
        *("--header", "Expect: 100-continue", "--header", BINARY, "--data-binary", f"@{body_file}"),
        f"{base_url}/describe",
    )
    assert "HTTP/1.1 100" in output
    assert json.loads(output.splitlines()[-1])["sha256"] == sha256(BODY)
    assert judged(sidecar) == [("describe", "allow")]


def test_plain_request_is_routed_by_its_host_header(sidecar, origin):
    to_sidecar = ("--noproxy", "*", "--connect-to", f"::127.0.0.1:{sidecar.port}")
    output = run_agent(sidecar, "curl", "--silent", "--fail", *to_sidecar, origin.url("http") + "/items/7")
    assert json.loads(output)["id"] == "7"
    assert judged(sidecar) == [("get_item", "allow")]
