"""Compares what the hub says of one release with the model, and with what is on the clusters."""

import json

from muster.agent.work.work_cache import is_unread
from muster.api.release import APPROVED, REMOVAL_CONFIRMED
from tests.model.versions import CLUSTERS, VERSION_LABEL, marker, title, title_of, version_in
from tests.model.watches import app_of

MAY_BE_KEPT = ("PersistentVolumeClaim ", "Namespace ", "Widget ")


class Unsettled(Exception):
    """It is a violation only if it lasts."""


class AwaitsDeadline(Unsettled):
    """The release waits only for clusters on which its version will never be healthy."""


def require(holds, problem):
    if not holds:
        raise Unsettled(problem)


class Comparison:
    def __init__(self, model, watches, releases, kept_lists):
        self.model, self._watches = model, watches
        self.release = next((release for release in releases if release.name == model.name), None)
        self._lists = [kept for kept in kept_lists if app_of(kept) == model.name]
        self._entries = {entry.name: entry for entry in self.release.status.clusters} if self.release else {}
        # By cluster and title: the UID.
        self.kept = {
            (kept.metadata.namespace, title(entry.kind, entry.namespace, entry.name)): entry.uid
            for kept in self._lists
            for entry in kept.spec.objects
        }

    @property
    def healthy(self):
        return {x.name: self._version(x.revision) for x in self._entries.values() if x.state == "Healthy"}

    @property
    def absent(self):
        return [name for name in CLUSTERS if name not in self._entries]

    def check(self):
        require(bool(self.release) == bool(self.model.requested), "the release is not gone, or is missing")
        require(not any(kept.spec.prune for kept in self._lists), "a prune request has not been answered")
        if self.release:
            self._check_progress()
            self._check_phase()
            shown = {(kept.cluster, kept.object) for kept in self.release.status.kept}
            require(shown == self.kept.keys(), f"the status lists {shown} as kept, and not {set(self.kept)}")
        for cluster in CLUSTERS:
            self._check_cluster(cluster)

    def _version(self, number):
        found = [revision for revision in self.release.status.history if revision.number == number]
        require(found, f"revision {number} is not in the history")
        return version_in(self.model, found[0].source)

    def _check_progress(self):
        model, status, notes = self.model, self.release.status, self.release.metadata.annotations
        require(self.release.observed and status.history, "the hub has not seen the last change")
        require(self._version(status.revision) is model.requested, f"the newest is not {model.requested}")
        selected = {name for name, entry in self._entries.items() if entry.stage}
        require(selected == model.selected, f"it selects {selected}, and not {model.selected}")
        require((status.phase == "Paused") == model.paused and not status.pausing, "the pause differs")
        if model.paused:
            return
        require(notes.get(APPROVED) != status.approval, "an approval has not been acted on")
        token = status.removal.token if status.removal else ""
        require(notes.get(REMOVAL_CONFIRMED) != token, "a confirmation has not been acted on")
        if busy := [entry for entry in self._entries.values() if entry.state == "Progressing"]:
            doomed = all(
                x.step == "Verifying" and self._version(x.revision).faults.get(x.name) == "unhealthy"
                for x in busy
            )
            raise (AwaitsDeadline if doomed else Unsettled)(f"{busy[0].name} is still progressing")

    def _check_phase(self):
        model, phase = self.model, self.release.status.phase
        everywhere = self.healthy == dict.fromkeys(model.selected, model.requested)
        if model.paused:
            return
        if phase in ("Failed", "RolledBack", "Degraded"):
            require(model.has_fault_where_aimed(model.requested), f"it is {phase}, but nothing is wrong")
            require(phase == "RolledBack" or not everywhere, f"it is {phase}, but all clusters are healthy")
        elif not model.selected:
            require(phase == "Blocked", f"it is {phase} with no cluster")
        elif not (model.late_approval and phase == "AwaitingApproval"):
            require(phase == ("Healthy" if everywhere else "AwaitingApproval"), f"it is {phase}")

    def _check_cluster(self, cluster):
        model, entry = self.model, self._entries.get(cluster)
        present = self._watches.objects[model.name, cluster]
        works = [work for work in self._watches.works.by_namespace()[cluster] if app_of(work) == model.name]
        require(not any(x.deleting for x in (*present.values(), *works)), f"{cluster} is still deleting")
        listed = {name: uid for (where, name), uid in self.kept.items() if where == cluster}
        for name, uid in listed.items():
            require(name in present and present[name].uid == uid, f"{name} is listed, and not on {cluster}")
            require(name.startswith(MAY_BE_KEPT), f"{name} is kept on {cluster}, and holds no data")
        own = {name for name, seen in present.items() if not seen.goes_with}
        if model.data_deleted:
            left = [name for name in own if not name.startswith("Namespace ")]
            require(not left, f"{left} on {cluster} have outlived --delete-data")
        require(bool(works) == bool(entry and entry.revision), f"the status and works of {cluster} differ")
        if entry and entry.state == "Healthy":
            self._check_healthy(entry, present, own, listed)
        if model.paused:  # An agent stops wherever it is.
            return
        for work in works:
            reported = (x.observed_generation for x in work.status.conditions if x.type == "Applied")
            require(work.metadata.generation in reported, f"the agent has not reported on {work.key}")
        require(not any(map(is_unread, works)), f"the content of a work of {cluster} cannot be read")
        manifests = (json.loads(bytes(raw)) for work in works for raw in work.spec.workload.manifests)
        sent = {title_of(x): int(x["metadata"].get("labels", {}).get(VERSION_LABEL, 0)) for x in manifests}
        named = {name for name in own if entry and f" {name.split()[1]}: it is kept until" in entry.cause}
        leaked = own - listed.keys() - sent.keys() - named
        require(not leaked, f"{leaked} on {cluster} are neither wanted nor listed")
        if entry:
            self._check_state(entry)
        if works and entry.state != "Healthy":
            version = self._version(entry.revision)
            # A rollout or a removal can be stopped between two works of a cluster.
            if all(sent.get(name) in (0, version.number) for name in version.objects):
                seen = present.get(marker(model.name))
                require(seen and seen.version == version.number, f"{cluster} does not have {version}")
                extra = (
                    own - listed.keys() - version.objects - named
                )  # After `prune`, the agent may hold one back.
                require(len(extra) <= entry.retained, f"{extra} on {cluster} are not counted as retained")

    def _check_healthy(self, entry, present, own, listed):
        version = self._version(entry.revision)
        claim = f"{entry.name} is called healthy with {version}"
        require(entry.name not in version.faults, f"{claim}, which cannot be")
        require(own - listed.keys() == version.objects, f"{claim}, but has {own} and lists {set(listed)}")
        versions = {present[name].version for name in version.objects}
        require(versions <= {0, version.number}, f"{claim}, but has objects of {versions}")
        require((entry.step, entry.retained) == ("Done", 0), f"{claim}, but is not done")
        require(entry.last_good == entry.revision, f"{claim}, which is not its last good one")
        rolled_back = self.release.status.history[-1].state == "RolledBack"
        require(rolled_back or version is self.model.requested, f"{claim}, which is not the newest")

    def _check_state(self, entry):
        model, status, name = self.model, self.release.status, entry.name
        faulty = entry.revision and name in self._version(entry.revision).faults
        match entry.state, entry.reason:
            case "Failed", "NoLastGood":
                justified = status.phase == "RolledBack"
            case "Failed", "RolledBack":
                justified = (
                    name in model.requested.faults and self._version(entry.revision) is not model.requested
                )
            case "Failed", _:
                justified = faulty
            case "Pending", _:
                justified = status.phase in ("AwaitingApproval", "Failed")
            case "Kept", _:
                justified = name in model.keepable
            case "Removing", _:
                unconfirmed = status.removal and status.removal.waiting
                justified = unconfirmed or any(x.stage and not x.last_good for x in self._entries.values())
            case _:
                justified = entry.state == "Healthy"
        require(justified, f"nothing explains why {name} is {entry.state}")
        if entry.state == "Failed" and model.baselines[name].proven:
            goes_back = model.rolls_back and not status.history[-1].restores
            stranded = entry.reason == "NoLastGood" or (faulty and goes_back)
            require(not stranded, f"{name} has not returned to its last good version")
