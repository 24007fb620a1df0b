"""The dashboard, the alert rules and the PodMonitors, as the chart renders them. Needs no cluster."""

import json
import subprocess
from functools import cache

import yaml

from .kubectl import Manifest
from .product import CHART, SYSTEM

EVERYTHING = ("monitoring.podMonitor.enabled=true", "monitoring.rules.enabled=true")


@cache
def rendered(kind: str, *settings: str) -> list[Manifest]:
    command = ["helm", "template", "callward", str(CHART), f"--namespace={SYSTEM.name}"]
    text = subprocess.check_output([*command, *(f"--set={setting}" for setting in settings)])
    return [one for one in yaml.safe_load_all(text) if one and one["kind"] == kind]


def dashboard() -> Manifest:
    (found,) = (one for one in rendered("ConfigMap") if one["metadata"]["name"] == "callward-dashboard")
    parsed: Manifest = json.loads(found["data"]["callward.json"])
    return parsed


def panels() -> dict[str, Manifest]:
    return {panel["title"]: panel for panel in dashboard()["panels"] if panel["type"] != "row"}


def rule_file(*settings: str) -> Manifest:
    (rule,) = rendered("PrometheusRule", *EVERYTHING, *settings)
    spec: Manifest = rule["spec"]
    return spec


def alerts(*settings: str) -> dict[str, Manifest]:
    return {rule["alert"]: rule for group in rule_file(*settings)["groups"] for rule in group["rules"]}


def pod_monitors() -> list[Manifest]:
    return rendered("PodMonitor", *EVERYTHING)
