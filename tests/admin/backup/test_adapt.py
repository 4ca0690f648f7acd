"""The backup file, what goes into it, and what changes when it is restored."""

import gzip
import json
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.admin.backup import adapt, ordering
from muster.api import builtin
from muster.api.addon import ADDON_LABEL, MANAGEMENT_ADDONS
from muster.api.addon_config import TEMPLATES
from muster.api.cluster import CLUSTER_LABEL
from muster.api.meta import Document
from muster.api.operation import OPERATIONS
from muster.api.work import RESTORED, WORKS
from muster.backups import archive, scope
from muster.errors import MusterError
from muster.releases import stamps
from muster.works import spec_stamp, template
from tests.hub.replicasets.fleet import conditions
from tests.support.objects import CONFIG_MAPS

HEADER = archive.BackupHeader(
    archive.KIND, 1, "id", "2026-01-01T00:00:00Z", "0.1.0", "https://hub", "ca", ["default"]
)
# As release 0.1.0 wrote it. Every later one must read it.
FORMAT_1 = (
    b'{"kind":"MusterBackup","format":1,"id":"id","created":"2026-01-01T00:00:00Z","muster":"0.1.0",'
    b'"server":"https://hub","authority":"ca","joinableSets":["default"]}\n'
    b'{"resource":"configmaps","object":{"apiVersion":"v1","kind":"ConfigMap",'
    b'"metadata":{"name":"a","namespace":"east","uid":"1"},"data":{"caf\xc3\xa9":"\\n"}}}\n'
    b'{"count":1}\n'
)


def uid(number):
    return str(uuid.UUID(int=number))


def saved(resource, number, namespace="east", owners=(), metadata=None, name="", **fields):
    references = [{"apiVersion": "v1", "kind": "Any", "name": "any", "uid": uid(owner)} for owner in owners]
    metadata = {"uid": uid(number), "ownerReferences": references} | (metadata or {})
    whole = resource.seen_as(Document)
    body = whole.body(name or f"o{number}", namespace, metadata, **fields)
    return archive.SavedObject(whole, whole.decode(json.dumps(body).encode()))


@pytest.mark.parametrize(
    "data",
    [gzip.compress(FORMAT_1), FORMAT_1, b"\xef\xbb\xbf" + FORMAT_1.replace(b"}\n", b"}\r\n") + b"\r\n"],
    ids=["packed", "unpacked", "saved-on-windows"],
)
def test_format_1_is_read_and_written(data, tmp_path):
    (path := tmp_path / "backup").write_bytes(data)
    header, (only,) = archive.read(path)
    assert (header, only.resource, only.object.json()["data"]) == (HEADER, CONFIG_MAPS, {"café": "\n"})
    with archive.writing(path, header) as add:
        add(only)
    assert gzip.decompress(path.read_bytes()) == FORMAT_1
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is not a backup"),
        (b"kind: ConfigMap\n", "is not a backup"),
        (b"\xff\xfe\x00", "is not a backup"),
        (FORMAT_1.replace(b'"format":1', b'"format":2'), "has format 2, and this Muster reads 1"),
        (FORMAT_1.replace(b'{"count":1}\n', b""), "last line is missing"),
        (FORMAT_1.replace(b'"count":1', b'"count":2'), "should count 1"),
        (FORMAT_1 + FORMAT_1, "should count 1"),
        (FORMAT_1.replace(b',"uid":"1"', b""), "UID"),
        (FORMAT_1.replace(b'"kind":"ConfigMap",', b""), "damaged"),
        (gzip.compress(FORMAT_1)[:-3], "truncated"),
        (gzip.compress(FORMAT_1)[:-8] + bytes(8), "damaged"),
    ],
    ids=range(11),
)
def test_a_damaged_file_is_refused(data, cause, tmp_path):
    (path := tmp_path / "backup").write_bytes(data)
    with pytest.raises(MusterError, match=cause):
        archive.read(path)


def test_a_backup_that_fails_leaves_the_last_one(tmp_path):
    (path := tmp_path / "backup").write_bytes(b"the last")
    with pytest.raises(KeyError), archive.writing(path, HEADER):
        raise KeyError
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"the last"]


@given(st.lists(st.sets(st.integers(0, 11), max_size=3), max_size=12), st.randoms())
def test_owners_come_first_despite_other_references(mentions, random):
    """An object is owned by the earlier ones that it mentions, and has the others in a label."""
    objects = [
        saved(
            WORKS,
            number,
            owners=[other for other in named if other < number],
            metadata={"labels": {str(other): uid(other) for other in named}},
        )
        for number, named in enumerate(mentions)
    ]
    random.shuffle(objects)
    waves = ordering.creation_waves(objects)
    position = {obj.uid: at for at, wave in enumerate(waves) for obj in wave}
    assert sum(map(len, waves)) == len(position) == len(objects)
    for obj in objects:
        assert all(position[owner.uid] < position[obj.uid] for owner in obj.object.metadata.owner_references)


def test_terminating_objects_and_their_dependents_are_not_restored():
    terminating = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
    objects = [
        saved(WORKS, 1, metadata=terminating),
        saved(WORKS, 2, owners=[1]),
        saved(WORKS, 3, owners=[2]),
        saved(WORKS, 4),
        saved(WORKS, 5, owners=[1, 4]),
        saved(builtin.NAMESPACES, 6, "", metadata=terminating, name="west"),
        saved(WORKS, 7, "west"),
    ]
    assert [obj.object.name for obj in ordering.without_terminating(objects)] == ["o4", "o5"]


def test_uids_are_replaced_except_in_permanent_ids_and_manifests():
    spec = {"nodeUIDs": {"a": uid(1)}, "id": uid(1), "workload": {"manifests": [{"uid": uid(1)}]}}
    work = saved(
        WORKS, 2, metadata={"labels": {"of-uid": uid(1)}}, spec=spec, status={"text": f"UID: {uid(1)}."}
    )
    body = adapt.creation_body(work, {uid(1): uid(9)}, [])
    assert (body["metadata"]["labels"], body["spec"]) == (
        {"of-uid": uid(9)},
        spec | {"nodeUIDs": {"a": uid(9)}},
    )
    assert "uid" not in body["metadata"]
    assert adapt.restored_status(work, {uid(1): uid(9)}, 1) == {"text": f"UID: {uid(9)}."}


@pytest.mark.parametrize(("recorded", "now"), [(3, 1), (1, 0)], ids=["current", "outdated"])
def test_recorded_generations_stay_current_or_outdated(recorded, now):
    def recording(generation):
        release = stamps.Stamp(1, 2, "digest", generation, 5.0).annotation_at(generation)
        addon = {spec_stamp.STAMP: f"v1:hash:{generation}"}
        return template.Stamp("hash", generation, 5.0).annotation_at(generation) | release | addon

    annotations = recording(recorded)
    applied = {"type": "Applied", "status": "True", "observedGeneration": recorded}
    status = {"observedGeneration": recorded, "conditions": [applied]}
    work = saved(WORKS, 1, metadata={"generation": 3, "annotations": annotations}, status=status)
    assert adapt.generation_annotations(work, 1) == recording(now) | {RESTORED: "1"}
    conditions = [applied | {"observedGeneration": 1}] if now else []
    assert adapt.restored_status(work, {}, 1) == {"observedGeneration": now, "conditions": conditions}


@pytest.mark.parametrize(("phase", "cancelled"), [(None, True), ("Running", True), ("Succeeded", None)])
def test_an_unfinished_operation_is_cancelled(phase, cancelled):
    spec = {"target": "cluster/a", "steps": [{"name": "reset", "action": "exec", "nodes": ["n"]}]}
    operation = saved(OPERATIONS, 1, "", spec=spec, status={"phase": phase})
    assert adapt.creation_body(operation, {}, [])["spec"].get("cancel") is cancelled


@pytest.mark.parametrize(
    ("resource", "namespace", "name", "labels", "fields", "included"),
    [
        (builtin.SECRETS, "shop", "password", {}, {}, False),
        (builtin.SECRETS, "shop", "revision", {"fleet.muster.dev/release": "a"}, {}, True),
        (builtin.SECRETS, "east", "any", {}, {}, True),
        (builtin.SECRETS, "east", "token", {}, {"type": "kubernetes.io/service-account-token"}, False),
        (builtin.SECRETS, "muster-nodes", "any", {}, {}, True),
        (builtin.SECRETS, "open-cluster-management", "muster-addon-webhook", {}, {}, False),
        (CONFIG_MAPS, "east", "kube-root-ca.crt", {}, {}, False),
        (builtin.ROLE_BINDINGS, "shop", "agent", {ADDON_LABEL: "logs"}, {}, True),
        (
            builtin.CLUSTER_ROLES,
            "",
            "open-cluster-management:managedcluster:east",
            {CLUSTER_LABEL: "east"},
            {},
            False,
        ),
    ],
)
def test_which_objects_of_shared_kinds_are_backed_up(resource, namespace, name, labels, fields, included):
    obj = saved(resource, 1, namespace, metadata={"labels": labels}, name=name, **fields)
    assert scope.belongs_to_hub(obj, {"east"}) is included


def test_objects_that_add_ons_refer_to_are_backed_up():
    role = {"namespace": "logs", "roleRef": {"kind": "Role", "name": "writer"}}
    permissions = [{"currentCluster": {"clusterRoleName": "reader"}}, {"singleNamespace": role}]
    registration = [
        {"kubeClient": {"hubPermissions": permissions}},
        {"customSigner": {"signingCA": {"name": "ca", "namespace": "pki"}}},
    ]
    on_cluster = {"workload": {"manifests": [{"roleRef": {"kind": "ClusterRole", "name": "elsewhere"}}]}}
    configs = [{"resource": "configmaps", "defaultConfig": {"namespace": "logs", "name": "levels"}}]
    objects = [
        saved(TEMPLATES, 1, "", spec={"registration": registration, "agentSpec": on_cluster}),
        saved(MANAGEMENT_ADDONS, 2, "", spec={"supportedConfigs": configs}),
    ]
    assert {reference[1:] for obj in objects for reference in scope.references_from(obj)} == {
        ("clusterroles", "", "reader"),
        ("roles", "logs", "writer"),
        ("secrets", "pki", "ca"),
        ("configmaps", "logs", "levels"),
    }


@pytest.mark.parametrize(
    ("reported", "earlier_mark", "mark"),
    [(True, None, "1"), (False, None, None), (False, "3", "1"), (False, "1", None)],
)
def test_a_work_is_marked_as_restored_if_its_cluster_has_had_it(reported, earlier_mark, mark):
    metadata = {"generation": 3, "annotations": {RESTORED: earlier_mark} if earlier_mark else {}}
    status = {"conditions": conditions(2, Applied=True) if reported else []}
    body = adapt.creation_body(saved(WORKS, 1, metadata=metadata, status=status), {}, [])
    assert body["metadata"]["annotations"].get(RESTORED) == mark
