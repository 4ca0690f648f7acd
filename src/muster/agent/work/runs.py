"""Pure: remembers that a Job, or anything with a Complete rule, has run, so that it runs once per manifest."""

from muster.agent.work.plan import Item
from muster.agent.work.records import Run
from muster.api.conditions import is_true
from muster.api.meta import Condition, Json
from muster.manifests.health import finished, judge
from muster.manifests.kinds import group_kind


def is_over(item: Item, run: Run | None, live: Json | None, last: Json | None) -> bool:
    """`last` is the state in which the object was deleted, if that was seen."""
    if run is None or run.digest != item.digest:
        return False
    # A Job with a TTL that vanished unseen has most likely finished, and running it twice is the worse mistake.
    seen = live or last
    return run.state != "Started" or seen is None or finished(seen)


def progress(item: Item, run: Run | None, seen: Json | None, ruled: list[Condition]) -> Run | None:
    """The run after a pass in which the manifest was applied. `seen` is the object's live or last state."""
    current = run if run and run.digest == item.digest else None
    if current and current.state != "Started":
        return current
    if seen is None:
        return Run(item.digest, "Succeeded") if current else None
    if finished(seen) or is_true(ruled, "Complete"):
        health = judge(seen)
        return Run(item.digest, "Failed" if health and health.state == "Degraded" else "Succeeded")
    if group_kind(seen) == ("batch", "Job") and seen["spec"].get("ttlSecondsAfterFinished") is not None:
        return Run(item.digest, "Started")
    return None
