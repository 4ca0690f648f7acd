"""The steps of uninstalling an agent. The objects that it applied are kept, and so are their AppliedManifestWorks."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from muster.api import builtin
from muster.api.klusterlet import BOOTSTRAP_SECRET, MANAGED_SECRET, SAVED_LABEL, SEALING_SECRET
from muster.api.meta import Object
from muster.api.work import APPLIED_WORK_FINALIZER, APPLIED_WORKS, AppliedManifestWork
from muster.install import crds, versions
from muster.install.location import ADDON_NAMESPACE
from muster.install.operators import AGENT
from muster.kube.errors import NotFound
from muster.operator.cluster_applier import NAMESPACES, ClusterApplier
from muster.operator.klusterlet.addon_namespaces import COPY_LABEL

KLUSTERLET_LABEL = "operator.open-cluster-management.io/klusterlet"
CREATED_FOR_ADDONS = "fleet.muster.dev/made-for-addons"
AGENT_SECRET_PREFIX = "hub-kubeconfig-"  # The names of the Secrets that an agent writes start with this.

AppliedWorks = Sequence[AppliedManifestWork]


async def list_applied_works(managed: ClusterApplier) -> AppliedWorks:
    try:
        return await managed.client.list(APPLIED_WORKS)
    except NotFound:
        return []


def work_names(applied_works: AppliedWorks, agent_ids: Collection[str]) -> str:
    names = (
        applied_work.spec.manifest_work_name
        for applied_work in applied_works
        if applied_work.spec.agent_id in agent_ids
    )
    return ", ".join(sorted(names))


async def remove_finalizers(
    managed: ClusterApplier, applied_works: AppliedWorks, agent_ids: Collection[str]
) -> None:
    """Without an agent to remove its finalizer, deleting an AppliedManifestWork later would hang."""
    for applied_work in applied_works:
        if (
            applied_work.spec.agent_id in agent_ids
            and APPLIED_WORK_FINALIZER in applied_work.metadata.finalizers
        ):
            rest = [name for name in applied_work.metadata.finalizers if name != APPLIED_WORK_FINALIZER]
            with suppress(NotFound):
                await managed.client.update(APPLIED_WORKS, applied_work, {"metadata": {"finalizers": rest}})


async def remove_crd_version_annotations(managed: ClusterApplier) -> None:
    """Removes the CRDs' version annotations, so that any release can be installed next."""
    for definition in crds.CLUSTER:
        name = definition.versions[0].full_name
        live = await managed.client.find(builtin.CRDS, name) if definition is not AGENT.definition else None
        if live and versions.VERSION_ANNOTATIONS.items() <= live.metadata.annotations.items():
            await managed.client.update(
                builtin.CRDS, live, {"metadata": {"annotations": dict.fromkeys(versions.VERSION_ANNOTATIONS)}}
            )


async def remove_namespaces(
    cluster: ClusterApplier, agent_id: str, applied_works: AppliedWorks, user_secrets: Collection[str]
) -> None:
    """Deletes the Klusterlet's unwanted namespaces. The agent's keys are deleted even from one that has to be kept."""

    def is_disposable(plural: str, obj: Object) -> bool:
        return plural == "secrets" and obj.name in (BOOTSTRAP_SECRET, MANAGED_SECRET, *user_secrets)

    for namespace in await cluster.list_unwanted(NAMESPACES, fresh=True):
        secrets = await cluster.client.list(builtin.SECRETS, namespace.name)
        agent_secrets = [secret for secret in secrets if secret.name.startswith(AGENT_SECRET_PREFIX)]
        own_secrets = [
            secret for secret in agent_secrets if secret.data.get("agent-name") == agent_id.encode()
        ]
        for secret in own_secrets:
            await cluster.client.delete(builtin.SECRETS, secret)
        if own_secrets == agent_secrets:
            await cluster.delete(builtin.LEASES, "muster-agent", namespace.name)
            for secret in secrets:
                if secret.name == SEALING_SECRET or SAVED_LABEL in secret.metadata.labels:
                    await cluster.client.delete(builtin.SECRETS, secret)
        await cluster.delete_or_orphan_namespace(
            namespace,
            is_disposable,
            blocker=_find_applied_object(namespace.name, applied_works),
            extra_labels=[KLUSTERLET_LABEL],
        )


async def remove_addon_namespace(managed: ClusterApplier, applied_works: AppliedWorks) -> None:
    """Deletes the add-on namespace if an operator created it, no other agent remains, and it is empty."""
    others = await managed.client.list(builtin.NAMESPACES, labels=KLUSTERLET_LABEL)
    live = await managed.client.find(builtin.NAMESPACES, ADDON_NAMESPACE)
    if live and CREATED_FOR_ADDONS in live.metadata.annotations and all(other.deleting for other in others):
        blocker = _find_applied_object(ADDON_NAMESPACE, applied_works)
        await managed.delete_or_orphan_namespace(
            live, lambda _, obj: COPY_LABEL in obj.metadata.labels, blocker=blocker
        )


def _find_applied_object(namespace: str, applied_works: AppliedWorks) -> str:
    """Names an object that a work applied in the namespace. It can be of a kind that the operator may not list."""
    for applied_work in applied_works:
        for applied in applied_work.status.applied_resources:
            if namespace == (applied.name if applied.resource == "namespaces" else applied.namespace):
                return f"{applied.resource}/{applied.name}"
    return ""
