"""Creates, changes and deletes KubeadmClusters. A change is planned first, so an impossible one is not stored."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from muster.api import kubeadm as api
from muster.api.builtin import SECRETS
from muster.api.cluster import CLUSTERS, check_cluster_name
from muster.api.kubeadm import ID_LABEL, KUBEADM_CLUSTERS, KubeadmCluster, RequestType
from muster.api.meta import Json, OwnerReference
from muster.api.node import FLEET_NODES, NAMESPACE
from muster.backups.cluster_backups import as_requests_see_it, stored_backups
from muster.errors import MusterError, UsageError
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.errors import Conflict
from muster.kube.patch import difference
from muster.kubeadm import maintenance
from muster.kubeadm.changes import plan_change
from muster.kubeadm.kubeconfigs import with_server
from muster.kubeadm.plan import OperationPlan
from muster.kubeadm.validation import FindNode, is_name_taken
from muster.sources.files import read_manifests

MAX_MANIFEST_BYTES = 900 * 1024  # They are kept in one Secret.


class PlannedChange(NamedTuple):
    """The cluster as the request leaves it, and the operation that the hub is expected to run."""

    cluster: KubeadmCluster
    plan: OperationPlan | None


async def get_cluster(hub: Client, name: str) -> KubeadmCluster:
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


def read_cni_manifests(paths: Sequence[str]) -> bytes:
    items = [manifest.body for manifest in read_manifests(paths)]
    text = msgspec.json.encode({"apiVersion": "v1", "kind": "List", "items": items})
    if len(text) > MAX_MANIFEST_BYTES:
        raise UsageError(
            f"the CNI's manifests are {len(text) >> 10} KiB, and the limit is {MAX_MANIFEST_BYTES >> 10}"
        )
    return text


async def validated_cluster(hub: Client, name: str, spec: Json, old: KubeadmCluster | None) -> KubeadmCluster:
    """The cluster as it would be with this spec, which the API server has checked and defaulted. Nothing is stored."""
    trial = KUBEADM_CLUSTERS.body(name, spec=spec) | {"metadata": {"generateName": "trial-"}}
    validated = await hub.create(KUBEADM_CLUSTERS, trial, dryRun="All", fieldValidation="Strict")
    cluster = replace(
        old or replace(validated, metadata=replace(validated.metadata, name=name)), spec=validated.spec
    )
    if not cluster.status.built.version and is_name_taken(cluster, await hub.find(CLUSTERS, name)):
        raise MusterError(f"the hub has another cluster named {name}; choose another name")
    if not old or old.spec.backup.store != cluster.spec.backup.store:
        await stored_backups(hub, cluster)  # Shows that its store works.
    return cluster


async def create(hub: Client, name: str, spec: Json, network: bytes, *, dry_run: bool) -> PlannedChange:
    """Creates the cluster. An existing one that was never finished gets the new spec, and is retried."""
    check_cluster_name(name)
    if network:
        spec = spec | {"network": (spec.get("network") or {}) | {"manifestsSecret": f"{name}.network"}}
    old = await hub.find(KUBEADM_CLUSTERS, name)
    if old and (old.status.built.version or old.deleting):
        raise MusterError(f"{name} already exists; see `muster cluster scale`, `upgrade` and `delete`")
    validated = await validated_cluster(hub, name, spec, old)
    plan = plan_change(validated, await _node_finder(hub), hub.server)
    if dry_run:
        return PlannedChange(validated, plan)
    secret = SECRETS.body(f"{name}.network", NAMESPACE, data={"manifests": network})
    if network:
        await hub.apply(SECRETS, secret)
    if old:
        cluster, plan = await edit(
            hub, name, lambda current: difference(current.spec, validated.spec), dry_run=False
        )
    else:
        cluster = await hub.create(KUBEADM_CLUSTERS, KUBEADM_CLUSTERS.body(name, spec=spec))
    if network:  # So that the Secret is deleted with the cluster.
        owner = OwnerReference(
            KUBEADM_CLUSTERS.api_version, KUBEADM_CLUSTERS.kind, name, cluster.metadata.uid
        )
        await hub.patch(SECRETS, f"{name}.network", NAMESPACE, {"metadata": {"ownerReferences": [owner]}})
    return PlannedChange(cluster, plan)


async def edit(
    hub: Client, name: str, change: Callable[[KubeadmCluster], Json], *, dry_run: bool
) -> PlannedChange:
    """Applies the merge patch that `change` returns to the spec. After a failure, an empty one retries."""
    while True:
        cluster = await _get_undeleted(hub, name)
        patch = {"spec": change(cluster)} | (_request_patch("replan") if cluster.status.failure else {})
        with suppress(Conflict):
            validated = await hub.update(KUBEADM_CLUSTERS, cluster, patch, dryRun="All")
            plan = plan_change(validated, await _node_finder(hub), hub.server)
            if validated.spec.backup.store != cluster.spec.backup.store:
                await stored_backups(hub, validated)
            return PlannedChange(
                validated if dry_run else await hub.update(KUBEADM_CLUSTERS, cluster, patch), plan
            )


def scale_patch(cluster: KubeadmCluster, workers: list[str], servers: list[str], remove: list[str]) -> Json:
    """The patch that adds and removes nodes. It is idempotent, but removing an unknown name is taken for a typo."""
    spec = cluster.spec
    known = {*spec.control_plane, *spec.workers, *(member.name for member in cluster.status.built.members)}
    if unknown := [name for name in remove if name not in known]:
        raise MusterError(f"{unknown[0]} is not a node of {cluster.name}")
    if both := [name for name in remove if name in (*workers, *servers)]:
        raise UsageError(f"{both[0]} cannot be both added and removed")
    lists = {"controlPlane": [*spec.control_plane, *servers], "workers": [*spec.workers, *workers]}
    patch = {
        key: [name for name in dict.fromkeys(names) if name not in remove] for key, names in lists.items()
    }
    if not patch["controlPlane"]:
        raise MusterError(
            "that would leave no control-plane node; to delete the cluster, use `muster cluster delete`"
        )
    return patch


async def request(hub: Client, name: str, type: RequestType, subject: str, *, dry_run: bool) -> PlannedChange:
    while True:
        cluster = await _get_undeleted(hub, name)
        if cluster.request(type):
            raise MusterError(f"{name} already has such a request pending; is `muster hub` running?")
        seen = await as_requests_see_it(hub, cluster, type, subject)
        plan = maintenance.plan_request(seen, await _node_finder(hub), type, subject)
        with suppress(Conflict):
            patch = {} if dry_run else _request_patch(type, subject)
            return PlannedChange(await hub.update(KUBEADM_CLUSTERS, cluster, patch), plan)


async def delete(hub: Client, cluster: KubeadmCluster, mode: str, *, dry_run: bool) -> PlannedChange:
    """`mode` is "wipe", "force" or "orphan". It is always written, to replace that of an earlier attempt."""
    annotations = {api.DELETION_ANNOTATION: mode} | _request_patch("replan")["metadata"]["annotations"]
    validated = replace(cluster, metadata=replace(cluster.metadata, annotations=annotations))
    plan = None if mode == "orphan" else maintenance.plan_deletion(validated, await _node_finder(hub))
    if not dry_run:
        if not cluster.deleting:
            del annotations[api.REQUEST_PREFIX + "replan"]
        patch = {"metadata": {"uid": cluster.metadata.uid, "annotations": annotations}}
        cluster = await hub.patch(KUBEADM_CLUSTERS, cluster.name, "", patch)
        cluster = await hub.delete(KUBEADM_CLUSTERS, cluster) or cluster
    return PlannedChange(cluster, plan)


async def admin_kubeconfig(hub: Client, name: str, server: str) -> bytes:
    cluster = await get_cluster(hub, name)
    secret = await hub.find(SECRETS, api.kubeconfig_secret(name), NAMESPACE)
    if secret is None or secret.metadata.labels.get(ID_LABEL) != cluster.id:
        fix = "`muster cluster renew` creates one" if cluster.status.built.version else "it is not built yet"
        raise MusterError(f"{name} has no kubeconfig on the hub; {fix}")
    if not server and not cluster.spec.control_plane_endpoint:
        find = await _node_finder(hub)
        servers = [
            member
            for member in cluster.status.built.members
            if member.control_plane and member.phase == "Joined"
        ]
        servers.sort(key=lambda member: not ((node := find(member.name)) and node.ready))
        server = kubeconfig.https_url(servers[0].address, api.API_PORT) if servers else ""
    config = with_server(secret.data["kubeconfig"], server) if server else secret.data["kubeconfig"]
    kubeconfig.parse(config, "--server")
    return config


async def _get_undeleted(hub: Client, name: str) -> KubeadmCluster:
    cluster = await get_cluster(hub, name)
    if cluster.deleting:
        raise MusterError(f"{name} is being deleted; `muster cluster delete {name}` resumes that")
    return cluster


async def _node_finder(hub: Client) -> FindNode:
    return {node.name: node for node in await hub.list(FLEET_NODES)}.get


def _request_patch(type: RequestType, subject: str = "") -> Json:
    return {"metadata": {"annotations": {api.REQUEST_PREFIX + type: f"{subject}/{secrets.token_hex(4)}"}}}
