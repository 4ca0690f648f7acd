"""One work's manifests on the cluster: applies each in order, and reports what it found."""

from collections.abc import Iterable
from dataclasses import dataclass

from muster import clock
from muster.agent.work import runs
from muster.agent.work.applier import Applier, Memo
from muster.agent.work.executor import Executor, ExecutorRefused
from muster.agent.work.ignore import IgnoreFieldError
from muster.agent.work.plan import Item, Planner, Ref
from muster.agent.work.records import Run, owner_reference
from muster.agent.work.records import runs as recorded_runs
from muster.agent.work.rules import evaluate_rules
from muster.agent.work.status import Outcome
from muster.agent.work.tracker import POLL_SECONDS, Slot, Tracker
from muster.api.conditions import find, is_true
from muster.api.work import KEEP_ADOPTED, AppliedManifestWork, ManifestWork
from muster.errors import MusterError
from muster.kube.absence import NotServed
from muster.kube.errors import NotFound, Unreachable
from muster.manifests import order
from muster.runtime import logs
from muster.runtime.backoff import backoff
from muster.runtime.leader import NotLeader

MAX_RETRY_SECONDS = 30


@dataclass(slots=True)
class _Failure:
    error: Exception
    count: int
    retry_at: float
    version: int  # The object's version then. A change to it is a reason to try again at once.


class Delivery:
    """Lives as long as its work, and remembers what spares the next pass its requests."""

    def __init__(self, work: ManifestWork, planner: Planner, tracker: Tracker) -> None:
        self.uid = work.metadata.uid
        self.executor = Executor(tracker.client, work)
        self.slots: list[Slot] = []
        self.due: float | None = None  # The monotonic time at which a pass is needed even if nothing changes.
        self.stalls = 0
        self._planner, self._tracker = planner, tracker
        self._memos: dict[Ref, Memo] = {}
        self._failures: dict[int, _Failure] = {}
        self._awaited: set[object] = set()
        self._edition: object = None
        self._inherited: dict[str, Run] = {}
        self._stalled_until = 0.0

    def begin(self, work: ManifestWork) -> None:
        """Any edit, even of an annotation, has failed manifests tried again at once."""
        edition = work.metadata.generation, work.metadata.annotations, work.metadata.labels
        if edition != self._edition:
            self._edition, self._failures, self._awaited, self.stalls = edition, {}, set(), 0
            self.executor = Executor(self._tracker.client, work)
        self.slots, self.due = [], None

    def again_in(self, seconds: float) -> None:
        at = clock.monotonic() + seconds
        self.due = at if self.due is None else min(self.due, at)

    def stall(self) -> None:
        """Notes a pass that waits for something unwatched. Passes that other events cause do not count."""
        now = clock.monotonic()
        if now >= self._stalled_until or not self.stalls:
            self.stalls += 1
            self._stalled_until = now + backoff(self.stalls, 0.2, MAX_RETRY_SECONDS)
        self.again_in(self._stalled_until - now)

    def inherit(self, owned: Iterable[Ref], finished: dict[str, Run]) -> None:
        """Carries what a record knew over to the one that replaces it."""
        for ref in owned:
            self._memos.setdefault(ref, Memo()).owned = True
        self._inherited = finished

    async def apply(
        self, work: ManifestWork, items: list[Item], record: AppliedManifestWork, *, fresh: bool
    ) -> list[Outcome]:
        """`fresh` says that the record was only just made. The outcomes are in the order of the items."""
        self._memos = {item.ref: self._memos.get(item.ref) or Memo() for item in items}
        known = _reported_runs(work, items) | self._inherited | recorded_runs(record)
        if not fresh:
            self._inherited = {}
        outcomes = [Outcome(item, run=known.get(str(item.ref))) for item in items]
        for outcome in sorted(outcomes, key=lambda each: order.rank(each.item.body["kind"])):
            await self._deliver(work, outcome, record, fresh)
        return outcomes

    async def _deliver(
        self, work: ManifestWork, outcome: Outcome, record: AppliedManifestWork, fresh: bool
    ) -> None:
        item, slot = outcome.item, None
        if item.resource is not None:
            slot = self._tracker.slot(work.name, item.resource, item.name, item.namespace)
            self.slots.append(slot)
        failure = self._failures.pop(item.ordinal, None)
        if (
            not failure
            or clock.monotonic() >= failure.retry_at
            or failure.version != (slot.version if slot else 0)
        ):
            try:
                if item.error or slot is None:
                    raise MusterError(item.error)
                await self._apply(work, outcome, slot, record, fresh)
                failure = None
            except (Unreachable, NotLeader):
                raise
            except Exception as error:
                if not isinstance(error, MusterError):
                    logs.failure("cannot apply a manifest", error, work=work.name, manifest=item.title)
                if isinstance(error, NotFound | NotServed):  # Perhaps its CRD has gone.
                    self._planner.discovery.forget(item.body["apiVersion"])
                count = failure.count + 1 if failure else 1
                failure = _Failure(
                    error, count, clock.monotonic() + backoff(count, 0.1, MAX_RETRY_SECONDS), 0
                )
        if failure:
            outcome.error = explain(failure.error)
            if isinstance(failure.error, IgnoreFieldError):
                outcome.reason = "AppliedManifestSSAIgnoreFieldError"
        if slot is not None:
            await self._observe(outcome, slot, failure.error if failure else None)
        if failure:
            failure.version = slot.version if slot else 0
            self._failures[item.ordinal] = failure
            self.again_in(failure.retry_at - clock.monotonic())

    async def _apply(
        self, work: ManifestWork, outcome: Outcome, slot: Slot, record: AppliedManifestWork, fresh: bool
    ) -> None:
        item = outcome.item
        await self.executor.check_apply(item)
        if item.new_kind and item.resource not in self._awaited:
            self._awaited.add(item.resource)  # Once, so that a broken CRD does not slow every pass.
            await self._planner.await_kind(item)
        over = False
        if outcome.run is not None:
            live, last = await slot.read(), slot.last
            over = runs.is_over(
                item, outcome.run, slot.json(live) if live else None, slot.json(last) if last else None
            )
        keep_adopted = work.metadata.annotations.get(KEEP_ADOPTED) == "true"
        applier = Applier(
            item, slot, self._memos[item.ref], owner_reference(record), keep_adopted=keep_adopted
        )
        await applier.apply(probably_absent=fresh and outcome.run is None, finished=over)

    async def _observe(self, outcome: Outcome, slot: Slot, error: Exception | None) -> None:
        item, memo = outcome.item, self._memos[outcome.item.ref]
        try:
            if isinstance(error, ExecutorRefused):
                raise error
            # Whatever else went wrong, nothing may be reported that the executor could not read itself.
            await self.executor.check(item.ref, slot.resource.version, "get")
            document = await slot.read()
        except (Unreachable, NotLeader):
            raise
        except MusterError as refusal:
            outcome.unreadable = str(refusal)
            return
        outcome.live = slot.json(document) if document else None
        if document is None and outcome.run and slot.last:
            outcome.last = slot.json(slot.last)
        seen = outcome.live or outcome.last
        outcome.ruled = evaluate_rules(seen, item.condition_rules) if seen else []
        if error is None and item.strategy.type != "ReadOnly":
            outcome.run = runs.progress(item, outcome.run, seen, outcome.ruled)
        outcome.adopted, outcome.polled = memo.adopted, slot.watch.problem
        if outcome.polled:
            self.again_in(POLL_SECONDS)
        now, contest = clock.monotonic(), memo.contest
        if contest.is_on(now):
            outcome.contest = f"{contest.cause}; repairs are slowed down"
            self.again_in((contest.next_repair_at if now < contest.next_repair_at else contest.ends_at) - now)


def explain(error: Exception) -> str:
    """Anything but a known cause is a fault of ours, most likely met in a manifest of an unusual shape."""
    return str(error) if isinstance(error, MusterError) else f"the agent could not handle it: {error!r}"


def _reported_runs(work: ManifestWork, items: list[Item]) -> dict[str, Run]:
    """What the work's status calls Complete has run, even if another agent saw it and kept no record of runs."""
    complete = {
        each.resource_meta.ordinal
        for each in work.status.resource_status.manifests
        if (found := find(each.conditions, "Complete"))
        if found.status == "True" and found.observed_generation == work.metadata.generation
        if is_true(each.conditions, "Applied")
    }
    return {str(item.ref): Run(item.digest, "Succeeded") for item in items if item.ordinal in complete}
