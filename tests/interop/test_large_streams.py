"""Bodies far above the inspection limit stream through whole, without being held in memory."""

import hashlib
import json

import pytest

from interop.agent import judged, run_agent
from support.processes import memory_bytes

MEGABYTES = 100


def megabytes():
    return (bytes([index]) * 1_000_000 for index in range(MEGABYTES))


@pytest.fixture(scope="module")
def expected_digest():
    digest = hashlib.sha256()
    for megabyte in megabytes():
        digest.update(megabyte)
    return digest.hexdigest()


@pytest.fixture
def large_file(tmp_path):
    yield tmp_path / "large"
    (tmp_path / "large").unlink(missing_ok=True)


@pytest.fixture(params=[("http", "1.1"), ("https", "1.1"), ("https", "2")], ids="-".join)
def curl(request, sidecar, origin):
    scheme, version = request.param

    def call(path, *options):
        before = memory_bytes(sidecar.process.pid, "VmHWM")
        command = ("curl", "--silent", "--show-error", "--fail", f"--http{version}", *options)
        output = run_agent(sidecar, *command, origin.url(scheme) + path)
        assert memory_bytes(sidecar.process.pid, "VmHWM") - before < MEGABYTES * 1_000_000 / 2
        return output

    return call


@pytest.mark.parametrize(
    "framing", [(), ("--header", "Transfer-Encoding: chunked")], ids=["sized", "chunked"]
)
def test_upload(curl, sidecar, large_file, expected_digest, framing):
    with large_file.open("wb") as file:
        file.writelines(megabytes())
    seen = json.loads(curl("/describe", "--request", "POST", "--upload-file", large_file, *framing))
    assert seen["sha256"] == expected_digest
    assert judged(sidecar) == [("describe", "allow")]


def test_download(curl, sidecar, large_file, expected_digest):
    curl(f"/download/{MEGABYTES}", "--output", large_file)
    with large_file.open("rb") as file:
        assert hashlib.file_digest(file, "sha256").hexdigest() == expected_digest
    assert judged(sidecar) == [("download", "allow")]
