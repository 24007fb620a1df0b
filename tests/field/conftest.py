"""Each chosen framework works through its tickets once. The tests then read what came of them."""

import os
from collections import Counter
from collections.abc import Callable

import pytest

from cluster.conftest import NewNamespace, callward, cluster, enrolled, new_namespace  # noqa: F401
from cluster.harness.kubectl import Namespace

from . import table
from .frameworks import FRAMEWORKS, Framework
from .model_server import LiveModel
from .outcomes import Run
from .scenarios import scenarios_for
from .stage import Stage

RUNS = pytest.StashKey[dict[str, Run]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    names = [framework.name for framework in FRAMEWORKS]
    parser.addoption("--framework", action="append", choices=names, help="by default, all")
    parser.addoption("--model-url", help="a live model's OpenAI-compatible base URL")
    parser.addoption("--model", default="default", help="the live model's name")


def chosen(config: pytest.Config) -> list[Framework]:
    names = config.getoption("framework")
    return [framework for framework in FRAMEWORKS if not names or framework.name in names]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    frameworks = chosen(metafunc.config)
    if "scenario" in metafunc.fixturenames:
        pairs = [
            pytest.param(framework, scenario, id=f"{framework.name}-{scenario.name}")
            for framework in frameworks
            for scenario in scenarios_for(framework)
        ]
        metafunc.parametrize(("framework", "scenario"), pairs)
    elif "framework" in metafunc.fixturenames:
        metafunc.parametrize("framework", frameworks, ids=lambda framework: framework.name)


@pytest.fixture(scope="session")
def installed(pytestconfig: pytest.Config) -> list[Framework]:
    for framework in chosen(pytestconfig):
        framework.install()
    return chosen(pytestconfig)


@pytest.fixture(scope="session")
def runs(
    pytestconfig: pytest.Config,
    installed: list[Framework],
    enrolled: Callable[[str], Namespace],  # noqa: F811
    new_namespace: NewNamespace,  # noqa: F811
) -> dict[str, Run]:
    url, name = pytestconfig.getoption("model_url"), pytestconfig.getoption("model")
    live = LiveModel(url, name, os.environ.get("CALLWARD_MODEL_KEY", "")) if url else None
    stage = Stage(enrolled("development"), new_namespace("outside", {}))
    pytestconfig.stash[RUNS] = stage.run(installed, live)
    return pytestconfig.stash[RUNS]


def pytest_unconfigure(config: pytest.Config) -> None:
    """Runs after pytest's own summary, so that the totals come last."""
    if runs := config.stash.get(RUNS, None):
        reporter = config.pluginmanager.get_plugin("terminalreporter")
        assert reporter
        reports = [*reporter.stats.get("failed", []), *reporter.stats.get("error", [])]
        failed = Counter(report.nodeid.partition("[")[2].rstrip("]").partition("-")[0] for report in reports)
        print("\n".join(table.lines(list(runs.values()), failed)))
