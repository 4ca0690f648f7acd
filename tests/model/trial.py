"""Takes rounds of steps that race each other, and after each round waits until the status agrees with the clusters."""

import asyncio
import time
from collections import Counter
from contextlib import asynccontextmanager
from random import Random

from muster import clock
from muster.api.kept import KEPT
from muster.api.release import RELEASE_NAMESPACE, RELEASES
from tests.model.agreement import AwaitsDeadline, Comparison, Unsettled
from tests.model.model import DISAGREES, ReleaseModel, Violation
from tests.model.steps import DEADLINE_SECONDS, Steps
from tests.model.versions import CLAIMS, CLUSTERS, WIDGETS, claim, title
from tests.model.watches import FOREIGN_LABEL, Watches
from tests.model.world import running
from tests.support.waiting import WAIT_SECONDS

STEPS_PER_RELEASE = 3  # In a round, on average.
# Real seconds between two steps. Most come before the last one has taken effect, and some after.
GAPS = (0, 0, 0.02, 0.05, 0.1, 0.3)
# While it waits, the clock runs 20 times as fast. That is slow enough for no sound version to miss its deadline.
POLL_SECONDS, JUMP_SECONDS = 0.1, 2
PATIENCE_SECONDS = min(WAIT_SECONDS, 120)
LOGGED_STEPS = 40


class Trial:
    def __init__(self, world, names, seed):
        envs = dict(zip(CLUSTERS, ("prod", "prod", "dev"), strict=True))
        self._world, self._envs, self._random = world, envs, Random(f"pace {seed}")
        self._models = {name: ReleaseModel(name, envs) for name in names}
        self._watches = Watches(world, self._models)
        self.steps = Steps(world, self._watches, self._models, envs, Random(f"steps {seed}"))
        self.reached = Counter()  # What the quiet points have had in them.

    async def begin(self):
        await self._watches.start(self._world.background)
        for cluster, env in self._envs.items():
            await self._world.muster("label", cluster, f"env={env}")

    async def run(self, steps):
        """Goes on until this many have been taken in all."""
        try:
            while (left := steps - self.steps.counts.total()) > 0:
                await self._round(min(left, STEPS_PER_RELEASE * len(self._models)))
        except Violation as violation:
            violation.add_note(self._describe(violation.app))
            raise

    async def _round(self, steps):
        for _ in range(steps):
            await self.steps.take_one()
            await asyncio.sleep(self._random.choice(GAPS))
            clock.current().advance(self._random.choice((0, 0, 1, 4, 11)))
        for process in sorted(self._world.stopped):
            await self._world.start(process)
        try:
            comparisons = await self._settle()
        finally:  # What went wrong on the way says more than where it ended.
            for model in self._models.values():
                model.check_history()
        self.steps.log.append(("", "quiet point"))
        for comparison in comparisons:
            await self._rest(comparison)

    async def _settle(self):
        hub, watches, end = self._world.hub, self._watches, time.monotonic() + PATIENCE_SECONDS
        while True:
            comparisons, problems = self._compare(watches.releases, watches.kept)
            if all(isinstance(problem, AwaitsDeadline) for problem in problems.values()):
                # The watches may not show the last step yet.
                comparisons, problems = self._compare(await hub.list(RELEASES), await hub.list(KEPT))
            if not problems:
                return comparisons
            others = {app: x for app, x in problems.items() if not isinstance(x, AwaitsDeadline)}
            if time.monotonic() > end:
                raise Violation(DISAGREES, *next(iter((others or problems).items())))
            clock.current().advance(JUMP_SECONDS if others else DEADLINE_SECONDS)
            await (asyncio.sleep(POLL_SECONDS) if others else self._after_deadline(end))

    async def _after_deadline(self, end):
        """Another jump before the hub has acted on this one would take its rollbacks past their deadlines."""
        watches = self._watches
        while time.monotonic() < end:
            problems = self._compare(watches.releases, watches.kept)[1]
            if not problems or not all(isinstance(x, AwaitsDeadline) for x in problems.values()):
                return
            await asyncio.sleep(POLL_SECONDS)

    def _compare(self, releases, kept):
        comparisons, problems = (
            [Comparison(x, self._watches, releases, kept) for x in self._models.values()],
            {},
        )
        for comparison in comparisons:
            try:
                comparison.check()
            except Unsettled as problem:
                problems[comparison.model.name] = problem
        return comparisons, problems

    async def _rest(self, comparison):
        model, status = comparison.model, comparison.release and comparison.release.status
        succeeded = bool(status and status.phase == "Healthy")
        model.came_to_rest(
            comparison.healthy, comparison.absent, comparison.kept.values(), succeeded=succeeded
        )
        self.reached[f"phase {status.phase}" if status else "deleted"] += 1
        self.reached.update(f"cluster {entry.state}" for entry in (status.clusters if status else ()))
        self.reached.update(f"kept {name.split()[0]}" for _, name in comparison.kept)
        for cluster, version in comparison.healthy.items():
            await self._add_foreign_claims(model.name, cluster, version)

    async def _add_foreign_claims(self, app, cluster, version):
        """As an operator would. Only at rest, since no check can cover a claim that is made after it."""
        present, vault = self._watches.objects[app, cluster], f"{app}-vault"
        for parent, namespace in (
            (title(WIDGETS.kind, app, "db"), app),
            (title("Namespace", "", vault), vault),
        ):
            missing = parent in version.objects and title(CLAIMS.kind, namespace, "foreign") not in present
            if missing and self._random.random() < 0.7:
                uid = present[parent].uid
                owner = {"apiVersion": WIDGETS.api_version, "kind": WIDGETS.kind, "name": "db", "uid": uid}
                owners = [owner] if namespace == app else []
                body = claim("foreign", namespace, labels={FOREIGN_LABEL: uid}, ownerReferences=owners)
                await self._world.clusters[cluster].create(CLAIMS, body)

    def _describe(self, app):
        lines = [text for name, text in self.steps.log if name in ("", app)][-LOGGED_STEPS:]
        if release := self._watches.releases.get(app, RELEASE_NAMESPACE):
            status = release.status
            lines += map(
                str, (status.phase, status.message, status.removal, *status.history, *status.clusters)
            )
        for work in self._watches.works:
            if work.name.partition(".")[0] == app:
                conditions = [
                    (x.type, x.status, x.observed_generation, x.message) for x in work.status.conditions
                ]
                lines.append(
                    f"{work.key} {work.metadata.generation} {work.metadata.annotations} {conditions}"
                )
        for cluster in CLUSTERS:
            present = self._watches.objects[app, cluster].values()
            lines.append(f"{cluster} has { {seen.title: seen.version for seen in present} }")
        return "\n".join([f"After {self.steps.counts.total()} steps:", *lines])


@asynccontextmanager
async def trial(etcd, folder, seed, releases):
    """It needs a MovableClock. The seed fixes the draws, and how the steps interleave is up to the machine."""
    names = [f"app{number}" for number in range(releases)]
    async with running(etcd, folder, names) as world:
        made = Trial(world, names, seed)
        await made.begin()
        yield made
