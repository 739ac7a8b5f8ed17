#!/usr/bin/env python3
"""Times `nodewarden resume` for many nodes, on real slurmctld and the EC2 stub.

    cargo build --release && sudo benches/resume.py target/release/nodewarden

Needs the Slurm installations that `tests/run --install` makes. Each run has a fresh cluster and the default settings.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from lab import CACHE, Stub, run_in_lab, scontrol, wait

# What a pool adds to its launch template to be launched by each call.
WAYS = {"RunInstances": "", "CreateFleet": "instance_types = ['c5.xlarge']"}


def write_config(folder: Path, hostlist: str, way: str) -> Path:
    config = folder / "nodewarden.toml"
    config.write_text(f"""
        [cluster]
        region = "us-east-1"
        state_dir = "{folder}/state"
        tags = {{ cluster = "bench" }}
        [log]
        events = "{folder}/events.jsonl"
        [[pool]]
        name = "bench"
        nodes = "{hostlist}"
        kind = "dynamic"
        launch_template = "bench"
        {WAYS[way]}
    """)
    return config


def measure(binary: Path, nodes: int, way: str) -> dict[str, float]:
    """Runs inside the lab, which ends every process when this one does."""
    folder, hostlist = Path(tempfile.mkdtemp(dir=os.environ["LAB"])), f"n[1-{nodes}]"
    stub = Stub()
    nodewarden = [str(binary), "--config", str(write_config(folder, hostlist, way))]
    subprocess.Popen([*nodewarden, "run"], stderr=(folder / "log").open("w"))

    def count(pattern: str) -> int:
        return len(set(re.findall(pattern, scontrol("show", "nodes"))))

    wait("the daemon runs", lambda: bool(stub.times_of("DescribeInstances")))
    # The lab's own ResumeProgram does nothing, so the clock can start with ours.
    scontrol("update", f"nodename={hostlist}", "state=power_up")
    wait("Slurm powers the nodes up", lambda: scontrol("show", "nodes").count("POWERING_UP") == nodes)

    started = time.time()
    subprocess.run([*nodewarden, "resume", hostlist], check=True)
    returned = time.time()
    wait("every node has an address of its own", lambda: count(r"NodeAddr=(127\.\S+)") == nodes)
    bound, calls = time.time(), stub.times_of(way)
    return {
        "resume returns (s)": returned - started,
        "first launch call (s)": calls[0] - started,
        "all bound (s)": bound - started,
        "launch calls": len(calls),
    }


def in_a_new_cluster(args: argparse.Namespace, way: str) -> dict[str, float]:
    hostlist = f"n[1-{args.nodes}]"
    conf = f"NodeName={hostlist} CPUs=2 State=CLOUD\nPartitionName=bench Nodes={hostlist}\nResumeTimeout=600"
    return dict(
        json.loads(run_in_lab(args.slurm, [args.binary.resolve(), f"--nodes={args.nodes}", f"--inside={way}"], conf))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="a release build")
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--slurm", type=Path, default=CACHE / "slurm-trixie", help="a Slurm installation")
    parser.add_argument("--inside", choices=WAYS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.inside:
        print(json.dumps(measure(args.binary, args.nodes, args.inside)))
        return
    for way in WAYS:
        runs = [in_a_new_cluster(args, way) for _ in range(args.runs)]
        print(f"{way}, {args.nodes} nodes: median and worst of {args.runs} runs")
        for name in runs[0]:
            values = [run[name] for run in runs]
            print(f"  {name:24}{statistics.median(values):7.2f}{max(values):7.2f}")


if __name__ == "__main__":
    main()
