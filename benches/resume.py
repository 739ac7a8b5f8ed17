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
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

LAB = Path(__file__).resolve().parent.parent / "tests/lab"
# What a pool adds to its launch template to be launched by each call.
WAYS = {"RunInstances": "", "CreateFleet": "instance_types = ['c5.xlarge']"}


def scontrol(*args: str) -> str:
    return subprocess.check_output(["scontrol", *args], text=True)


def wait(what: str, reached: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not reached():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting until {what}")
        time.sleep(0.1)


def start_stub(folder: Path) -> str:
    seed = folder / "seed.json"
    seed.write_text(json.dumps({"launch_templates": {"bench": {}}}))
    stub = subprocess.Popen([sys.executable, LAB / "ec2_stub.py", "--seed", seed], stdout=subprocess.PIPE, text=True)
    assert stub.stdout
    return str(stub.stdout.readline()).strip()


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
    url = os.environ["AWS_ENDPOINT_URL"] = start_stub(folder)
    nodewarden = [str(binary), "--config", str(write_config(folder, hostlist, way))]
    subprocess.Popen([*nodewarden, "run"], stderr=(folder / "log").open("w"))

    def times_of(action: str) -> list[float]:
        with urllib.request.urlopen(f"{url}/control") as reply:
            return [call["time"] for call in json.load(reply)["calls"] if call["action"] == action]

    def count(pattern: str) -> int:
        return len(set(re.findall(pattern, scontrol("show", "nodes"))))

    wait("the daemon runs", lambda: bool(times_of("DescribeInstances")))
    # The lab's own ResumeProgram does nothing, so the clock can start with ours.
    scontrol("update", f"nodename={hostlist}", "state=power_up")
    wait("Slurm powers the nodes up", lambda: scontrol("show", "nodes").count("POWERING_UP") == nodes)

    started = time.time()
    subprocess.run([*nodewarden, "resume", hostlist], check=True)
    returned = time.time()
    wait("every node has an address of its own", lambda: count(r"NodeAddr=(127\.\S+)") == nodes)
    bound, calls = time.time(), times_of(way)
    return {
        "resume returns (s)": returned - started,
        "first launch call (s)": calls[0] - started,
        "all bound (s)": bound - started,
        "launch calls": len(calls),
    }


def in_a_new_cluster(args: argparse.Namespace, way: str) -> dict[str, float]:
    environment = {
        "PATH": "/usr/bin:/bin",
        "AWS_ACCESS_KEY_ID": "bench",
        "AWS_SECRET_ACCESS_KEY": "bench",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with tempfile.NamedTemporaryFile("w") as conf:
        print(f"NodeName=n[1-{args.nodes}] CPUs=2 State=CLOUD", file=conf)
        print(f"PartitionName=bench Nodes=n[1-{args.nodes}]", "ResumeTimeout=600", sep="\n", file=conf, flush=True)
        lab: list[str | Path] = [LAB / "lab.sh", "--root", args.slurm, "--conf-extra", conf.name, "--"]
        inner = [sys.executable, os.path.abspath(__file__), str(args.binary.resolve()), f"--nodes={args.nodes}"]
        return dict(json.loads(subprocess.check_output([*lab, *inner, f"--inside={way}"], env=environment)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="a release build")
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--slurm", default="/var/cache/nodewarden-tests/slurm-trixie", help="a Slurm installation")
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
