"""Pure: tracks whether a Job, or any object with a Complete rule, has run, so that it runs once per manifest.

`latest` is the live object, or else the state in which it was deleted, if the watch saw that.
"""

from muster.agent.work.applied_work import JobRun
from muster.agent.work.resolver import ResolvedManifest
from muster.api.conditions import is_true
from muster.api.meta import Condition, Json
from muster.api.work import COMPLETE
from muster.manifests.health import assess_health, is_finished
from muster.manifests.kinds import group_kind


def has_finished(manifest: ResolvedManifest, run: JobRun, latest: Json | None) -> bool:
    if run.digest != manifest.digest:
        return False
    # A Job with a TTL that disappeared unobserved has most likely finished, and running it twice is the worse mistake.
    return run.state != "Started" or latest is None or is_finished(latest)


def updated_run(
    manifest: ResolvedManifest, run: JobRun | None, latest: Json | None, rule_conditions: list[Condition]
) -> JobRun | None:
    """The run to store after a reconcile in which the manifest was applied."""
    current = run if run and run.digest == manifest.digest else None
    if current and current.state != "Started":
        return current
    if latest is None:
        return JobRun(manifest.digest, "Succeeded") if current else None
    if is_finished(latest) or is_true(rule_conditions, COMPLETE):
        health = assess_health(latest)
        return JobRun(manifest.digest, "Failed" if health and health.state == "Degraded" else "Succeeded")
    if group_kind(latest) == ("batch", "Job") and latest["spec"].get("ttlSecondsAfterFinished") is not None:
        return JobRun(manifest.digest, "Started")
    return None
