"""The results as an SVG chart: each row's share of OCM's figure, or without OCM its multiple of the limit."""

from collections.abc import Iterable, Mapping
from xml.sax.saxutils import escape

from benchmarks.rows import LIMIT, MUSTER, OCM, Row
from benchmarks.table import spell

LEFT, SPAN, TOP, STEP, WIDTH = 110, 420, 44, 26, 740
LIMIT_GOAL = 1.25


def draw(rows: Iterable[Row], figures: Mapping[str, Mapping[str, float]]) -> str:
    """`figures` are by row, then side. Rows that lack the other side are left out."""
    other = OCM if any(OCM in item for item in figures.values()) else LIMIT
    shown = [(row, figures[row.name]) for row in rows if {MUSTER, other} <= figures[row.name].keys()]
    unit = SPAN / max([1 if other == OCM else LIMIT_GOAL, *(each[MUSTER] / each[other] for _, each in shown)])
    name = "OCM" if other == OCM else "the limit"
    parts = [
        _text(LEFT, 24, f"Muster (blue) against {name} (grey). Shorter is better; a line marks the target.")
    ]
    for index, (row, sides) in enumerate(shown):
        y, ratio = TOP + index * STEP, sides[MUSTER] / sides[other]
        target = row.target if other == OCM else LIMIT_GOAL
        parts += [
            _text(LEFT - 8, y + 13, row.name, "end"),
            _box(LEFT, y, unit, 18, "#d9dde3"),
            _box(LEFT, y, max(ratio * unit, 1), 18, "#2563c9"),
            _box(LEFT + target * unit, y - 2, 2, 22, "#1c2128"),
            _text(
                LEFT + SPAN + 12, y + 13, f"{spell(row, sides[MUSTER])} against {spell(row, sides[other])}"
            ),
        ]
    height = TOP + len(shown) * STEP + 10
    frame = f'xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif"'
    return "\n".join([f'<svg {frame} font-size="13">', _box(0, 0, WIDTH, height, "#fff"), *parts, "</svg>\n"])


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="#1c2128">{escape(words)}</text>'
