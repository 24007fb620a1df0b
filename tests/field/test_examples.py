"""What needs no cluster: the examples' types, the spread of the scenarios, and the manual's table."""

import subprocess

import pytest

from support.locations import CACHE, REPOSITORY, TESTS

from .frameworks import EXAMPLES, FRAMEWORKS
from .scenarios import ADVERSARIAL, DECISIONS, REFERENCE, group_sizes


@pytest.mark.usefixtures("installed")
def test_the_agent_is_well_typed_in_its_own_environment(framework):
    options = ["--strict", "--config-file", TESTS / "pyproject.toml", "--python-executable", framework.python]
    cache = ["--cache-dir", CACHE / "field/mypy" / framework.name]
    result = subprocess.run(
        ["mypy", *options, *cache, framework.agent], cwd=EXAMPLES, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_manual_has_the_pinned_version(framework):
    row = f"_agent.py) | `{framework.package}` {framework.version} | `{framework.agent_class}` |"
    assert framework.name + row in (REPOSITORY / "docs/frameworks.md").read_text()


def test_the_matrix_covers_every_scenario_and_class():
    sizes = group_sizes()
    assert [sizes["reference"], sizes["decision"], sizes["adversarial"]] == [
        len(REFERENCE),
        len(DECISIONS),
        len(ADVERSARIAL),
    ]
    _, row = REFERENCE[0]
    assert {framework.agent_class for framework in FRAMEWORKS} == set(list(row)[-5:])
