"""A rollback goes around what cannot be taken back, and a replacement takes no data along."""

import pytest

from muster.api.builtin import CRDS
from muster.api.conditions import find
from muster.api.kept import DELETE_DATA
from muster.api.meta import Document, Resource
from muster.api.reasons import work as reasons
from muster.api.release import REPLACE
from muster.api.rollback import ROLLBACK
from muster.errors import MusterError
from tests.agent.work.applying import AS_RELEASE
from tests.support.objects import SECRETS, config_map, custom_kind, deployment, read
from tests.support.waiting import eventually, unique

CLAIMS = Resource("", "v1", "persistentvolumeclaims", "PersistentVolumeClaim", Document)
VOLUMES = Resource("", "v1", "persistentvolumes", "PersistentVolume", Document, namespaced=False)
CLASSES = Resource("storage.k8s.io", "v1", "storageclasses", "StorageClass", Document, namespaced=False)
STATEFUL_SETS = Resource("apps", "v1", "statefulsets", "StatefulSet", Document)
AS_ROLLBACK = AS_RELEASE | {ROLLBACK: "true"}
ACCESS = {"accessModes": ["ReadWriteOnce"]}


def requesting(size):
    return {"resources": {"requests": {"storage": size}}}


@pytest.fixture
async def claim(applying, cluster, namespace):
    """Makes the manifest of a claim that is bound at 1Gi and can be expanded."""
    name = unique("disk")

    def manifest(size, revision="1"):
        spec = ACCESS | requesting(size) | {"storageClassName": name, "volumeName": name}
        return CLAIMS.body("data", namespace, {"labels": {"revision": revision}}, spec=spec)

    async def is_bound():
        return (await read(cluster, CLAIMS, "data", namespace))["status"]["phase"] == "Bound"

    await cluster.create(
        CLASSES, CLASSES.body(name, provisioner="example.com/disk", allowVolumeExpansion=True)
    )
    source = {"csi": {"driver": "disk.example.com", "volumeHandle": name}, "capacity": {"storage": "1Gi"}}
    await cluster.create(VOLUMES, VOLUMES.body(name, spec=ACCESS | source | {"storageClassName": name}))
    await applying.apply(manifest("1Gi"))
    await eventually(is_bound)
    return manifest


async def test_a_rollback_keeps_an_expanded_claim_and_a_new_revision_cannot_shrink_it(applying, claim):
    await applying.apply(claim("2Gi", "2"))
    with pytest.raises(MusterError, match=r"spec\.resources\.requests\.storage"):
        await applying.apply(claim("1Gi"))
    for _ in range(2):
        live = await applying.apply(claim("1Gi"), annotations=AS_ROLLBACK)
        assert live["spec"]["resources"] == requesting("2Gi")["resources"]
        assert live["metadata"]["labels"] == {"revision": "1"}
        assert "stays 2Gi instead of 1Gi" in applying.state.note
        applying.restart()
    await applying.apply(claim("2Gi", "3"))
    assert applying.state.note == ""


async def test_a_claim_that_someone_else_expanded_blocks_nothing(applying, claim, cluster, namespace):
    await cluster.patch(CLAIMS, "data", namespace, {"spec": requesting("5Gi")}, fieldManager="resizer")
    for revision in "12":
        live = await applying.apply(claim("1Gi", revision))
        assert live["spec"]["resources"] == requesting("5Gi")["resources"]
        assert live["metadata"]["labels"] == {"revision": revision}
        assert "expanded by resizer" in applying.state.note


async def test_a_rollback_keeps_a_stored_version(applying, cluster):
    new, _ = custom_kind(("v1beta1", "v1"))
    old = new | {"spec": new["spec"] | {"versions": [new["spec"]["versions"][0] | {"storage": True}]}}
    await applying.apply(old)
    await applying.apply(new)
    with pytest.raises(MusterError, match="storedVersions"):
        await applying.apply(old)
    versions = (await applying.apply(old, annotations=AS_ROLLBACK))["spec"]["versions"]
    assert [(version["name"], version["storage"]) for version in versions] == [
        ("v1beta1", True),
        ("v1", False),
    ]
    assert "version v1 stays" in applying.state.note
    await cluster.delete(CRDS, await cluster.get(CRDS, new["metadata"]["name"]))


async def test_a_rollback_keeps_the_immutable_flag_but_never_other_content(applying, namespace):
    await applying.apply(config_map("x", namespace) | {"immutable": True})
    assert (await applying.apply(config_map("x", namespace), annotations=AS_ROLLBACK))["immutable"]
    assert "stays immutable" in applying.state.note
    with pytest.raises(MusterError, match="cannot be changed"):
        await applying.apply(config_map("x", namespace, key="other"), annotations=AS_ROLLBACK)


@pytest.mark.parametrize("consent", [REPLACE, DELETE_DATA])
async def test_an_owner_of_claims_is_replaced_only_if_its_manifest_allows_it(
    member, cluster, namespace, name, consent
):
    def database(service, annotations=None):
        spec = deployment("db", namespace)["spec"] | {
            "serviceName": service,
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": ACCESS | requesting("1Gi")}],
        }
        return STATEFUL_SETS.body("db", namespace, {"annotations": annotations or {}}, spec=spec)

    await member.deliver(name, [database("one")], AS_RELEASE | {REPLACE: "true"})
    await eventually(lambda: cluster.find(CLAIMS, "data-db-0", namespace))
    uid = (await cluster.get(STATEFUL_SETS, "db", namespace)).metadata.uid
    await member.send(name, [database("two")])
    work = await member.work_reaches(name, "ApplyFailed", reason=reasons.REJECTED)
    assert (
        f"delete PersistentVolumeClaim {namespace}/data-db-0"
        in find(work.status.conditions, "Applied").message
    )
    assert (await cluster.get(STATEFUL_SETS, "db", namespace)).metadata.uid == uid
    await member.deliver(name, [database("two", {consent: "true"})])
    assert (await cluster.get(STATEFUL_SETS, "db", namespace)).metadata.uid != uid


async def test_the_update_strategy_recreates_a_secret_unless_it_owns_a_claim(applying, cluster, namespace):
    def secret(kind):
        return SECRETS.body("s", namespace, type=f"example.com/{kind}")

    await applying.apply(secret("one"), annotations={})
    uid = (await applying.apply(secret("two"), annotations={}))["metadata"]["uid"]
    owners = {"ownerReferences": [{"apiVersion": "v1", "kind": "Secret", "name": "s", "uid": uid}]}
    await cluster.create(CLAIMS, CLAIMS.body("data", namespace, owners, spec=ACCESS | requesting("1Gi")))
    with pytest.raises(MusterError, match="would delete PersistentVolumeClaim"):
        await applying.apply(secret("three"), annotations={})
    assert (await cluster.get(SECRETS, "s", namespace)).metadata.uid == uid
