"""What the release workflow publishes: the packaged chart, with the image that the Dockerfile builds."""

import shutil
import subprocess
import tomllib

import pytest

from .harness import node, policies, product
from .harness.product import SYSTEM
from .harness.servers import arrivals

SCRIPTS = node.ROOT / ".github/scripts"
VERSION = tomllib.loads((node.ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
CHART_FILE = "charts/callward/Chart.yaml"


def check_version(root, tag):
    command = [root / ".github/scripts/check-version", tag]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_only_the_tag_of_this_version_can_be_released():
    assert check_version(node.ROOT, f"v{VERSION}").returncode == 0
    for tag in (VERSION, f"v{VERSION}1", f"v{VERSION}-rc1", "v*", ""):
        assert check_version(node.ROOT, tag).returncode == 1


@pytest.mark.parametrize(
    ("file", "field"), [("Cargo.toml", "version"), (CHART_FILE, "version"), (CHART_FILE, "appVersion")]
)
def test_a_version_that_was_left_behind_stops_the_release(tmp_path, file, field):
    shutil.copytree(SCRIPTS, tmp_path / ".github/scripts")
    shutil.copytree(product.CHART, tmp_path / "charts/callward")
    shutil.copy(node.ROOT / "Cargo.toml", tmp_path)
    lines = (tmp_path / file).read_text().splitlines(keepends=True)
    stale = [line.replace(VERSION, "0.0.0") if line.startswith(field) else line for line in lines]
    (tmp_path / file).write_text("".join(stale))

    result = check_version(tmp_path, f"v{VERSION}")
    assert result.returncode == 1
    (complaint,) = result.stderr.splitlines()
    assert f"{field} in {file} is '0.0.0'" in complaint


@pytest.fixture
def packaged_release(callward, tmp_path, monkeypatch):
    """The release is upgraded to the package, away from the checkout and with no value set."""
    monkeypatch.chdir(tmp_path)
    command = [SCRIPTS / "package-chart", "localhost/callward:test", tmp_path]
    package = subprocess.check_output(command, text=True).strip()
    upgrade = ["helm", "upgrade", "callward", package, "--namespace", SYSTEM.name]
    try:
        node.run(*upgrade, "--reset-values", "--wait", "--timeout=4m")
        product.await_operator()
        yield
    finally:
        product.install()


def test_the_packaged_chart_protects_a_new_agent(packaged_release, enrolled, servers, marker):
    agent = policies.protect(enrolled("production"), policies.standard(servers))
    url = f"{servers.rest}/records/{marker}"
    assert [agent.curl(method, url).decision for method in ("GET", "DELETE")] == ["allow", "deny"]
    assert [arrival["method"] for arrival in arrivals(servers.tools, marker)] == ["GET"]
    agent.namespace.kubectl("delete", "pod", agent.name, "--wait=false")
