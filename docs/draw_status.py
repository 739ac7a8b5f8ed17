#!/usr/bin/env python3
"""Draws what `nodewarden status` prints on a terminal after a simulated day.

docs/draw_status.py target/debug/nodewarden docs/status.svg
"""

import html
import os
import pty
import re
import subprocess
import sys
import tempfile
import termios
from pathlib import Path

COLUMNS, CELL, LINE, MARGIN = 100, 8.4, 19, 16
STYLES = {
    "1": 'font-weight="bold" fill="#f0f6fc"',
    "2": 'fill="#8b949e"',
    "31": 'fill="#ff7b72"',
    "32": 'fill="#56d364"',
    "33": 'fill="#e3b341"',
    "34": 'fill="#79c0ff"',
}
PAINTED = re.compile(r"\x1b\[(\d+)m(.*?)\x1b\[0m")


def status_on_a_terminal(binary: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([binary, "simulate", "--state-dir", folder], check=True, stdout=subprocess.DEVNULL)
        screen, terminal = pty.openpty()
        termios.tcsetwinsize(terminal, (50, COLUMNS))
        status = [binary, "--config", f"{folder}/nodewarden.toml", "status"]
        subprocess.run(status, check=True, stdout=terminal, env={"TERM": "xterm"}, timeout=60)
        # The mark tells the end of the output from a short read.
        os.write(terminal, b"\0")
        output = b""
        while not output.endswith(b"\0"):
            output += os.read(screen, 4096)
        return output[:-1].decode()


def row(number: int, line: str) -> str:
    spans = PAINTED.sub(lambda it: f"<tspan {STYLES[it[1]]}>{it[2]}</tspan>", html.escape(line, quote=False))
    return f'<text x="{MARGIN}" y="{MARGIN + LINE * number + 14}" xml:space="preserve">{spans}</text>'


def svg(lines: list[str]) -> str:
    columns = max(len(PAINTED.sub(r"\2", line)) for line in lines)
    size = f'width="{round(columns * CELL) + 2 * MARGIN}" height="{len(lines) * LINE + 2 * MARGIN}"'
    font = 'font-family="ui-monospace, Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="14"'
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font} fill="#c9d1d9">',
        "<title>nodewarden status</title>",
        f'<rect {size} rx="8" fill="#0d1117"/>',
    ]
    return "\n".join([*head, *(row(number, line) for number, line in enumerate(lines) if line), "</svg>\n"])


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    shown = ["\x1b[2m$ nodewarden status\x1b[0m", *status_on_a_terminal(sys.argv[1]).splitlines()]
    Path(sys.argv[2]).write_text(svg(shown), encoding="utf-8")
