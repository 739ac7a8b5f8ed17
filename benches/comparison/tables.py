"""The results as Markdown. A figure whose trial has not run is `nan`."""

import math
from collections.abc import Iterable

from .managers import OURS, PEER
from .results import LARGE, LARGEST, SIZES, Results


def number(value: float) -> str:
    """Two significant digits, or the whole number."""
    if not 0 < value < 10:
        return f"{value:,.0f}"
    return f"{value:.{1 - math.floor(math.log10(value))}f}"


def table(head: list[str], rows: Iterable[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *rows])


def targets(results: Results) -> str:
    def row(name: str, ours: float, other: float, target: str, limit: float) -> list[str]:
        ratio = ours / other
        shown = f"1/{1 / ratio:.1f}" if ratio < 0.5 else f"{ratio:.2f}"
        return [name, number(ours), number(other), shown, target, _verdict(ratio, limit)]

    def beside(name: str, part: str, figure: str, share: int) -> list[str]:
        ours, peer = (results.get(part, figure, manager) for manager in (OURS, PEER))
        return row(name, ours, peer, f"1/{share}" if share > 1 else "1", 1 / share)

    cold = results.get("cold", "pass_cpu", OURS)
    rows = [
        row("CPU of a cold pass, against a cycle (s)", cold, results.get("steady", "cycle_cpu", PEER), "1/12", 1 / 12),
        beside("CPU a minute (s)", "steady", "cpu", 10),
        beside("Node DOWN to first action, mean (s)", "react", "down", 10),
        beside("Instance terminated to first action, mean (s)", "react", "terminated", 3),
        beside("Peak RSS (MiB)", "steady", "rss", 3),
        beside("EC2 calls a minute", "steady", "calls", 1),
    ]
    return table([f"At {LARGE:,} nodes", OURS, PEER, "Ratio", "Target", "Met"], rows)


def limits(results: Results) -> str:
    def row(name: str, value: float, limit: float) -> list[str]:
        return [name, f"{value:.3g}", f"{limit:g}", _verdict(value, limit)]

    def over(part: str, figure: str, base: str, nodes: int = LARGE) -> float:
        return results.get(part, figure, OURS, nodes) / results.get(part, base, OURS, nodes)

    def growth(name: str, part: str, figure: str) -> list[str]:
        ratio = results.get(part, figure, OURS, LARGEST) / results.get(part, figure, OURS)
        return row(f"{name}, {LARGEST:,} nodes over {LARGE:,}", ratio, 6)

    rows = [
        row(f"CPU of a cold pass over the floor, {LARGE:,} nodes", over("cold", "pass_cpu", "floor_cpu"), 1.5),
        row(f"1,000 of {LARGE:,} instances die, until all are bound (s)", results.get("mass-death", "bound", OURS), 15),
        row("RSS under churn, after 10,000 cycles over after 2,000", over("churn", "late_rss", "early_rss", 100), 1.05),
        growth("CPU of a cold pass", "cold", "pass_cpu"),
        growth("CPU a cycle", "steady", "cycle_cpu"),
        growth("Peak RSS", "steady", "rss"),
        row("CPU a cycle, 1,000 nodes (s)", results.get("steady", "cycle_cpu", OURS, 1000), 0.2),
        row("Peak RSS, 1,000 nodes (MiB)", results.get("steady", "rss", OURS, 1000), 40),
    ]
    return table([f"{OURS} alone", "Measured", "Limit", "Met"], rows)


def _verdict(value: float, limit: float) -> str:
    return "not run" if math.isnan(value) else "yes" if value <= limit else "**no**"


def by_size(results: Results) -> str:
    def row(name: str, part: str, figure: str, manager: str) -> list[str]:
        values = [results.get(part, figure, manager, nodes) for nodes in [*SIZES, LARGEST]]
        return [name, manager, *("" if math.isnan(value) else number(value) for value in values)]

    steady = {
        "CPU a minute (s)": "cpu",
        "CPU a cycle (s)": "cycle_cpu",
        "A cycle every (s)": "period",
        "Peak RSS (MiB)": "rss",
        "EC2 calls a minute": "calls",
        "slurmctld's CPU a minute (s)": "slurmctld_cpu",
    }
    cold = {
        "CPU of a cold pass (s)": "pass_cpu",
        "Its floor: one `scontrol` read (s)": "scontrol_cpu",
        "Its floor: one bare SDK listing (s)": "listing_cpu",
    }
    rows = [row(name, "steady", figure, manager) for name, figure in steady.items() for manager in (OURS, PEER)]
    rows += [row(name, "cold", figure, OURS) for name, figure in cold.items()]
    return table(["Nodes", "", *(f"{nodes:,}" for nodes in [*SIZES, LARGEST])], rows)


def delays(results: Results) -> str:
    figures = {
        "Node DOWN to first action, worst": ("react", "down_worst"),
        "Node DOWN to a new instance bound, mean": ("react", "down_bound"),
        "Instance terminated to first action, worst": ("react", "terminated_worst"),
        "Instance terminated to a new one bound, mean": ("react", "terminated_bound"),
        "1,000 instances die, to first action": ("mass-death", "noticed"),
        "1,000 instances die, to all bound": ("mass-death", "bound"),
    }
    rows = ([name, *(number(results.get(*key, manager)) for manager in (OURS, PEER))] for name, key in figures.items())
    return table([f"Seconds, at {LARGE:,} nodes", OURS, PEER], rows)


def tables(results: Results) -> str:
    return "\n".join(make(results) for make in (targets, limits, by_size, delays))
