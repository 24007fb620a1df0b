"""The sidecar's memory and the time that it takes to start, beside Envoy's."""

import http.client
import shutil
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from statistics import median

from bench import peers
from bench.load import MCP_HEADERS
from bench.results import Results
from bench.rig import Proxy, Rig
from support.processes import bare_environment, is_listening, memory_bytes, wait_until
from support.sidecar import _is_ready

CONNECTIONS = 1000
STARTS = 9


def _megabytes(rig: Rig, proxy: Proxy) -> list[float]:
    """Idle, and with open connections that have each made a call."""
    load, sizes = rig.load, [memory_bytes(proxy.pid, "VmRSS")]
    headers = {"Host": f"127.0.0.1:{load.upstream_port}", **MCP_HEADERS}
    with ExitStack() as stack:
        for _ in range(CONNECTIONS):
            client = stack.enter_context(
                closing(http.client.HTTPConnection("127.0.0.1", proxy.port, timeout=10))
            )
            client.request("POST", load.workload.path, load.workload.body, headers)
            if (reply := client.getresponse().read().decode()) != peers.UPSTREAM_REPLY:
                raise RuntimeError(f"{proxy.name} answered {reply[:300]}")
        sizes.append(memory_bytes(proxy.pid, "VmRSS"))
        if proxy.name == "callward" and rig.sidecar.counter("callward_open_connections") < CONNECTIONS:
            raise RuntimeError("the sidecar did not keep all the connections open")
    return [size / 1e6 for size in sizes]


def memory(rig: Rig, results: Results) -> None:
    ours, envoy = (_megabytes(rig, proxy) for proxy in rig.proxies)
    targets = {"idle": 12, "1,000 open connections": 40}
    for (state, most), mine, theirs in zip(targets.items(), ours, envoy, strict=True):
        results.judge(f"Resident MB, {state}", mine, "envoy", theirs, f"at most {most}", mine <= most, 1)

    wait_until(lambda: not rig.sidecar.counter("callward_open_connections"), "the connections to close", 15)
    runs = [rig.load.run(proxy.port, CONNECTIONS, 2, peers.UPSTREAM_REPLY) for proxy in rig.proxies]
    results.faults += [f"wrong replies: {run}" for run in runs if run.wrong != run.refused or not run.calls]
    mine, theirs = (memory_bytes(proxy.pid, "VmHWM") / 1e6 for proxy in rig.proxies)
    results.judge("Resident MB at the peak, all 1,000 calling", mine, "envoy", theirs, "none", None, 1)
    mine, theirs = (100 * (run.refused + run.broken) / (run.calls + run.broken) for run in runs)
    results.judge("Calls turned away, all 1,000 calling, %", mine, "envoy", theirs, "none", None, 1)


def _milliseconds_to_start(proxy: Proxy, is_ready: Callable[[], bool]) -> float:
    began = time.perf_counter()
    quiet = subprocess.DEVNULL
    with subprocess.Popen(proxy.process.args, stdout=quiet, stderr=quiet, env=bare_environment()) as process:
        try:
            while not is_ready():
                if process.poll() is not None or time.perf_counter() > began + 10:
                    raise RuntimeError(f"{proxy.name} did not start")
                time.sleep(0.001)
            return (time.perf_counter() - began) * 1000
        finally:
            process.kill()


def start(rig: Rig, results: Results) -> None:
    """Each start is a first one: the sidecar also makes its certificate authority."""
    ours, envoy = rig.proxies
    for proxy in rig.proxies:
        proxy.process.kill()
        proxy.process.wait()
    times = []
    for _ in range(STARTS):
        shutil.rmtree(rig.sidecar.folder / "state")
        (rig.sidecar.folder / "state").mkdir()
        mine = _milliseconds_to_start(ours, partial(_is_ready, rig.sidecar.admin_port))
        times.append((mine, _milliseconds_to_start(envoy, partial(is_listening, envoy.port))))
    mine, theirs = map(median, zip(*times, strict=True))
    results.judge("Start to ready, ms", mine, "envoy", theirs, "at most 50", mine <= 50, 1)
