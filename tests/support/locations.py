"""Where the checkout, the installed tools and the built programs are."""

import os
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
REPOSITORY = TESTS.parent
CACHE = Path(os.environ.get("CALLWARD_TEST_CACHE", "/var/tmp/callward-tests"))
NODE = CACHE / "programs/bin/node"


def built_program(name: str, profile: str | None = None) -> Path:
    profile = profile or os.environ.get("CALLWARD_PROFILE", "debug")
    program = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / profile / name
    if not program.is_file():
        flag = " --release" if profile == "release" else ""
        raise FileNotFoundError(f"{program} is missing: run `cargo build --workspace{flag}`")
    return program
