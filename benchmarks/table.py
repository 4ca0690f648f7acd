"""The results as a Markdown table."""

from collections.abc import Iterable, Mapping

from benchmarks.rows import LIMIT, MUSTER, OCM, Row

HEADINGS = ["Row", "Muster", "Limit", "OCM", "Muster / limit", "Muster / OCM", "Target", "Met"]


def render(rows: Iterable[Row], figures: Mapping[str, Mapping[str, float]], *, judge: bool) -> str:
    """`figures` are by row, then side."""
    lines = [HEADINGS, ["---"] * len(HEADINGS), *(_cells(row, figures[row.name], judge) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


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
    judged, target = (to_ocm, f"{row.target:g}") if OCM in row.sides else (ours, f"{row.target:g} s")
    return [
        row.name,
        *(spell(row, figure) for figure in (ours, limit, theirs)),
        *("" if ratio is None else f"{ratio:.{2 if ratio >= 0.1 else 3}f}" for ratio in (to_limit, to_ocm)),
        target,
        "" if judged is None or not judge else "yes" if judged <= row.target else "no",
    ]
