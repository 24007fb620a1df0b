"""git's smart HTTP protocol over HTTPS."""

import random

from interop.agent import judged, run_agent


def test_clone(sidecar, origin, tmp_path):
    source, content = origin.folder / "project.git", random.Random(0).randbytes(2_000_000)
    source.mkdir()
    (source / "data").write_bytes(content)
    git = ("git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    run_agent(sidecar, *git, "init")
    run_agent(sidecar, *git, "add", "data")
    run_agent(sidecar, *git, "commit", "--message", "Add data")
    # Wanting this many commits makes git compress its request.
    for index in range(30):
        run_agent(sidecar, *git, "commit", "--allow-empty", "--message", f"Release {index}")
        run_agent(sidecar, *git, "tag", f"v{index}")

    run_agent(sidecar, "git", "clone", origin.url("https") + "/git/project.git", tmp_path / "clone")

    assert (tmp_path / "clone/data").read_bytes() == content
    assert set(judged(sidecar)) == {("git_refs", "allow"), ("git_fetch", "allow")}
