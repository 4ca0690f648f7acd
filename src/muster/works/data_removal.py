"""Prepares works whose cluster or add-on is being removed, so that their data stays, or goes, as was asked.

Muster's agent needs only the annotation DELETE_DATA. OCM's agent knows nothing of data, so it needs orphaning rules,
and must apply them before the work is deleted.
"""

from collections.abc import Sequence

import msgspec

from muster.api.builtin import CRDS, NAMESPACES
from muster.api.conditions import find
from muster.api.kept import DELETE_DATA, KEPT, UNCHECKED_LABEL, KeptObjects, PruneRequest
from muster.api.meta import Document, Json
from muster.api.release import KEEP_OCCUPIED, ORPHANS_CHECKED
from muster.api.work import WORKS, ManifestWork
from muster.kube.client import Client
from muster.manifests.kinds import guess_plurals
from muster.runtime.tasks import map_concurrently
from muster.works import orphaning
from muster.works.orphaning import Rule
from muster.works.reports import is_from_muster_agent
from muster.works.restored import keep_hold
from muster.works.stored_content import is_reference
from muster.works.writer import WorkChange, WorkWriter

_WHOLE = WORKS.seen_as(Document)
_CONTAINERS = ("", NAMESPACES.plural), (CRDS.group, CRDS.plural)


def unchecked_rules(work: ManifestWork, *, delete_data: bool) -> list[Rule]:
    """What an agent that cannot check for data must leave of the work. Empty if its agent can check."""
    if _agent_checks(work) or orphaning.orphans_all(work.spec.delete_option):
        return []
    present, annotations = orphaning.fallbacks_of(work), work.metadata.annotations
    if delete_data or annotations.get(DELETE_DATA) == "true":
        # Consent covers data, and not the objects of others that a release's Namespace or CRD may hold.
        return sorted(rule for rule in present if rule[:2] in _CONTAINERS and KEEP_OCCUPIED in annotations)
    manifests = [msgspec.json.decode(raw, type=Json) for raw in work.spec.workload.manifests]
    manifests = [x for x in manifests if not is_reference(x)]  # The work has the rules for its stored ones.
    reported = [entry.resource_meta for entry in work.status.resource_status.manifests]
    plurals = guess_plurals(manifests) | {
        (meta.group, meta.kind): meta.resource for meta in reported if meta.resource
    }
    needed = orphaning.fallback_rules(manifests, plurals, data=True, containers=False)
    return sorted(present | (set(needed) - set(orphaning.rules_in(work.spec.delete_option))))


def removal_change(document: Document, *, delete_data: bool) -> WorkChange:
    """What to write before the work is deleted. It never takes back a consent that the work has."""
    work = WORKS.decode(document.text)
    annotations: dict[str, str | None] = {DELETE_DATA: "true"} if delete_data else {}
    option, present = work.spec.delete_option, orphaning.fallbacks_of(work)
    if work.deleting or _agent_checks(work) or orphaning.orphans_all(option):
        return WorkChange(annotations=annotations)
    wanted = unchecked_rules(work, delete_data=delete_data)
    if set(wanted) == present:
        return WorkChange(annotations=annotations)
    own = [rule for rule in orphaning.rules_in(option) if rule not in present]
    spec = {key: value for key, value in document.json()["spec"].items() if key != "deleteOption"}
    if changed := orphaning.delete_option([*own, *wanted], option):
        spec["deleteOption"] = msgspec.to_builtins(changed)
    return WorkChange(spec, annotations=annotations | orphaning.fallback_annotation(wanted) | keep_hold(work))


async def prepare_works(client: Client, cluster: str, labels: str = "", *, delete_data: bool) -> list[str]:
    """Returns the names of the works that cannot be deleted yet, since their agent has not applied the change."""
    writer = WorkWriter(client, _WHOLE)

    async def prepare(document: Document) -> ManifestWork:
        written = await writer.update(document, removal_change(document, delete_data=delete_data))
        return WORKS.decode(written.text)

    works = await map_concurrently(prepare, await client.list(_WHOLE, cluster, labels=labels))
    return [work.name for work in works if _awaits_agent(work)]


async def prune_kept(client: Client, lists: Sequence[KeptObjects]) -> list[KeptObjects]:
    """Asks the agents to delete all that is listed. Returns the lists that it has changed."""

    async def request(kept: KeptObjects) -> KeptObjects:
        prune = PruneRequest([entry.uid for entry in kept.spec.objects], delete_data=True)
        return await client.update(KEPT, kept, {"spec": {"prune": prune}})

    return await map_concurrently(
        request, [kept for kept in lists if UNCHECKED_LABEL not in kept.metadata.labels]
    )


class PruneRequester:
    """Asks once for each listed object. One that the agent still keeps after that is not data, and stays."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._requested: set[str] = set()

    async def step(self, lists: Sequence[KeptObjects]) -> list[KeptObjects]:
        """Returns the lists whose agent has not answered yet."""
        new = [kept for kept in lists if any(entry.uid not in self._requested for entry in kept.spec.objects)]
        written = await prune_kept(self._client, new)
        self._requested |= {entry.uid for kept in written for entry in kept.spec.objects}
        latest = {kept.key: kept for kept in [*lists, *written]}
        return [
            kept
            for kept in latest.values()
            if kept.spec.prune and UNCHECKED_LABEL not in kept.metadata.labels
        ]


def _agent_checks(work: ManifestWork) -> bool:
    return is_from_muster_agent(work) or find(work.status.conditions, ORPHANS_CHECKED) is not None


def _awaits_agent(work: ManifestWork) -> bool:
    option = work.spec.delete_option
    matters = orphaning.orphans_all(option) or orphaning.rules_in(option)
    return (
        bool(matters or DELETE_DATA in work.metadata.annotations)
        and not work.deleting
        and not _agent_checks(work)
        and orphaning.awaits_agent(work)
    )
