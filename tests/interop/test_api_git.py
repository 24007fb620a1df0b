"""examples/apis/git.yaml, with real git at both ends."""

import subprocess
from contextlib import ExitStack

import pytest

from interop.agent import judged, run_agent
from interop.apis import example, pointed
from support.sidecar import running_sidecar

GIT = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid")
CLONED = {("start_fetch", "allow"), ("fetch", "allow")}


class Checkout:
    """A clone, through the sidecar, of a new repository. It has one commit to push."""

    def __init__(self, sidecar, origin, owner, folder):
        self.sidecar, self.folder = sidecar, folder / "clone"
        self.remote = origin.folder / owner / f"{folder.name}.git"
        run_agent(sidecar, *GIT, "init", "--initial-branch=main", self.remote)
        run_agent(sidecar, *GIT, "-C", self.remote, "commit", "--allow-empty", "--message=Start")
        run_agent(sidecar, *GIT, "-C", self.remote, "config", "http.receivepack", "true")
        run_agent(
            sidecar, *GIT, "clone", f"{origin.url('https')}/git/{owner}/{self.remote.name}", self.folder
        )
        run_agent(sidecar, *GIT, "-C", self.folder, "commit", "--allow-empty", "--message=Change")

    def push(self):
        """Whether the commit arrived."""
        command = [*GIT, "-C", self.folder, "push", "origin", "HEAD:refs/heads/change"]
        done = subprocess.run(command, env=self.sidecar.agent_environment(), check=False)
        arrived = "change" in run_agent(self.sidecar, *GIT, "-C", self.remote, "branch")
        assert arrived == (done.returncode == 0)
        return arrived


@pytest.fixture
def clone(origin, certificates, tmp_path):
    spec = pointed(example("git"), lambda _: origin.url("https") + "/git")
    options = ["--upstream-ca", certificates.ca]
    with ExitStack() as stack:

        def start(environment, owner):
            running = running_sidecar(tmp_path / "sidecar", spec, environment, options=options)
            return Checkout(stack.enter_context(running), origin, owner, tmp_path)

        yield start


def test_a_push_runs_in_staging(clone):
    checkout = clone("staging", "acme")
    assert checkout.push()
    assert set(judged(checkout.sidecar)) == {*CLONED, ("start_push", "allow"), ("push", "audit")}


def test_a_push_waits_for_a_person_in_production(clone):
    checkout = clone("production", "acme")
    assert not checkout.push()
    assert set(judged(checkout.sidecar)) == {*CLONED, ("start_push", "allow"), ("push", "escalate")}
    checkout.sidecar.approvals("approve", list(checkout.sidecar.decisions())[-1]["approval"]["name"])
    assert checkout.push()


def test_another_owners_repository_can_only_be_cloned(clone):
    checkout = clone("staging", "someone")
    assert not checkout.push()
    assert set(judged(checkout.sidecar)) == {*CLONED, ("start_push", "deny")}
