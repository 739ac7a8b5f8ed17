#!/usr/bin/env python3
"""Times the commands that look, on a store with 10,000 nodes and a million events.

    cargo build --release && benches/look.py target/release/nodewarden

The store starts as a simulated day, whose nodes and events are then copied under new names. It takes about 500 MB.
"""

import argparse
import itertools
import json
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from lab import cost_of

POOLS = 10
DAYS = 80
TARGET_MS = 200
# Those that must meet the target, then the others.
QUICK = ["status --map", "status --format json", "explain n0-1"]
OTHERS = ["history", "history --node n0-1", "history --since 1d", "tune"]


def name_of(number: int) -> tuple[str, str]:
    """A node and its pool."""
    return f"n{number % POOLS}-{number // POOLS + 1}", f"p{number % POOLS}"


def copy_nodes(db: sqlite3.Connection, nodes: int) -> None:
    """Every node has an instance, and as many are in trouble as at the end of the day."""
    models = db.execute("SELECT memory, report FROM nodes JOIN reports ON name = node WHERE memory LIKE '%phase%'")
    cycle = itertools.cycle(models.fetchall())
    db.executescript("DELETE FROM nodes; DELETE FROM reports")
    for (node, pool), (memory, report) in zip(map(name_of, range(nodes)), cycle, strict=False):
        db.execute("INSERT INTO nodes VALUES (?, ?)", (node, memory))
        renamed = json.loads(report) | {"node": node, "pool": pool}
        db.execute("INSERT INTO reports VALUES (?, ?)", (node, json.dumps(renamed)))


def copy_events(db: sqlite3.Connection, nodes: int, count: int) -> None:
    models = [json.loads(event) for (event,) in db.execute("SELECT event FROM events ORDER BY id")]
    end = time.time()

    def rows() -> Iterator[tuple[int, str, str | None, str | None, str]]:
        for number, model in zip(range(count), itertools.cycle(models), strict=False):
            at = end - DAYS * 86400 * (1 - number / count)
            names = dict(zip(("node", "pool"), name_of(number % nodes), strict=True))
            event = model | {key: name for key, name in names.items() if key in model}
            event["time"] = datetime.fromtimestamp(at, UTC).isoformat()
            yield int(at * 1000), event["event"], event.get("node"), event.get("pool"), json.dumps(event)

    db.execute("DELETE FROM events")
    db.executemany("INSERT INTO events (time, kind, node, pool, event) VALUES (?, ?, ?, ?, ?)", rows())


def lay_out(binary: Path, folder: Path, nodes: int, events: int) -> Path:
    subprocess.run([binary, "simulate", "--state-dir", folder], check=True, stdout=subprocess.DEVNULL)
    with closing(sqlite3.connect(folder / "state.db")) as db, db:
        db.execute("PRAGMA cache_size = -200000")
        copy_nodes(db, nodes)
        copy_events(db, nodes, events)
    config = folder / "nodewarden.toml"
    head, _, _ = config.read_text().partition("[[pool]]")
    pool = "[[pool]]\nname = 'p{0}'\nnodes = 'n{0}-[1-{1}]'\nkind = 'static'\nlaunch_template = 'bench'\n"
    config.write_text(head + "".join(pool.format(number, nodes // POOLS) for number in range(POOLS)))
    return config


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=11)
    args = parser.parse_args()
    missed = []
    with tempfile.TemporaryDirectory() as folder:
        nodewarden = [str(args.binary), "--config", str(lay_out(args.binary, Path(folder), args.nodes, args.events))]
        status = json.loads(subprocess.check_output([*nodewarden, "status", "--format", "json"]))
        print(f"{len(status['nodes'])} nodes, {len(status['repairs'])} in repair; {args.events} events")
        print(f"{'ms':24}{'median':>8}{'slowest':>8}{'CPU':>8}")
        for line in QUICK + OTHERS:
            costs = [cost_of(nodewarden + line.split()) for _ in range(args.runs)]
            wall, cpu = [cost.wall * 1000 for cost in costs], [cost.cpu * 1000 for cost in costs]
            print(f"{line:24}{statistics.median(wall):8.0f}{max(wall):8.0f}{statistics.median(cpu):8.0f}", flush=True)
            if line in QUICK and statistics.median(wall) >= TARGET_MS:
                missed.append(line)
    print(f"over {TARGET_MS} ms: {', '.join(missed) or 'none of status and explain'}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
