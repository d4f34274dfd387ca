"""The README's chart of the overload suite, as SVG."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from examples.overload import Call

LINES = {
    "No protection": "#c92a2a",
    "HAProxy, tuned by hand": "#e8890c",
    "The gate, 2 workers": "#1a7fb8",
}
_LEFT, _WIDTH, _HEIGHT = 48, 700, 120


def _answered(calls: list[Call], second: int) -> float:
    return sum(e.status == 200 and second <= e.at + e.latency_s < second + 1 for e in calls)


def _light_share(calls: list[Call], second: int) -> float:
    light = [e.status == 200 for e in calls if int(e.at) == second and e.key.startswith("light")]
    return 100 * sum(light) / len(light)


def _panel(
    title: str,
    top: int,
    value: Callable[[list[Call], int], float],
    results: dict[str, list[Call]],
    phases: Sequence[Any],
) -> Iterator[str]:
    seconds = phases[-1].end

    def x(second: float) -> float:
        return round(_LEFT + _WIDTH * second / seconds, 1)

    def y(level: float) -> float:
        return round(top + _HEIGHT * (1 - level / 110), 1)

    yield f'<text x="{_LEFT}" y="{top - 8}" font-weight="600">{title}</text>'
    for number, phase in enumerate(phases):
        size = f'width="{x(phase.end) - x(phase.start):.1f}" height="{_HEIGHT}"'
        shade = "#f1f3f5" if number % 2 else "#f8f9fa"
        yield f'<rect x="{x(phase.start)}" y="{top}" {size} fill="{shade}"/>'
        middle, below = x((phase.start + phase.end) / 2), top + _HEIGHT + 16
        yield f'<text x="{middle}" y="{below}" text-anchor="middle">{phase.name}</text>'
    for level in (0, 50, 100):
        yield f'<text x="{_LEFT - 6}" y="{y(level) + 4}" text-anchor="end">{level}</text>'
    for name, colour in LINES.items():
        points = " ".join(f"{x(n + 0.5)},{y(value(results[name], n))}" for n in range(seconds))
        yield f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2.5"/>'


def draw(results: dict[str, list[Call]], phases: Sequence[Any]) -> str:
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 770 385" '
        'font-family="system-ui, sans-serif" font-size="13" fill="#1c2430">',
        '<rect width="770" height="385" fill="#fff"/>',
        *(
            f'<text x="{_LEFT + 220 * n}" y="20" fill="{colour}" font-weight="600">{name}</text>'
            for n, (name, colour) in enumerate(LINES.items())
        ),
        *_panel("Requests answered in time, each second", 58, _answered, results, phases),
        *_panel("Light clients' requests served, in percent", 236, _light_share, results, phases),
        "</svg>\n",
    ]
    return "\n".join(parts)
