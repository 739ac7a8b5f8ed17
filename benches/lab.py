"""What the benchmarks share: the tests' Slurm cluster and EC2 stub, and ways to measure a process."""

import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

REPOSITORY = Path(__file__).resolve().parent.parent
LAB = REPOSITORY / "tests/lab"
# Where `tests/run --install` puts Slurm and clustermgtd.
CACHE = Path("/var/cache/nodewarden-tests")
ENVIRONMENT = {
    "PATH": "/usr/bin:/bin",
    "AWS_ACCESS_KEY_ID": "bench",
    "AWS_SECRET_ACCESS_KEY": "bench",
    "AWS_EC2_METADATA_DISABLED": "true",
}

Command = Sequence[str | Path]


def run_in_lab(slurm: Path, arguments: Command, conf: str = "", capture: bool = True) -> str:
    """Runs this script again, in a new cluster whose processes all end with it. `conf` is added to slurm.conf."""
    with tempfile.NamedTemporaryFile("w") as extra:
        print(conf, file=extra, flush=True)
        lab: Command = [LAB / "lab.sh", "--root", slurm, "--conf-extra", extra.name, "--"]
        command = [*lab, sys.executable, os.path.abspath(sys.argv[0]), *arguments]
        output = subprocess.PIPE if capture else None
        return subprocess.run(command, env=ENVIRONMENT, stdout=output, text=True, check=True).stdout or ""


def scontrol(*args: str) -> str:
    return subprocess.check_output(["scontrol", *args], text=True)


def wait(what: str, reached: Callable[[], bool], limit: float = 120) -> None:
    deadline = time.monotonic() + limit
    while not reached():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting until {what}")
        time.sleep(0.1)


class Stub:
    """EC2, for every process that is started after it. It has the launch template `bench`."""

    def __init__(self) -> None:
        server = subprocess.Popen([sys.executable, LAB / "ec2_stub.py"], stdout=subprocess.PIPE, text=True)
        assert server.stdout
        self.url = os.environ["AWS_ENDPOINT_URL"] = server.stdout.readline().strip()
        self.control(launch_templates={"bench": {}})

    def control(self, **request: object) -> Any:
        with urllib.request.urlopen(f"{self.url}/control", json.dumps(request).encode()) as reply:
            return json.load(reply)

    def times_of(self, action: str) -> list[float]:
        return [call["time"] for call in self.control()["calls"] if call["action"] == action]


class Cost(NamedTuple):
    """Seconds. CPU includes that of child processes."""

    wall: float
    cpu: float


def cost_of(command: Command) -> Cost:
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    wall = time.perf_counter() - start
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(f"{command} exited with {child.returncode}")
    return Cost(wall, usage.ru_utime + usage.ru_stime)


def cpu_seconds(pid: int) -> float:
    """So far, of a process and of the children that it has waited for."""
    after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, after_name[11:15])) / os.sysconf("SC_CLK_TCK")


def memory_mib(pid: int, field: str) -> float:
    """`VmRSS` for now, or `VmHWM` for the peak."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status[field].split()[0]) / 1024
