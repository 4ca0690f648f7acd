"""The results as a Markdown table."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from statistics import median

from benchmarks.rows import LIMIT, MUSTER, OCM, SIDES, Row

HEADINGS = [
    "Row",
    "Muster",
    "Limit",
    "OCM",
    "Muster / limit",
    "Muster / OCM",
    "Ahead of OCM",
    "Target",
    "Met",
    "Requests each",
]


def render(rows: Iterable[Row], figures: Mapping[str, Mapping[str, Sequence[float]]], *, judge: bool) -> str:
    """`figures` are by row, then by side or its `requests` key, and then by run."""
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


def _cells(row: Row, figures: Mapping[str, Sequence[float]], judge: bool) -> list[str]:
    ours, limit, theirs = (figures.get(side, ()) for side in (MUSTER, LIMIT, OCM))
    to_limit, to_ocm = ([a / b for a, b in zip(ours, other, strict=False) if b] for other in (limit, theirs))
    counts = [figures.get(requests(side)) for side in SIDES]
    judged, target = (to_ocm, f"{row.target:g}") if OCM in row.sides else (ours, f"{row.target:g} s")
    met = sum(figure <= row.target for figure in judged)
    return [
        row.name,
        *(_spread(runs, partial(spell, row)) for runs in (ours, limit, theirs)),
        *(
            _spread(runs, lambda ratio: f"{ratio:.{2 if ratio >= 0.1 else 3}f}")
            for runs in (to_limit, to_ocm)
        ),
        # Only if Muster's worst run beats OCM's best.
        "" if not to_ocm else "yes" if max(ours) < min(theirs) else "no",
        target,
        ""
        if not (judged and judge)
        else {0: "no", len(judged): "yes"}.get(met, f"in {met} of {len(judged)}"),
        " / ".join(f"{median(count):.1f}" if count else "-" for count in counts) if any(counts) else "",
    ]


def _spread(runs: Sequence[float], text: Callable[[float], str]) -> str:
    if len(runs) < 2:
        return "".join(map(text, runs))
    return f"{text(median(runs))} ({text(min(runs))} to {text(max(runs))})"
