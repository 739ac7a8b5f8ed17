"""Cost against cluster size, as an SVG with logarithmic axes."""

import math
from collections.abc import Iterator

from .managers import OURS, PEER
from .results import LARGEST, SIZES, Results
from .tables import number

PANELS = {"cpu": "CPU seconds a minute", "rss": "Peak memory, MiB"}
COLOURS = {PEER: "#b35900", OURS: "#0969da"}
WIDTH, HEIGHT = 420, 320
LEFT, RIGHT, TOP, BOTTOM = 60, 385, 70, 270


def _place(value: float, low: float, high: float, start: float, end: float) -> float:
    return round(start + (end - start) * math.log(value / low) / math.log(high / low), 1)


def _text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#59636e") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def _panel(results: Results, figure: str) -> Iterator[str]:
    sizes = {PEER: SIZES, OURS: [*SIZES, LARGEST]}
    lines = {manager: {n: results.get("steady", figure, manager, n) for n in sizes[manager]} for manager in sizes}
    powers = [math.log10(value) for line in lines.values() for value in line.values()]
    marks = [10.0**power for power in range(math.floor(min(powers)), math.ceil(max(powers)) + 1)]

    def x(nodes: int) -> float:
        return _place(nodes, SIZES[0], LARGEST, LEFT + 20, RIGHT - 10)

    def y(value: float) -> float:
        return _place(value, marks[0], marks[-1], BOTTOM, TOP)

    yield _text(LEFT, 28, f'<tspan font-weight="bold">{PANELS[figure]}</tspan>', "start", "#1f2328")
    for mark in marks:
        yield f'<path d="M{LEFT} {y(mark)}H{RIGHT}" stroke="#d1d9e0"/>'
        yield _text(LEFT - 8, y(mark) + 4, f"{mark:,g}", "end")
    yield from (_text(x(nodes), BOTTOM + 20, f"{nodes:,}") for nodes in sizes[OURS])
    yield _text((LEFT + RIGHT) / 2, BOTTOM + 40, "healthy nodes")
    for place, (manager, colour) in enumerate(COLOURS.items()):
        points = " ".join(f"{x(nodes)},{y(value)}" for nodes, value in lines[manager].items())
        yield _text(LEFT + 110 * place, 50, f"● {manager}", "start", colour)
        yield f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>'
        for nodes, value in lines[manager].items():
            yield f'<circle cx="{x(nodes)}" cy="{y(value)}" r="3.5" fill="{colour}"/>'
            yield _text(x(nodes), y(value) + (-9 if manager == PEER else 18), number(value), colour=colour)


def plot(results: Results) -> str:
    size = f'width="{WIDTH * len(PANELS)}" height="{HEIGHT}"'
    lines = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">']
    lines.append(f'<rect {size} rx="6" fill="#fff"/>')
    for place, figure in enumerate(PANELS):
        lines += [f'<g transform="translate({WIDTH * place})">', *_panel(results, figure), "</g>"]
    return "\n".join([*lines, "</svg>\n"])
