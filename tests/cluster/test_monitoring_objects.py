"""The chart's monitoring objects fit the types that Grafana and the Prometheus Operator publish."""

import json
import subprocess
from itertools import combinations

import pytest

from support.locations import TESTS

from .harness import monitoring

# Grafana publishes its schema as TypeScript types. The compiler refuses a literal with an unknown field.
PRELUDE = """
import type { Dashboard, GraphFieldConfig } from "@grafana/schema";
import type * as bargauge from "PANELS/bargauge/panelcfg/x/BarGaugePanelCfg_types.gen";
import type * as stat from "PANELS/stat/panelcfg/x/StatPanelCfg_types.gen";
import type * as timeseries from "PANELS/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen";
import type * as operator from "@kubernetes-models/prometheus-operator/monitoring.coreos.com/v1";

// As stored: an enum's member is written as its value.
type Stored<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Stored<T[K]> } : T;
""".replace("PANELS", "@grafana/schema/dist/esm/raw/composable")


@pytest.fixture
def complaints(tmp_path):
    """Takes pairs of a type's name and a value, and gives what the compiler says."""
    (tmp_path / "node_modules").symlink_to(TESTS / "node_modules")

    def check(*typed):
        lines = (f"({json.dumps(value, indent=1)}) satisfies Stored<{name}>;" for name, value in typed)
        (tmp_path / "objects.ts").write_text(PRELUDE + "\n".join(lines))
        options = ["--noEmit", "--strict", "--skipLibCheck", "--module", "preserve", "objects.ts"]
        command = [TESTS / "node_modules/.bin/tsc", *options]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert bool(result.stdout) == bool(result.returncode), result.stderr
        return result.stdout

    return check


def test_the_dashboard_fits_grafanas_schema(complaints):
    panels = monitoring.panels().values()
    # Grafana fills in the options that are left out.
    options = [(f"Partial<{panel['type']}.Options>", panel["options"]) for panel in panels]
    graphs = [("GraphFieldConfig", panel["fieldConfig"]["defaults"].get("custom", {})) for panel in panels]
    assert complaints(("Dashboard", monitoring.dashboard()), *options, *graphs) == ""


def test_the_operators_resources_fit_its_schema(complaints):
    (rule,) = monitoring.rendered("PrometheusRule", *monitoring.EVERYTHING)
    monitors = [("operator.IPodMonitor", monitor) for monitor in monitoring.pod_monitors()]
    assert complaints(("operator.IPrometheusRule", rule), *monitors) == ""


def test_the_check_finds_a_wrong_field_or_value(complaints):
    dashboard, monitor = monitoring.dashboard(), monitoring.pod_monitors()[0]
    dashboard["panels"][1]["gridPos"]["width"] = 4
    found = complaints(
        ("Dashboard", dashboard),
        ("Partial<stat.Options>", {"colorMode": "plaid"}),
        ("operator.IPodMonitor", monitor | {"spec": {"selector": {}, "endpoints": []}}),
    )
    assert [word for word in ("width", "plaid", "endpoints") if word not in found] == []


def test_panels_are_distinct_and_do_not_overlap():
    panels = monitoring.dashboard()["panels"]
    assert len({panel["id"] for panel in panels}) == len({panel["title"] for panel in panels}) == len(panels)

    def cells(x, y, w, h):
        assert x + w <= 24
        return {(column, row) for column in range(x, x + w) for row in range(y, y + h)}

    assert not any(one & other for one, other in combinations([cells(**it["gridPos"]) for it in panels], 2))


@pytest.mark.parametrize(
    ("value", "kind", "by_default"),
    [
        ("dashboard", "ConfigMap", True),
        ("podMonitor", "PodMonitor", False),
        ("rules", "PrometheusRule", False),
    ],
)
def test_each_can_be_switched_and_labelled(value, kind, by_default):
    def teams(*settings):
        objects = monitoring.rendered(kind, f"monitoring.{value}.labels.team=sre", *settings)
        return [one["metadata"]["labels"].get("team") for one in objects]

    assert ("sre" in teams()) == by_default
    on, off = (teams(f"monitoring.{value}.enabled={switch}") for switch in ("true", "false"))
    assert "sre" not in off
    assert on.count("sre") == len(on) - len(off) > 0
