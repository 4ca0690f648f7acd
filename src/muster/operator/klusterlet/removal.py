"""The steps of taking an agent away. What it delivered stays, and so do the records of that."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from muster.api import builtin
from muster.api.klusterlet import BOOTSTRAP_SECRET, MANAGED_SECRET
from muster.api.meta import Object
from muster.api.work import RECORD_FINALIZER, RECORDS, AppliedManifestWork
from muster.install import crds, versions
from muster.install.operators import AGENT
from muster.kube.errors import NotFound
from muster.operator.klusterlet.addon_namespaces import COPY_LABEL
from muster.operator.place import ADDON_NAMESPACE
from muster.operator.site import NAMESPACES, Site

KLUSTERLET_LABEL = "operator.open-cluster-management.io/klusterlet"
MADE_FOR_ADDONS = "fleet.muster.dev/made-for-addons"
STATE_PREFIX = "hub-kubeconfig-"  # Of the Secrets that an agent writes.

Records = Sequence[AppliedManifestWork]


async def records_on(managed: Site) -> Records:
    try:
        return await managed.client.list(RECORDS)
    except NotFound:
        return []


def work_names(records: Records, agent_ids: Collection[str]) -> str:
    names = (each.spec.manifest_work_name for each in records if each.spec.agent_id in agent_ids)
    return ", ".join(sorted(names))


async def release(managed: Site, records: Records, agent_ids: Collection[str]) -> None:
    """No agent is left to remove the finalizer, so deleting a record later would hang."""
    for record in records:
        if record.spec.agent_id in agent_ids and RECORD_FINALIZER in record.metadata.finalizers:
            rest = [each for each in record.metadata.finalizers if each != RECORD_FINALIZER]
            with suppress(NotFound):
                await managed.client.update(RECORDS, record, {"metadata": {"finalizers": rest}})


async def unstamp_crds(managed: Site) -> None:
    """So that any release can be installed next."""
    for definition in crds.CLUSTER:
        name = definition.versions[0].full_name
        live = await managed.client.find(builtin.CRDS, name) if definition is not AGENT.definition else None
        if live and versions.OURS.items() <= live.metadata.annotations.items():
            await managed.client.update(
                builtin.CRDS, live, {"metadata": {"annotations": dict.fromkeys(versions.OURS)}}
            )


async def clear_namespaces(site: Site, agent: str, records: Records, given_secrets: Collection[str]) -> None:
    """Those of this Klusterlet that are not wanted now. The agent's key goes even from one that has to stay."""

    def ours(plural: str, obj: Object) -> bool:
        return plural == "secrets" and obj.name in (BOOTSTRAP_SECRET, MANAGED_SECRET, *given_secrets)

    for namespace in await site.unwanted(NAMESPACES, fresh=True):
        secrets = await site.client.list(builtin.SECRETS, namespace.name)
        state = [each for each in secrets if each.name.startswith(STATE_PREFIX)]
        own = [each for each in state if each.data.get("agent-name") == agent.encode()]
        for secret in own:
            await site.client.delete(builtin.SECRETS, secret)
        if own == state:
            await site.remove(builtin.LEASES, "muster-agent", namespace.name)
        await site.vacate(namespace, ours, _delivered_to(namespace.name, records), KLUSTERLET_LABEL)


async def clear_addon_namespace(managed: Site, records: Records) -> None:
    others = await managed.client.list(builtin.NAMESPACES, labels=KLUSTERLET_LABEL)
    live = await managed.client.find(builtin.NAMESPACES, ADDON_NAMESPACE)
    if live and MADE_FOR_ADDONS in live.metadata.annotations and all(each.deleting for each in others):
        tenant = _delivered_to(ADDON_NAMESPACE, records)
        await managed.vacate(live, lambda _, obj: COPY_LABEL in obj.metadata.labels, tenant)


def _delivered_to(namespace: str, records: Records) -> str:
    """A work may have put there an object of any kind, and the operator can list only a few."""
    for record in records:
        for each in record.status.applied_resources:
            if namespace == (each.name if each.resource == "namespaces" else each.namespace):
                return f"{each.resource}/{each.name}"
    return ""
