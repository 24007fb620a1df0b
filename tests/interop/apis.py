"""Policies for real APIs, pointed at local servers, and an agent that calls them through the sidecar."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests
import yaml
from starlette.types import ASGIApp

from interop.api_peers.server import Api, answer_anything, running_api
from support.locations import REPOSITORY
from support.processes import Command
from support.sidecar import Sidecar, running_sidecar

# glibc does not resolve names under .localhost, so the sidecar gets an /etc/hosts of its own.
WITH_HOSTS = ("unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"')


def example(name: str) -> dict[str, Any]:
    policy = yaml.safe_load((REPOSITORY / f"examples/apis/{name}.yaml").read_text())
    return dict(policy["spec"])


def pointed(spec: Mapping[str, Any], local_url: Callable[[str], str]) -> dict[str, Any]:
    return {**spec, "servers": [{**server, "url": local_url(server["url"])} for server in spec["servers"]]}


def direct_session() -> requests.Session:
    session = requests.Session()
    session.trust_env = False
    return session


def record_of(sidecar: Sidecar, reply: requests.Response) -> dict[str, Any]:
    return next(it for it in sidecar.decisions() if it["id"] == reply.headers["callward-decision-id"])


def decide(sidecar: Sidecar, tool: str, arguments: object, **fields: object) -> requests.Response:
    with direct_session() as session:
        question = {"tool": tool, "arguments": arguments, **fields}
        return session.post(f"{sidecar.proxy_url}/v1/decide", json=question, timeout=120)


@dataclass(frozen=True)
class Outcome:
    """What came of a request, at the sidecar and at the server."""

    reply: requests.Response
    records: list[dict[str, Any]]
    forwarded: bool

    @property
    def judged(self) -> list[tuple[str | None, str]]:
        return [(record["tool"], record["decision"]) for record in self.records]

    @property
    def reasons(self) -> list[str]:
        return [record["reason"] for record in self.records]


@dataclass(frozen=True)
class Agent:
    api: Api
    sidecar: Sidecar
    session: requests.Session

    @contextmanager
    def new_records(self) -> Iterator[list[dict[str, Any]]]:
        """Filled when the block ends. A call's record is written before its reply."""
        records: list[dict[str, Any]] = []
        earlier = len(list(self.sidecar.decisions()))
        yield records
        records += list(self.sidecar.decisions())[earlier:]

    def call(self, method: str, real_url: str, **options: Any) -> Outcome:
        """Also checks that a request reaches the server if and only if it was not refused."""
        earlier = len(self.api.arrivals)
        with self.new_records() as records:
            reply = self.session.request(method, self.api.url(real_url), timeout=120, **options)
        forwarded = len(self.api.arrivals) > earlier
        may_pass = all(
            record["decision"] in ("allow", "audit") or record.get("approval", {}).get("state") == "approved"
            for record in records
        )
        assert forwarded == may_pass, json.dumps([reply.text, records], indent=1)
        return Outcome(reply, records, forwarded)


@contextmanager
def running_agent(
    folder: Path, spec: Mapping[str, Any], hosts: Sequence[str], app: ASGIApp = answer_anything
) -> Iterator[Agent]:
    """An agent in production under `spec`, with `app` standing in for each of `hosts`."""
    options: Command = ["--upstream-ca", folder / "ca.pem"]
    launcher: Command = [*WITH_HOSTS, folder / "hosts"]
    with (
        running_api(folder, hosts, app) as api,
        running_sidecar(
            folder / "sidecar", pointed(spec, api.url), "production", options=options, launcher=launcher
        ) as sidecar,
        direct_session() as session,
    ):
        session.proxies, session.verify = {"https": sidecar.proxy_url}, str(sidecar.ca_bundle)
        yield Agent(api, sidecar, session)
