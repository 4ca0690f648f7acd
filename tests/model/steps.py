"""Draws the steps, takes them with the real commands, and tells the model of those that were accepted."""

import json
from collections import Counter
from contextlib import suppress

from muster.admin.waiting import WaitTimeout
from muster.api.release import RELEASE_NAMESPACE, RELEASES
from muster.errors import MusterError, UsageError
from tests.model.model import Targets
from tests.model.versions import CLAIMS, CLUSTERS, draw_version, title, version_in
from tests.model.world import HUB

ENVS = ("prod", "dev")
DEADLINE_SECONDS = 3600
STAGES = (["--no-stages"], ["--no-stages"], ["--canary", 1], ["--canary", 1, "--approval"], ["--waves", 1])


class Steps:
    def __init__(self, world, watches, models, envs, random):
        self._world, self._watches, self._models, self._envs, self._random = (
            world,
            watches,
            models,
            envs,
            random,
        )
        self.counts, self.refused, self.log = Counter(), Counter(), []
        self._applied = {
            name: [] for name in models
        }  # The versions of the release since it was last deleted.
        self._needs_claims = set()  # Releases with a version that fails only as long as a claim exists.

    async def take_one(self):
        """A command that is refused, as a rollback is while the hub is down, does not count as a step."""
        while True:
            model = self._random.choice(list(self._models.values()))
            choices = self._choices(model)
            (step,) = self._random.choices(list(choices), list(choices.values()))
            kind = step.__name__.lstrip("_")
            try:
                await step(model)
            except UsageError:
                raise
            except MusterError as error:
                self.refused[kind] += 1
                self._note(model.name, f"refused: {error}")
            else:
                self.counts[kind] += 1
                return

    def _choices(self, model):
        """The steps that make sense now, with their weights."""
        release = model.requested and self._watches.releases.get(model.name, RELEASE_NAMESPACE)
        choices = {self._apply: 28, self._relabel: 6, self._restart_hub: 3, self._restart_agent: 3}
        if model.listed_uids:
            choices[self._prune] = 10
        if model.requested:
            choices |= {self._reapply: 12, self._delete: 4}
            choices |= {self._resume: 50} if model.paused else {self._pause: 5}
        if release and len(release.status.history) > 1:
            choices[self._rollback] = 12
        if release and release.status.approval:
            choices[self._approve] = 40
        if release and release.status.removal and release.status.removal.token:
            choices[self._confirm_removal] = 60
        return choices

    async def _apply(self, model):
        number = len(model.versions) + 1
        version = model.versions[number] = draw_version(self._random, model.name, number)
        cluster = self._random.choice(CLUSTERS)
        present = self._watches.objects[model.name, cluster]
        claim = title(CLAIMS.kind, model.name, "data-a")
        lasting = claim in present and claim in version.objects and not model.may_lose_data
        if lasting and not version.faults and self._random.random() < 0.3:
            target = {"kind": CLAIMS.kind, "name": "data-a"}
            version.add_fault("immutable", [cluster], target, {"accessModes": ["ReadWriteMany"]})
        await self._send(model, version, retarget=self._random.random() < 0.4)

    async def _reapply(self, model):
        """A retry, a promotion to other clusters, or a return to earlier content."""
        await self._send(
            model, self._random.choice([model.requested, *self._applied[model.name][-3:]]), retarget=True
        )

    async def _send(self, model, version, *, retarget):
        random, flags = self._random, ["--no-wait", "--deadline", f"{DEADLINE_SECONDS}s"]
        targets = self._draw_targets() if retarget or not model.requested else None
        prune, rolls_back = bool(targets) and random.random() < 0.4, random.random() < 0.8
        immutable = "immutable" in version.faults.values()
        flags += [*(targets.flags() if targets else ()), *["--prune"] * prune]
        flags += ["--on-failure", "rollback" if rolls_back else "halt"]
        flags += ["--replace"] * (immutable or random.random() < 0.1)
        flags += random.choice(STAGES) if random.random() < 0.4 else []
        base = self._world.folder / f"{model.name}-v{version.number}"
        manifests, patches = base.with_suffix(".json"), base.with_suffix(".patches")
        manifests.write_text("\n".join(map(json.dumps, version.manifests)))
        patches.write_text(json.dumps(version.patches))
        inputs = ["-f", manifests, *(["--patch", patches] if version.patches else ["--no-patches"])]
        self._note(model.name, f"apply {version} {flags[3:]} {version.faults} {sorted(version.objects)}")
        await self._world.muster("apply", model.name, *inputs, *flags)
        if not model.requested:
            self._applied[model.name] = []
            self._needs_claims.discard(model.name)
        if immutable:
            self._needs_claims.add(model.name)
        self._applied[model.name].append(version)
        model.applied(version, targets, prune=prune, rolls_back=rolls_back, approval="--approval" in flags)

    def _draw_targets(self):
        named = tuple(sorted(self._random.sample(CLUSTERS, self._random.randint(1, 2))))
        return self._random.choice([Targets(), Targets(named), Targets(env=self._random.choice(ENVS))])

    async def _rollback(self, model):
        history = self._watches.releases.get(model.name, RELEASE_NAMESPACE).status.history
        to = ["--to", self._random.choice(history).number] if self._random.random() < 0.4 else []
        await self._run(model, "rollback", "--no-wait", *to)
        release = await self._world.hub.get(RELEASES, model.name, RELEASE_NAMESPACE)
        model.rolled_back(version_in(model, release.spec.content.source), named=bool(to))
        self._note(model.name, f"which is {model.requested}")

    async def _approve(self, model):
        await self._run(model, "approve")

    async def _confirm_removal(self, model):
        await self._run(model, "approve", "--removal")

    async def _pause(self, model):
        await self._run(model, "pause", "--no-wait")
        model.set_paused(True)

    async def _resume(self, model):
        await self._run(model, "resume", "--no-wait")
        model.set_paused(False)

    async def _delete(self, model):
        with_data = self._random.random() < 0.5
        await self._run(model, "delete", "--no-wait", *["--delete-data"] * with_data)
        model.deleted(with_data=with_data)

    async def _prune(self, model):
        with_data = self._random.random() < 0.6 and model.name not in self._needs_claims
        model.data_pruned |= with_data  # First, as it may fail after some of its requests.
        # Without --clusters, it also prunes the dropped objects that wait for a revision's health.
        where = self._random.choice([[], ["--clusters", ",".join(CLUSTERS)]])
        with suppress(WaitTimeout):  # The request stays, and races the next steps.
            await self._run(
                model, "prune", "--yes", "--timeout", "0.3s", *where, *["--delete-data"] * with_data
            )

    async def _relabel(self, _model):
        names, env = self._random.sample(CLUSTERS, self._random.randint(1, 2)), self._random.choice(ENVS)
        self._note("", f"label {names} env={env}")
        await self._world.muster("label", *names, f"env={env}", "--yes")
        self._envs |= dict.fromkeys(names, env)
        for model in self._models.values():
            model.relabelled(self._envs)

    async def _restart_hub(self, _model):
        await self._toggle(HUB)

    async def _restart_agent(self, _model):
        await self._toggle(self._random.choice(CLUSTERS))

    async def _toggle(self, process):
        """Half of the time it stays down, at most until the round ends."""
        if process not in self._world.stopped:
            self._note("", f"stop {process}")
            await self._world.stop(process)
            if self._random.random() < 0.5:
                return
        self._note("", f"start {process}")
        await self._world.start(process)

    async def _run(self, model, command, *flags):
        self._note(model.name, " ".join(map(str, (command, *flags))))
        await self._world.muster(command, model.name, *flags)

    def _note(self, app, text):
        self.log.append((app, text))
