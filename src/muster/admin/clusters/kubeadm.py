"""What commands do with KubeadmClusters. A change is planned here first, so that one that cannot work is not stored."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from muster.api import kubeadm as api
from muster.api.builtin import SECRETS
from muster.api.cluster import CLUSTERS, check_cluster_name
from muster.api.kubeadm import ID_LABEL, KUBEADM_CLUSTERS, KubeadmCluster, RequestType
from muster.api.meta import Json, OwnerReference
from muster.api.node import FLEET_NODES, NAMESPACE
from muster.errors import MusterError, UsageError
from muster.hub.kubeadm import chores, joining
from muster.hub.kubeadm.changes import plan_change
from muster.hub.kubeadm.checks import FindNode
from muster.hub.kubeadm.steps import Plan
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.errors import Conflict
from muster.kube.patch import difference
from muster.sources.files import read_manifests

MAX_MANIFEST_BYTES = 900 * 1024  # They are kept in one Secret.

Started = tuple[KubeadmCluster, Plan | None]


async def cluster_named(hub: Client, name: str) -> KubeadmCluster:
    check_cluster_name(name)
    cluster = await hub.find(KUBEADM_CLUSTERS, name)
    if cluster is None:
        raise MusterError(
            f"this hub has built no cluster {name!r}; `muster cluster list` shows those that it has"
        )
    return cluster


def read_spec(path: Path, name: str) -> Json:
    found = read_manifests([str(path)])
    body = found[0].body
    if len(found) > 1 or (body["apiVersion"], body["kind"]) != (
        KUBEADM_CLUSTERS.api_version,
        KUBEADM_CLUSTERS.kind,
    ):
        raise UsageError(f"{path} must hold one {KUBEADM_CLUSTERS.kind} of {KUBEADM_CLUSTERS.api_version}")
    if body["metadata"]["name"] != name:
        raise UsageError(f"{path} describes {body['metadata']['name']}, not {name}")
    if not isinstance(spec := body.get("spec") or {}, dict):
        raise UsageError(f"{found[0].origin}: spec must be a mapping")
    return spec


def read_network(paths: Sequence[str]) -> bytes:
    items = [manifest.body for manifest in read_manifests(paths)]
    text = msgspec.json.encode({"apiVersion": "v1", "kind": "List", "items": items})
    if len(text) > MAX_MANIFEST_BYTES:
        raise UsageError(
            f"the CNI's manifests are {len(text) >> 10} KiB, and the limit is {MAX_MANIFEST_BYTES >> 10}"
        )
    return text


async def create(hub: Client, name: str, spec: Json, network: bytes, *, dry_run: bool) -> Started:
    """One that has never been finished is given the new spec, and begun again."""
    check_cluster_name(name)
    if network:
        spec = spec | {"network": (spec.get("network") or {}) | {"manifestsSecret": f"{name}.network"}}
    old = await hub.find(KUBEADM_CLUSTERS, name)
    if old and (old.status.built.version or old.deleting):
        raise MusterError(f"{name} exists already; see `muster cluster scale`, `upgrade` and `delete`")
    body = KUBEADM_CLUSTERS.body(name, spec=spec)
    trial = body | {"metadata": {"generateName": "trial-"}}  # Checked and given its defaults, but not stored.
    tried = await hub.create(KUBEADM_CLUSTERS, trial, dryRun="All", fieldValidation="Strict")
    cluster = replace(old or replace(tried, metadata=replace(tried.metadata, name=name)), spec=tried.spec)
    if joining.is_anothers(cluster, await hub.find(CLUSTERS, name)):
        raise MusterError(f"the hub has another cluster named {name}; choose another name")
    plan = plan_change(cluster, await _nodes(hub), hub.server)
    if dry_run:
        return cluster, plan
    secret = SECRETS.body(f"{name}.network", NAMESPACE, data={"manifests": network})
    if network:
        await hub.apply(SECRETS, secret)
    if old:
        cluster, plan = await edit(hub, name, lambda now: difference(now.spec, tried.spec), dry_run=False)
    else:
        cluster = await hub.create(KUBEADM_CLUSTERS, body)
    if network:  # So that it goes with the cluster.
        owner = OwnerReference(
            KUBEADM_CLUSTERS.api_version, KUBEADM_CLUSTERS.kind, name, cluster.metadata.uid
        )
        await hub.patch(SECRETS, f"{name}.network", NAMESPACE, {"metadata": {"ownerReferences": [owner]}})
    return cluster, plan


async def edit(hub: Client, name: str, change: Callable[[KubeadmCluster], Json], *, dry_run: bool) -> Started:
    """`change` gives a merge patch of the spec. After a failure, an edit that changes nothing tries again."""
    while True:
        cluster = await _living(hub, name)
        patch = {"spec": change(cluster)} | (_asking("replan") if cluster.status.failure else {})
        with suppress(Conflict):
            tried = await hub.update(KUBEADM_CLUSTERS, cluster, patch, dryRun="All")
            plan = plan_change(tried, await _nodes(hub), hub.server)
            return tried if dry_run else await hub.update(KUBEADM_CLUSTERS, cluster, patch), plan


def scaled(cluster: KubeadmCluster, workers: list[str], servers: list[str], remove: list[str]) -> Json:
    """Repeating it does no harm, but a name that the cluster has never had is taken for a slip."""
    spec = cluster.spec
    known = {*spec.control_plane, *spec.workers, *(member.name for member in cluster.status.built.members)}
    if strangers := [name for name in remove if name not in known]:
        raise MusterError(f"{strangers[0]} is not a node of {cluster.name}")
    if both := [name for name in remove if name in (*workers, *servers)]:
        raise UsageError(f"{both[0]} cannot be both added and removed")
    lists = {"controlPlane": [*spec.control_plane, *servers], "workers": [*spec.workers, *workers]}
    patch = {
        key: [name for name in dict.fromkeys(names) if name not in remove] for key, names in lists.items()
    }
    if not patch["controlPlane"]:
        raise MusterError(
            "that would leave no control-plane node; to end the cluster, use `muster cluster delete`"
        )
    return patch


async def ask(hub: Client, name: str, type: RequestType, subject: str, *, dry_run: bool) -> Started:
    while True:
        cluster = await _living(hub, name)
        if cluster.request(type):
            raise MusterError(f"{name} has such a request waiting already; is `muster hub` running?")
        plan = chores.plan_request(cluster, await _nodes(hub), type, subject)
        with suppress(Conflict):
            patch = {} if dry_run else _asking(type, subject)
            return await hub.update(KUBEADM_CLUSTERS, cluster, patch), plan


async def delete(hub: Client, cluster: KubeadmCluster, manner: str, *, dry_run: bool) -> Started:
    """The manner is always written, so that one that was left from an earlier try cannot count."""
    marks = {api.DELETION: manner} | _asking("replan")["metadata"]["annotations"]
    tried = replace(cluster, metadata=replace(cluster.metadata, annotations=marks))
    plan = None if manner == "orphan" else chores.delete(tried, await _nodes(hub))
    if not dry_run:
        if not cluster.deleting:
            del marks[api.REQUEST_PREFIX + "replan"]
        patch = {"metadata": {"uid": cluster.metadata.uid, "annotations": marks}}
        cluster = await hub.patch(KUBEADM_CLUSTERS, cluster.name, "", patch)
        cluster = await hub.delete(KUBEADM_CLUSTERS, cluster) or cluster
    return cluster, plan


async def admin_kubeconfig(hub: Client, name: str, server: str) -> bytes:
    cluster = await cluster_named(hub, name)
    secret = await hub.find(SECRETS, api.kubeconfig_secret(name), NAMESPACE)
    if secret is None or secret.metadata.labels.get(ID_LABEL) != cluster.id:
        cure = (
            "`muster cluster renew` makes another" if cluster.status.built.version else "it is not built yet"
        )
        raise MusterError(f"{name} has no kubeconfig on the hub; {cure}")
    if not server and not cluster.spec.control_plane_endpoint:
        find = await _nodes(hub)
        servers = [
            each for each in cluster.status.built.members if each.control_plane and each.phase == "Joined"
        ]
        servers.sort(key=lambda each: not ((node := find(each.name)) and node.ready))
        server = kubeconfig.https_url(servers[0].address, api.API_PORT) if servers else ""
    config = joining.at_server(secret.data["kubeconfig"], server) if server else secret.data["kubeconfig"]
    kubeconfig.parse(config, "--server")
    return config


async def _living(hub: Client, name: str) -> KubeadmCluster:
    cluster = await cluster_named(hub, name)
    if cluster.deleting:
        raise MusterError(f"{name} is being deleted; `muster cluster delete {name}` goes on with that")
    return cluster


async def _nodes(hub: Client) -> FindNode:
    return {node.name: node for node in await hub.list(FLEET_NODES)}.get


def _asking(type: RequestType, subject: str = "") -> Json:
    return {"metadata": {"annotations": {api.REQUEST_PREFIX + type: f"{subject}/{secrets.token_hex(4)}"}}}
