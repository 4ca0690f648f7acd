"""Pure: how one work has gone, from what either agent reports. Only its present generation counts."""

import re
from dataclasses import dataclass

from muster.api.meta import Condition
from muster.api.work import ManifestStatus, ManifestWork, ResourceMeta, WorkSummary
from muster.hub.replicasets.health import changed_at, is_fresh, reported
from muster.hub.replicasets.refusals import DENIAL_SECONDS
from muster.manifests.kinds import is_custom
from muster.manifests.replace import briefly
from muster.manifests.split import Identity, title
from muster.manifests.variants import Variant
from muster.rollout.engine import State

# An agent tries again within this time, so a failure that lasts it is not one part waiting for another.
SETTLE_SECONDS = 3
# OCM's agent judges the old objects under the new generation until it has applied, and then reads them one by one.
SECONDS_PER_OBJECT = 0.04

_MUSTERS_REASONS = "ResourcesHealthy", "ResourcesProgressing", "ResourcesDegraded", "NodelessCluster"
_PASSING = re.compile(
    r"failed calling webhook|conversion webhook|unable to handle the request|connection refused|deadline exceeded"
    r"|request timed out|Timeout:|[Tt]oo many requests|is being (deleted|terminated)|has been modified"
    r"|serviceaccount \".*\" not found"
    # An API server whose etcd has gone, that is starting or stopping, or whose load balancer answers for it.
    r"|etcdserver: (?!request is too large)|rpc error: code = (?!ResourceExhausted)|context canceled"
    r"|error on the server|storage is \(re\)initializing|known HTTP paths|is shutting down|(HTTP|server answered) 5\d\d"
)
_NO_KIND = re.compile(
    r"does not serve|no matches for kind|doesn't have a resource type|could not find the requested resource"
)
_NO_NAMESPACE = re.compile(r'namespaces "([^"]+)" not found')


@dataclass(frozen=True, slots=True)
class Verdict:
    state: State
    cause: str = ""
    applied: bool = False
    since: float = 0  # When the agent says that it stopped being healthy.
    settle: float = 0  # For how long it must stand before it is believed.


UNREPORTED = Verdict(State.PROGRESSING, "its agent has not reported on this revision")
_HEALTHY = Verdict(State.SUCCEEDED, applied=True)


def is_musters(progressing: Condition | None) -> bool:
    """Whether Muster's own agent has judged the work."""
    return progressing is not None and progressing.reason in _MUSTERS_REASONS


def from_summary(work: WorkSummary, *, nodeless: bool) -> Verdict | None:
    """None if only the conditions of its manifests can tell."""
    fresh = reported(work)
    if "Applied" not in fresh:
        return UNREPORTED
    if fresh["Applied"].status != "True":
        return None
    progressing, pruning = fresh.get("Progressing"), fresh.get("Pruning")
    if not nodeless:
        if progressing is None or not is_musters(progressing):
            return None
        if progressing.status != "False":
            state = State.FAILED if progressing.reason == "ResourcesDegraded" else State.PROGRESSING
            return Verdict(state, progressing.message, True, changed_at(progressing) or 0)
    if pruning and pruning.status == "True":
        return Verdict(State.PROGRESSING, pruning.message, True, changed_at(pruning) or 0)
    return _HEALTHY


def from_manifests(work: ManifestWork, variant: Variant) -> Verdict:
    """OCM's agent sums up a broken rule as not Progressing, and one degraded manifest of two as not Degraded."""
    applied, manifests = reported(work).get("Applied"), work.status.resource_status.manifests
    if applied is None:
        return UNREPORTED
    if applied.status != "True":
        return _unapplied(work, applied, variant)
    if len(manifests) < len(work.spec.workload.manifests):
        return UNREPORTED
    ruled = {
        (each.resource_identifier.group, each.resource_identifier.resource)
        for each in work.spec.manifest_configs
        if each.condition_rules
    }
    verdicts = [
        _health(work, x, (x.resource_meta.group, x.resource_meta.resource) in ruled) for x in manifests
    ]
    worst = min(verdicts, key=lambda x: (x.state is not State.FAILED, x.state is State.SUCCEEDED))
    if worst.state is State.PROGRESSING or not ruled:
        return worst
    return Verdict(
        worst.state, worst.cause, True, settle=SETTLE_SECONDS + len(manifests) * SECONDS_PER_OBJECT
    )


def identity_of(meta: ResourceMeta) -> Identity:
    return meta.group, meta.kind, meta.namespace, meta.name


def _unapplied(work: ManifestWork, applied: Condition, variant: Variant) -> Verdict:
    failures = [
        (manifest.resource_meta, each.message.removeprefix("Failed to apply manifest: "))
        for manifest in work.status.resource_status.manifests
        for each in manifest.conditions
        if each.type == "Applied" and each.status != "True" and is_fresh(each, work)
    ]
    if not failures and _PASSING.search(applied.message):
        return Verdict(State.PROGRESSING, f"waiting to apply it: {applied.message}")
    if not failures:
        return Verdict(State.FAILED, applied.message or "it is not applied", settle=_settle(applied.message))
    lasting = [(meta, message) for meta, message in failures if not _may_pass(meta, message, variant)]
    (meta, message), *others = lasting or failures
    cause = f"{title(identity_of(meta))}: {briefly(message)}" + (
        f" (and {len(others)} more)" if others else ""
    )
    if lasting:
        return Verdict(State.FAILED, cause, settle=min(_settle(message) for _, message in lasting))
    return Verdict(State.PROGRESSING, f"waiting to apply {cause}")


def _settle(message: str) -> float:
    return DENIAL_SECONDS if "is forbidden: User" in message else SETTLE_SECONDS


def _may_pass(meta: ResourceMeta, message: str, variant: Variant) -> bool:
    """Whether time, or another part of the release, can mend this. It then has until the deadline."""
    if missing := _NO_NAMESPACE.search(message):
        return missing[1] in variant.namespaces
    if _NO_KIND.search(message):
        return variant.installs_kinds and is_custom(meta.group)
    return bool(_PASSING.search(message))


def _health(work: ManifestWork, manifest: ManifestStatus, ruled: bool) -> Verdict:
    conditions = {each.type: each for each in manifest.conditions}

    def because(state: State, cause: str, condition: Condition | None = None) -> Verdict:
        since = (condition and changed_at(condition)) or 0
        return Verdict(state, f"{title(identity_of(manifest.resource_meta))}: {cause}", True, since)

    if (available := conditions.get("Available")) is None:
        return because(State.PROGRESSING, "it has not been read yet")
    progressing, degraded = conditions.get("Progressing"), conditions.get("Degraded")
    if available.status != "True":
        # A Job with a time to live can finish and go between two of the agent's reads.
        if available.status == "False" and _had_time_to_live(work, manifest.resource_meta):
            failed = degraded and degraded.status == "True" and is_fresh(degraded, work)
            return because(State.FAILED, "it failed") if failed else _HEALTHY
        return because(State.PROGRESSING, "it does not exist", available)
    if not ruled:
        return _HEALTHY
    if not (progressing and degraded and is_fresh(progressing, work) and is_fresh(degraded, work)):
        return because(State.PROGRESSING, "it has not been judged in this revision")
    for each in (progressing, degraded):
        if each.reason != "ConditionRuleEvaluated":
            return because(State.FAILED, f"its {each.type} rule is broken: {each.message}")
    if degraded.status != "False":
        return because(State.FAILED, progressing.message)
    return (
        _HEALTHY
        if progressing.status == "False"
        else because(State.PROGRESSING, progressing.message, progressing)
    )


def _had_time_to_live(work: ManifestWork, meta: ResourceMeta) -> bool:
    manifests = work.spec.workload.manifests[meta.ordinal : meta.ordinal + 1]
    return (meta.group, meta.kind) == ("batch", "Job") and any(
        b'"ttlSecondsAfterFinished"' in bytes(each) for each in manifests
    )
