"""What was measured, and the tables that show it."""

from dataclasses import dataclass, field

from bench.table import markdown_table

NAMES = {"callward": "Callward", "envoy": "Envoy", "haproxy": "HAProxy", "nginx": "nginx"}
VERDICTS = ("Measure", "Ours", "Peer", "Ratio", "Target", "Result")
PROFILES = ("Workload", "Proxy", "Calls/s", "Range", "User µs a call", "Kernel µs a call", "Core busy")


@dataclass
class Results:
    """One row's. With any fault, its figures neither meet nor miss a target."""

    verdicts: list[list[str]] = field(default_factory=list)
    profiles: list[list[str]] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def judge(
        self,
        measure: str,
        ours: float,
        peer: str,
        theirs: float,
        target: str,
        met: bool | None,
        digits: int = 0,
    ) -> None:
        ratio = f"{ours / theirs:.2f}" if theirs > 0 else "-"
        figures = (f"{ours:,.{digits}f}", f"{NAMES[peer]} {theirs:,.{digits}f}", ratio)
        self.verdicts.append([measure, *figures, target, {True: "met", False: "missed", None: "-"}[met]])


def tables(rows: dict[str, Results]) -> str:
    profiles = [line for results in rows.values() for line in results.profiles]
    verdicts = [
        [*line[:-1], "FAILED"] if results.faults else line
        for name, results in rows.items()
        for line in results.verdicts or [[name, *"-----"]]
    ]
    return f"{markdown_table(PROFILES, profiles)}\n\n{markdown_table(VERDICTS, verdicts)}"
