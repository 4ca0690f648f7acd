"""Pure: a release's list of revisions."""

from collections.abc import Sequence

from msgspec.structs import replace

from muster.api.release import Release, Revision
from muster.api.times import timestamp


def with_content(release: Release, digest: str, objects: int, now: float) -> list[Revision]:
    """The history, with a new revision at its end unless the newest has this content."""
    history, spec = list(release.status.history), release.spec
    if history and (history[-1].digest, history[-1].attempt) == (digest, spec.attempt):
        return _trimmed(history, spec.history_limit)
    if history and history[-1].state == "RollingOut":
        history[-1] = replace(history[-1], state="Superseded")
    stored = None if spec.manifests else spec.content
    source, restores = (stored.source, stored.restores) if stored else ("spec.manifests", 0)
    number = history[-1].number + 1 if history else 1
    history.append(
        Revision(number, digest, timestamp(now), "RollingOut", objects, source, restores, spec.attempt)
    )
    return _trimmed(history, spec.history_limit)


def fallback(history: Sequence[Revision]) -> Revision | None:
    """The last good revision before the newest."""
    return next((each for each in reversed(history[:-1]) if each.state == "Succeeded"), None)


def _trimmed(history: list[Revision], limit: int) -> list[Revision]:
    """The last good revision stays, however many have failed since."""
    good = fallback(history)
    if good is None or good in history[-limit:]:
        return history[-limit:]
    return [good, *history[1 - limit :]]
