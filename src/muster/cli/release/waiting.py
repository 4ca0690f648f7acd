"""Tells how a rollout or a removal goes while a command waits for it, and how it ended."""

import time
from collections.abc import Collection

from muster.admin.releases import control
from muster.admin.releases.record import works_of
from muster.admin.releases.watch import LAG_SECONDS, follow, has_ended
from muster.api.release import Release
from muster.cli.options import LegacyOptions
from muster.cli.output import note, say
from muster.cli.release.apply import hint_for, listed
from muster.cli.tally import Tally
from muster.errors import MusterError
from muster.kube.client import Client

APPLIED_SECONDS, HEALTHY_SECONDS = 120, 1800


async def for_rollout(
    hub: Client,
    release: Release,
    options: LegacyOptions,
    expected: int = 0,
    *,
    pruning: bool = False,
    confirm: bool = False,
) -> None:
    """`expected` is how many clusters the command found, which the Placement may not have chosen yet."""
    spec, began = release.spec, time.monotonic()
    staged = (spec.rollout.stages or spec.rollout.soak != "0") and not (
        spec.content and spec.content.restores
    )
    healthy = bool(staged) or options.wait_healthy
    teller, last = _Teller(healthy), release

    async def done(latest: Release | None) -> bool:
        nonlocal last
        if latest is None:
            return False
        if (latest.spec.content, latest.spec.attempt) != (spec.content, spec.attempt):
            raise MusterError(f"someone else has changed {release.name} meanwhile")
        last, status = latest, latest.status
        if (
            (status.counts.total < expected or not status.counts.total)
            and status.stages
            and time.monotonic() - began < LAG_SECONDS
        ):
            return False
        teller.tell(latest)
        unconfirmed = status.removal and status.removal.token
        if unconfirmed and confirm and unconfirmed not in latest.metadata.annotations.values():
            await control.confirm_removal(hub, latest.name, latest.metadata.namespace)
        leaving = pruning and status.leaving and (confirm or not unconfirmed)
        return has_ended(latest, healthy=healthy) and not (
            leaving and status.phase in ("Healthy", "Progressing")
        )

    timeout = (
        (HEALTHY_SECONDS if healthy else APPLIED_SECONDS) if options.timeout is None else options.timeout
    )
    await follow(hub, release, done, timeout)
    conclude(last, pruning=pruning)


async def for_removal(
    hub: Client, release: Release, clusters: Collection[str], tally: Tally, timeout: float
) -> None:
    causes = dict.fromkeys(clusters, "")

    async def done(latest: Release | None) -> bool:
        status = latest.status if latest else None
        present = {each.name: each for each in status.clusters} if status else {}
        if causes.keys() - present.keys() and not (status and status.unlisted and status.leaving):
            left = await works_of(hub, release.name, release.metadata.namespace) if status else {}
            for cluster in sorted(causes.keys() - left.keys()):
                del causes[cluster]
                tally.add(cluster, None)
        causes.update({name: present[name].cause for name in causes.keys() & present.keys()})
        if causes and latest and latest.spec.paused and not latest.deleting:
            raise MusterError(f"{latest.name} is paused, so it goes only after `muster resume {latest.name}`")
        return not causes and not (latest and latest.deleting)

    try:
        await follow(hub, release, done, timeout)
    except MusterError as error:
        if cause := next((causes[name] for name in sorted(causes) if causes[name]), ""):
            waited = str(error).partition(":")[0] if str(error).startswith("not done") else str(error)
            raise MusterError(
                f"{release.name} has not gone from {listed(causes)}: {waited}: {cause}"
            ) from None
        raise


def conclude(release: Release, *, pruning: bool = False) -> None:
    """Raises unless the release stands as a user would wish."""
    name, status = release.name, release.status
    if status.phase == "Paused":
        raise MusterError(f"{name} is recorded, but paused; `muster resume {name}` delivers it")
    nowhere = status.counts.failed and not status.counts.healthy
    if nowhere or status.phase in ("Failed", "Blocked", "RollingBack", "RolledBack"):
        raise MusterError(f"{name}: {status.message}{hint_for(status.message)}")
    if failed := {each.name: each.cause for each in status.clusters if each.state == "Failed"}:
        cause = failed[min(failed)]
        if release.spec.rollout.max_failures in (0, "0", "0%"):
            raise MusterError(f"{name} fails on {listed(failed)}: {cause}{hint_for(cause)}")
        note(f"{name} fails on {listed(failed)}, which --max-failures allows: {cause}")
    away = {x.name: x.cause for x in status.clusters if x.state == "Unreachable" and not x.applied}
    if status.phase == "AwaitingApproval":
        say(f"{status.message}. Go on with `muster approve {name}`.")
    elif away := {cluster: cause for cluster, cause in away.items() if "does not accept" not in cause}:
        raise MusterError(
            f"{name} is not applied on {listed(away)}: {away[min(away)]}; it is applied when the cluster is back"
        )
    elif status.phase == "Progressing":
        say(f"Revision {status.revision} is applied. `muster status {name} --watch` follows its health.")
    else:
        say(f"{status.message}.")
    if status.removal and status.removal.waiting:
        message = (
            f"{name} stays on {status.removal.waiting} of its {status.removal.of} clusters until you confirm"
            f" with `muster approve {name} --removal`"
        )
        if pruning:
            raise MusterError(message)
        note(f"{message}.")


class _Teller:
    def __init__(self, healthy: bool) -> None:
        self._healthy, self._tally = healthy, Tally(0, "healthy" if healthy else "applied")
        self._said: set[object] = set()

    def tell(self, release: Release) -> None:
        status = release.status
        self._tally.total = status.counts.total
        if status.target_revision != status.revision:
            return self._once(
                "back", f"  Revision {status.revision} failed; returning to revision {status.target_revision}"
            )
        for each in status.clusters:
            ended = each.state == "Healthy" if self._healthy else each.applied
            if each.stage and each.name not in self._tally.seen and (ended or each.state == "Failed"):
                self._tally.add(each.name, MusterError(each.cause) if each.state == "Failed" else None)
            elif each.state == "Progressing" and each.cause.startswith("waiting") and not status.unlisted:
                self._once((each.name, each.cause[:60]), f"  {each.name}: {each.cause}")
        for stage in status.stages:
            if stage.state == "Soaking":
                self._once(stage.name, f"  {stage.name}: soaking until {stage.soak_ends}")

    def _once(self, key: object, line: str) -> None:
        if key not in self._said:
            self._said.add(key)
            say(line)
