"""Asks the gates of the wave that a release is checking, until they pass or fail. Watches the runs of their Jobs.

Only a Job's run is stored. After a restart the other gates are asked again.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from muster import clock
from muster.api.cluster import ManagedCluster
from muster.api.gates import Gate
from muster.api.hook_run import GATE, HOOK_RUN_SUMMARIES, HOOK_RUNS
from muster.api.meta import Object
from muster.api.release import RELEASES, Release
from muster.api.times import duration
from muster.errors import MusterError
from muster.manifests.compare import digest
from muster.manifests.hooks import TEST
from muster.releases import gates
from muster.releases.content import Content
from muster.releases.gates import PASSED, GateVerdict
from muster.releases.hook_runs import run_spec
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.runtime.tasks import map_concurrently
from muster.sources import http
from muster.sources.access import Access, read_secret

RETRY_SECONDS, ANSWER_SECONDS = 10, 20
MAX_ANSWER_BYTES = 4 * 1024 * 1024


@dataclass(frozen=True)
class GateCheck:
    release: Release
    revision: int
    wave: int
    gates: Sequence[Gate]
    clusters: Sequence[ManagedCluster]  # The wave's healthy ones.
    job_works: Mapping[str, Sequence[str]]  # The release's works on those of them that can run a Job.
    namespace: str  # For a Job that names none.
    team: str

    @property
    def id(self) -> str:
        return _check_id(self.release, self.revision)[:16] + str(self.wave)


@dataclass
class _Checking:
    check: GateCheck
    verdict: GateVerdict = gates.UNASKED
    refused_since: dict[int, float] = field(default_factory=dict)  # By the gate's index.


class GateRunner(Controller):
    name = "release-gates"
    workers = 4
    fair = True

    def __init__(self, hub: Manager) -> None:
        super().__init__()
        self._client, self._checks = hub.client, dict[str, _Checking | None]()
        self.on_verdict: Callable[[str], None] = lambda _: None
        self._runs = self.watch(hub.informers.of(HOOK_RUN_SUMMARIES, label=GATE), _release_of)
        self._runs_by_release = self._runs.index("gate", _release_of)
        self._releases = self.watch(hub.informers.of(RELEASES), when=lambda _: None)

    def ask(self, key: str, check: GateCheck | None) -> None:
        known = self._checks.get(key)
        if known and check and known.check.id == check.id:
            known.check = check
        elif known or check or key not in self._checks:
            self._checks[key] = _Checking(check) if check else None
            self.queue.add(key)

    def verdicts(self, release: Release, revision: int) -> dict[int, GateVerdict]:
        known = self._checks.get(release.key)
        is_current = known and _check_id(known.check.release, known.check.revision) == _check_id(
            release, revision
        )
        return {known.check.wave: known.verdict} if known and is_current else {}

    async def reconcile(self, key: str) -> float | None:
        if self._releases.get(key) is None:
            self._checks.pop(key, None)
        elif key not in self._checks:  # The release has not said yet whether it still needs its runs.
            return None
        known = self._checks.get(key)
        for run in self._runs_by_release[key]:
            if not (
                known
                and run.name.startswith(f"gate.{known.check.id}.")
                and run.metadata.namespace in known.check.job_works
            ):
                await self._runs.delete(run)
        if known is None:
            return None
        verdict = gates.worst(
            await map_concurrently(lambda index: self._ask(known, index), range(len(known.check.gates)))
        )
        if verdict != known.verdict:
            known.verdict = verdict
            self.on_verdict(key)
        return None if verdict is PASSED else RETRY_SECONDS

    async def _ask(self, known: _Checking, index: int) -> GateVerdict:
        gate = known.check.gates[index]
        try:
            verdict = await (
                self._run_job(known.check, index) if gate.job else self._ask_server(known.check, gate)
            )
        except MusterError as error:
            verdict = GateVerdict("Unanswered", str(error))
        if verdict.result != "No":
            known.refused_since.pop(index, None)
        elif clock.now() - known.refused_since.setdefault(index, clock.now()) >= duration(gate.fail_after):
            verdict = verdict._replace(result="Failed")
        verb = "has no answer" if verdict.result == "Unanswered" else "says no"
        return (
            verdict
            if verdict is PASSED
            else verdict._replace(cause=f"the gate {gate.name} {verb}: {verdict.cause}")
        )

    async def _ask_server(self, check: GateCheck, gate: Gate) -> GateVerdict:
        server = gate.prometheus or gate.http
        assert server
        secret = await read_secret(self._client, server.secret, check.release.metadata.namespace)
        urls = gates.urls_of(gate, check.clusters)

        async def ask(url: str) -> GateVerdict:
            # With a placeholder in the host, a cluster's claim could choose who gets the credentials.
            access, limit = (
                Access.of("/".join(server.url.split("/")[:3]) if secret else url, secret),
                MAX_ANSWER_BYTES if gate.prometheus else 0,
            )
            answer = await http.request(url, access, limit=limit, seconds=ANSWER_SECONDS, follow=False)
            verdict = (
                gates.judge_query(gate.prometheus, answer.status, answer.body)
                if gate.prometheus
                else gates.judge_status(answer.status)
            )
            where = f" for {urls[url]}" if urls[url] else ""
            return (
                verdict if verdict is PASSED else verdict._replace(cause=access.scrub(verdict.cause) + where)
            )

        return gates.worst(await map_concurrently(ask, urls, limit=8))

    async def _run_job(self, check: GateCheck, index: int) -> GateVerdict:
        name, key = f"gate.{check.id}.{index}", check.release.key
        if run := next(
            (
                x
                for x in self._runs_by_release[key]
                if x.name == name and x.metadata.namespace in check.job_works
            ),
            None,
        ):
            if run.status.phase == "Succeeded":
                return PASSED
            cause = f"on {run.metadata.namespace}, {run.status.message or 'its Job has not ended'}"
            return GateVerdict("Failed" if run.status.finished else "Unanswered", cause)
        if (cluster := next((x for x in check.clusters if x.name in check.job_works), None)) is None:
            raise MusterError("its Job needs a healthy cluster with Muster's agent")
        content = Content(2, [gates.job_of(check.gates[index], cluster, check.namespace)], [])
        spec = run_spec(content, TEST, check.job_works[cluster.name], check.release.spec.rollout, cluster)
        metadata = {"labels": {GATE: "true"}, "annotations": {GATE: key}}
        await self._runs.create(
            HOOK_RUNS.body(name, cluster.name, metadata, spec=replace(spec, team=check.team))
        )
        return GateVerdict("Unanswered", f"on {cluster.name}, its Job has not ended")


def _check_id(release: Release, revision: int) -> str:
    return digest(release.metadata.uid, revision, release.spec.rollout)


def _release_of(run: Object) -> list[str]:
    return [run.metadata.annotations.get(GATE, "")]
