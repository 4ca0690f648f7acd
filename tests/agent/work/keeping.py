"""Manifests and checks for the tests of data and kept objects."""

from muster.agent.work.data import STATEFUL_SETS, VOLUME_CLAIMS, VOLUMES
from muster.api.kept import KEPT
from muster.api.work import WORKS
from tests.support.objects import deployment
from tests.support.waiting import eventually

CLAIM_SPEC = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def claim(name, namespace, **metadata):
    return VOLUME_CLAIMS.body(name, namespace, metadata, spec=CLAIM_SPEC)


def volume(name, **metadata):
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "storageClassName": name,  # So that no other test's claim binds it.
        "csi": {"driver": "example.com", "volumeHandle": name},
    }
    return VOLUMES.body(name, "", metadata, spec=spec)


def stateful_set(name, namespace, when_deleted="Retain", replicas=1):
    spec = deployment(name, namespace)["spec"] | {
        "replicas": replicas,
        "serviceName": name,
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": CLAIM_SPEC}],
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": when_deleted},
    }
    return STATEFUL_SETS.body(name, namespace, spec=spec)


def owned_by(resource, obj, **fields):
    reference = {"apiVersion": resource.api_version, "kind": resource.kind, "name": obj.name}
    return {"ownerReferences": [reference | {"uid": obj.metadata.uid} | fields]}


async def stays(cluster, resource, name, namespace=""):
    found = await cluster.find(resource, name, namespace)
    return found is not None and not found.deleting


async def kept_reaches(member, name, expected):
    """Waits until the work's list has just these objects, by name, for these reasons. Returns its entries."""

    async def matches():
        kept = await member.hub.find(KEPT, name, member.name)
        entries = {entry.name: entry for entry in kept.spec.objects} if kept else {}
        assert {key: entry.reason for key, entry in entries.items()} == expected
        assert kept is None or entries, "an empty list is deleted"
        return [entries]

    return (await eventually(matches))[0]


async def annotate(member, name, annotations, **spec):
    """Changes the work's annotations, and with them any fields of its spec."""
    return await member.hub.patch(
        WORKS, name, member.name, {"metadata": {"annotations": annotations}, "spec": spec}
    )
