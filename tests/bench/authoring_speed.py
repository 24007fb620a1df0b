"""Times the authoring commands as whole processes, from start to exit. Fails if a goal is missed."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from bench.table import markdown_table
from support.locations import REPOSITORY, built_program

CHECK_MS, COMPILE_MS, RECORDS_A_SECOND = 20, 200, 200_000
TOOLS = 5000
EXAMPLE = REPOSITORY / "examples/support-agent.yaml"
BIG_REFUND = ("--tool", "refund", "--args", '{"amount": 900}')


def timed(runs: int, *command: str | Path) -> tuple[float, str]:
    """The median in milliseconds, after one run to warm the page cache, and what was printed."""
    printed = subprocess.check_output(command, text=True)
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        times.append((time.perf_counter() - start) * 1000)
    return median(times), printed


def large_policy() -> str:
    """Half MCP tools and half routes, with a conditional rule for every fiftieth."""
    lines = ["apiVersion: callward.dev/v1alpha1", "kind: ToolPolicy", "metadata: {name: large}", "spec:"]
    lines += ["  podSelector: {}", "  servers:"]
    for protocol, fields in (("mcp", "action: write"), ("http", 'method: POST, path: "/things#/{id}"')):
        lines += [f"    - name: {protocol}", f"      protocol: {protocol}", f"      url: http://{protocol}"]
        lines += ["      dataClass: internal", "      tools:"]
        tool = f"        - {{name: {protocol}_#, {fields}}}"
        lines += [tool.replace("#", str(number)) for number in range(TOOLS // 2)]
    rule = "    - {name: r#, match: {tools: [http_#]}, when: args.amount > #, decision: deny}"
    lines += ["  rules:", *(rule.replace("#", str(number)) for number in range(0, TOOLS // 2, 25))]
    return "\n".join(lines)


def write_records(callward: Path, path: Path, count: int, tools: list[str]) -> None:
    """The engine's own records, each with an id, a path and arguments of its own."""
    calls = {
        "query_audit_log": [],
        "deploy_service": ["--args", '{"service": "checkout-NUMBER", "replicas": 3}'],
        "get_customer": ["--path", "/api/customers/NUMBER"],
        "refund": ["--args", '{"amount": 900, "order": "NUMBER"}'],
    }
    templates = []
    for tool in tools:
        command = [str(callward), "check", "-p", str(EXAMPLE), "-o", "json", "--tool", tool, *calls[tool]]
        record = json.loads(subprocess.check_output(command))
        del record["alternatives"]
        record |= {"id": "NUMBER".ljust(36, "0"), "seq": 1, "prev": "0" * 64, "hash": "0" * 64}
        templates.append(json.dumps(record, separators=(",", ":")) + "\n")
    with path.open("w") as out:
        out.writelines(templates[n % len(templates)].replace("NUMBER", str(n)) for n in range(count))


def replay(callward: Path, folder: Path, count: int, tools: list[str]) -> float:
    """Records a second, under a new policy that changes a label and a rule's condition."""
    new, records = folder / "new.yaml", folder / "audit.jsonl"
    new.write_text(EXAMPLE.read_text().replace("> 500", "> 5000").replace("write, domain", "delete, domain"))
    write_records(callward, records, count, tools)
    took, printed = timed(3, callward, "diff", EXAMPLE, new, "--records", records, "-o", "json")
    changes = {change["subject"]: change["calls"] for change in json.loads(printed)["changes"]}
    assert changes["crm/refund"] == count // len(tools), printed
    assert "not_judged" not in printed, printed
    return count / took * 1000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="where callward is (target/release)")
    parser.add_argument("--records", type=int, default=400_000, help="a multiple of 4")
    parser.add_argument("--no-build", action="store_true")
    options = parser.parse_args()
    callward = options.folder / "callward" if options.folder else built_program("callward", "release")

    check, printed = timed(50, callward, "check", "-p", EXAMPLE, *BIG_REFUND)
    assert printed.startswith("deny"), printed
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "large.yaml").write_text(large_policy())
        compiling, printed = timed(10, callward, "validate", folder / "large.yaml")
        assert f"{TOOLS} tools, 0 warnings" in printed, printed
        mixed = ["query_audit_log", "deploy_service", "get_customer", "refund"]
        usual, worst = (replay(callward, folder, options.records, tools) for tools in (mixed, ["refund"]))

    rows = [
        ("`check` of one call", f"{check:.1f} ms", f"{CHECK_MS} ms"),
        (f"`validate` of {TOOLS:,} tools and 100 rules", f"{compiling:.0f} ms", f"{COMPILE_MS} ms"),
        ("Replay, a quarter through a changed condition", f"{usual:,.0f}/s", f"{RECORDS_A_SECOND:,}/s"),
        ("Replay, all through a changed condition", f"{worst:,.0f}/s", ""),
    ]
    print(markdown_table(("Whole process", "Median", "Goal"), rows))
    return int(check > CHECK_MS or compiling > COMPILE_MS or usual < RECORDS_A_SECOND)


if __name__ == "__main__":
    sys.exit(main())
