"""An upstream and the proxies in front of it, for one workload."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import peers
from bench.load import Load
from bench.workloads import TLS_HOST, TLS_PORT, Workload, policy_spec, policy_spec_at
from support.certificates import issue_certificates
from support.locations import CACHE
from support.processes import Command, free_port, is_listening, serving
from support.sidecar import Sidecar, running_sidecar


@dataclass(frozen=True)
class Proxy:
    name: str
    process: subprocess.Popen[bytes]
    port: int

    @property
    def pid(self) -> int:
        return self.process.pid


@dataclass(frozen=True)
class Rig:
    """The sidecar is the first of `proxies`."""

    load: Load
    sidecar: Sidecar
    proxies: list[Proxy]


def _spec(workload: Workload, upstream_port: int) -> Mapping[str, object]:
    if workload.transport == "passthrough":
        return {"passthrough": [{"host": TLS_HOST, "port": TLS_PORT}]}
    if workload.is_tls:
        return policy_spec_at(workload.is_mcp, f"https://{TLS_HOST}")
    return policy_spec(workload.is_mcp, upstream_port)


@contextmanager
def running_rig(programs: Path, workload: Workload, others: Sequence[str]) -> Iterator[Rig]:
    on_load_core, on_proxy_core = (
        ["taskset", "--cpu-list", str(core)] for core in sorted(os.sched_getaffinity(0))[:2]
    )
    with ExitStack() as stack:
        # Not in /tmp, which may be memory: the audit file belongs on a disk.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-", dir=CACHE)))

        def serve(name: str, port: int, command: Command) -> Proxy:
            process = stack.enter_context(
                serving(command, folder / f"{name}.log", partial(is_listening, port))
            )
            return Proxy(name, process, port)

        trust: Command = ["--upstream-ca", issue_certificates(folder).ca] if workload.is_tls else []
        target = TLS_PORT if workload.is_tls else free_port()
        serve("upstream", target, [*on_load_core, *peers.upstream_for(folder, target, workload)])
        sidecar = stack.enter_context(
            running_sidecar(
                folder / "callward",
                _spec(workload, target),
                "production",
                options=trust,
                profile=str(programs),
                launcher=on_proxy_core,
            )
        )
        proxies = [Proxy("callward", sidecar.process, sidecar.port)]
        for name in others:
            port = free_port()
            proxies.append(
                serve(name, port, [*on_proxy_core, *peers.PEERS[name](folder, port, target, workload)])
            )
        yield Rig(Load(workload, target, folder, on_load_core), sidecar, proxies)
