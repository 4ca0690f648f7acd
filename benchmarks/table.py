"""The results as a Markdown table."""

from collections.abc import Iterable, Mapping

from benchmarks.rows import LIMIT, MUSTER, OCM, SIDES, Row

HEADINGS = [
    "Row",
    "Muster",
    "Limit",
    "OCM",
    "Muster / limit",
    "Muster / OCM",
    "Target",
    "Met",
    "Requests each",
]


def render(rows: Iterable[Row], figures: Mapping[str, Mapping[str, float]], *, judge: bool) -> str:
    """`figures` are by row, then by side or its `requests` key."""
    return markdown(HEADINGS, [_cells(row, figures[row.name], judge) for row in rows])


def markdown(headings: list[str], lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [headings, ["---"] * len(headings), *lines])


def requests(side: str) -> str:
    return f"{side} requests"


def spell(row: Row, figure: float | None) -> str:
    if figure is None:
        return ""
    if row.unit == "MiB":
        return f"{figure:.0f} MiB"
    if row.unit == "cores":
        return f"{figure:.2%}"
    return f"{figure * 1000:.1f} ms" if figure < 1 else f"{figure:.1f} s"


def _cells(row: Row, figures: Mapping[str, float], judge: bool) -> list[str]:
    ours, limit, theirs = (figures.get(side) for side in (MUSTER, LIMIT, OCM))
    to_limit, to_ocm = (ours / other if ours is not None and other else None for other in (limit, theirs))
    counts = [figures.get(requests(side)) for side in SIDES]
    judged, target = (to_ocm, f"{row.target:g}") if OCM in row.sides else (ours, f"{row.target:g} s")
    return [
        row.name,
        *(spell(row, figure) for figure in (ours, limit, theirs)),
        *("" if ratio is None else f"{ratio:.{2 if ratio >= 0.1 else 3}f}" for ratio in (to_limit, to_ocm)),
        target,
        "" if judged is None or not judge else "yes" if judged <= row.target else "no",
        " / ".join("-" if count is None else f"{count:.1f}" for count in counts) if any(counts) else "",
    ]
