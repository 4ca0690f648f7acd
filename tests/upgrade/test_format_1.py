"""What was stored in version 1 of every format opens, whole, in this checkout.

The program of OLD_COMMIT fills a local fleet and backs it up. The checkout's program then starts the same folder,
and restores the backup. A failure here means that an upgrade breaks a user's fleet: add a migration, and leave
what the old program does as it is.

The tests rely only on commands, exit statuses and API fields, never on Muster's modules or messages. They share
one fleet. Each can run alone, but together they run in this order, since the later ones change what it holds.
"""

import asyncio
import gzip
import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.waiting import eventually
from tests.upgrade import manifests
from tests.upgrade.fleet import CHECKOUT_SOURCE, Fleet, source_at
from tests.upgrade.manifests import APP_LABEL, application

OLD_COMMIT = "dce1c8fa00cfd0b06e17e6fd8e1187d5f769fd70"
REGIONS = {"cluster1": "eu", "cluster2": "us"}
CLUSTERS = list(REGIONS)
TARGETS = "--clusters", ",".join(CLUSTERS)
INVALID_REPLICAS = -1  # Only the cluster refuses this, so the revision is recorded and sent.

# Each application is named for how it is delivered, or for the state that the old program leaves it in.
APPLICATIONS = {
    "shop": CLUSTERS,
    "failed": CLUSTERS,
    "paused": CLUSTERS,
    "chart": CLUSTERS,
    "direct": CLUSTERS,
    "work": ["cluster1"],
    "replicaset": CLUSTERS,
    "addon": CLUSTERS,
}
# The phase, the revision that clusters get, and the state of each revision.
RELEASES = {
    "shop": ("Healthy", 3, ["Succeeded", "Succeeded", "Succeeded"]),
    "failed": ("RolledBack", 1, ["Succeeded", "RolledBack"]),
    "chart": ("Healthy", 1, ["Succeeded"]),
    "paused": ("Paused", 2, ["Succeeded", "RollingOut"]),
}


@dataclass
class OldFleet:
    """What the old program has left: a stopped fleet, a backup, and what the fleet held."""

    folder: Path
    backup: Path
    registrations: dict
    last_heartbeats: dict
    releases: dict
    objects: dict
    namespaces: dict


def wait_until(check):
    return asyncio.run(eventually(check, pause=0.3))


def wait_until_equal(read, expected):
    def check():
        assert read() == expected
        return True

    wait_until(check)


def apply(fleet, name, content, *flags, status=0):
    fleet.muster("apply", name, "-f", "-", *TARGETS, *flags, manifests=content, status=status)


def apply_shop(fleet, version, replicas=1, status=0):
    patch = fleet.folder.parent / "patch.json"
    patch.write_text(json.dumps(manifests.shop_patch(version)))
    flags = "-n", "shop", "--create-namespace", "--patch", patch, "--wait-healthy"
    apply(fleet, "shop", manifests.shop(version, replicas), *flags, status=status)


def apply_chart(fleet, version):
    chart = manifests.write_chart(fleet.folder.parent / "chart")
    fleet.muster("apply", "chart", "--chart", chart, f"--set=version={version}", *TARGETS, "--wait-healthy")


def apply_direct(fleet, version):
    apply(fleet, "direct", application("direct", version), "--direct")


def apply_work(fleet, version):
    fleet.kubectl("hub", "apply", "-f", "-", manifests=[manifests.work("work", "cluster1", version)])


def apply_replica_set(fleet, version):
    fleet.kubectl("hub", "apply", "-f", "-", manifests=manifests.replica_set("replicaset", version))


def create_addon(fleet, version):
    content = application("addon", version)
    fleet.muster("addon", "create", "addon", "-f", "-", "--version", version, manifests=content)


def cluster_objects(fleet, app=None):
    """The identity and content of the delivered objects, by application, cluster and kind."""
    found = {}
    kinds = "configmaps,secrets,persistentvolumeclaims,deployments"
    for cluster in CLUSTERS:
        for obj in fleet.get(cluster, kinds, "-A", "-l", f"{APP_LABEL}={app}" if app else APP_LABEL)["items"]:
            found[obj["metadata"]["name"], cluster, obj["kind"]] = identity_and_content(obj)
    return found


def identity_and_content(obj):
    metadata = {
        key: obj["metadata"].get(key) for key in ("namespace", "uid", "generation", "deletionTimestamp")
    }
    return metadata | {key: obj[key] for key in ("data", "spec") if key in obj}


def versions(fleet, app):
    """The version in the application's ConfigMap on each cluster that has one."""
    objects = cluster_objects(fleet, app).items()
    return {cluster: obj["data"]["version"] for (_, cluster, kind), obj in objects if kind == "ConfigMap"}


def release_status(fleet, name):
    """Fails, which a wait takes for "not yet", unless the status is about the current spec."""
    release = fleet.get("hub", "releases.fleet.muster.dev", name, "-n", "muster")
    assert release.get("status", {}).get("observedGeneration") == release["metadata"]["generation"], release
    return release["status"]


def release_state(fleet, name):
    status = release_status(fleet, name)
    return status["phase"], status["targetRevision"], [revision["state"] for revision in status["history"]]


def release_history(fleet, name):
    fields = "number", "created", "state", "objects", "source"
    history = release_status(fleet, name)["history"]
    return [{field: revision.get(field) for field in fields} for revision in history]


def releases(fleet):
    return {name: (release_state(fleet, name), release_history(fleet, name)) for name in RELEASES}


def registration(fleet, cluster):
    """What would change if the cluster joined again, and its region label."""
    metadata = fleet.get("hub", "managedcluster", cluster)["metadata"]
    credential = fleet.get(cluster, "secret", "hub-kubeconfig-secret", "-n", "open-cluster-management-agent")
    return metadata["uid"], credential["data"]["tls.crt"], metadata["labels"]["region"]


def last_heartbeat(fleet, cluster):
    return fleet.get("hub", "lease", "managed-cluster-lease", "-n", cluster)["spec"]["renewTime"]


def shop_namespaces(fleet):
    return {cluster: identity_and_content(fleet.get(cluster, "namespace", "shop")) for cluster in CLUSTERS}


def old_objects(old, app):
    return {key: obj for key, obj in old.objects.items() if key[0] == app}


def uids(objects):
    return {key: obj["uid"] for key, obj in objects.items()}


def shop_config(cluster, version):
    patched = {"patch": version} if cluster == "cluster2" else {}
    return {"version": version, "location": f"{cluster} in {REGIONS[cluster]}"} | patched


def assert_shop_has(objects, version):
    for cluster in CLUSTERS:
        assert objects["shop", cluster, "ConfigMap"]["data"] == shop_config(cluster, version)
        assert objects["shop", cluster, "Secret"]["data"] == manifests.shop_secret_data(version)
        pod = objects["shop", cluster, "Deployment"]["spec"]["template"]["spec"]
        assert pod["containers"][0]["image"] == f"shop:{version}"
        assert ("shop", cluster, "PersistentVolumeClaim") in objects


def wait_for_update_in_place(fleet, old, app, version):
    """Waits for the new version in the ConfigMaps, with all else as the old program left it."""
    expected = {
        key: obj | {"data": {"version": version}} if key[2] == "ConfigMap" else obj
        for key, obj in old_objects(old, app).items()
    }
    wait_until_equal(lambda: cluster_objects(fleet, app), expected)


def fill(fleet):
    for cluster, region in REGIONS.items():
        fleet.muster("label", cluster, f"region={region}")
    apply_work(fleet, "v1")
    apply_replica_set(fleet, "v1")
    create_addon(fleet, "v1")
    fleet.muster("addon", "enable", "addon", *TARGETS)
    apply_direct(fleet, "v1")
    apply_chart(fleet, "v1")
    for version in "v1", "v2", "v3":
        apply_shop(fleet, version)
    for name in "failed", "paused":
        apply(fleet, name, application(name, "v1"), "--wait-healthy")
    apply(fleet, "failed", application("failed", "v2", replicas=INVALID_REPLICAS), "--wait-healthy", status=1)
    fleet.muster("pause", "paused")
    apply(fleet, "paused", application("paused", "v2"), "--no-wait")


def wait_until_filled(fleet):
    """Checks the starting point, so that no later comparison is between two empty results."""
    wait_until_equal(lambda: {name: release_state(fleet, name) for name in RELEASES}, RELEASES)

    def delivered():
        objects = cluster_objects(fleet)
        assert_shop_has(objects, "v3")
        for app in APPLICATIONS.keys() - {"shop"}:
            for cluster in APPLICATIONS[app]:
                assert objects.get((app, cluster, "ConfigMap"), {}).get("data") == {"version": "v1"}
                assert (app, cluster, "Secret" if app == "chart" else "Deployment") in objects
        return True

    wait_until(delivered)


def wait_until_reconciled(fleet):
    """Gives the hub and the agents work to finish, since every status is still the one from before the restart."""
    for name in RELEASES:
        patch = json.dumps({"spec": {"historyLimit": 20}})
        fleet.kubectl(
            "hub", "patch", "releases.fleet.muster.dev", name, "-n=muster", "--type=merge", "-p", patch
        )
    wait_until(lambda: releases(fleet))
    # An agent restores a ConfigMap's label only by reconciling the work that holds it, unless that is paused.
    repaired = f"{APP_LABEL},{APP_LABEL}!=paused"
    for cluster in CLUSTERS:
        fleet.kubectl(
            cluster, "label", "configmaps", "-A", "-l", repaired, "--overwrite", f"{APP_LABEL}=drifted"
        )
    wait_until_equal(lambda: cluster_objects(fleet, "drifted"), {})


@pytest.fixture(scope="module")
def old(kubectl_path, tmp_path_factory):
    source, home = source_at(OLD_COMMIT), tmp_path_factory.mktemp("upgrade")
    fleet, backup = Fleet(source, home / "fleet", kubectl_path), home / "hub.backup"
    with fleet.running("--clusters", len(CLUSTERS), purge=False):
        assert fleet.process_sources() == [(command, source) for command in ("agent", "agent", "hub", "up")]
        fill(fleet)
        wait_until_filled(fleet)
        fleet.muster("backup", backup)
        return OldFleet(
            fleet.folder,
            backup,
            registrations={cluster: registration(fleet, cluster) for cluster in CLUSTERS},
            releases=releases(fleet),
            objects=cluster_objects(fleet),
            namespaces=shop_namespaces(fleet),
            last_heartbeats={cluster: last_heartbeat(fleet, cluster) for cluster in CLUSTERS},
        )


@pytest.fixture(scope="module")
def upgraded(old, kubectl_path):
    """The old program's folder, run by the checkout's program."""
    with Fleet(CHECKOUT_SOURCE, old.folder, kubectl_path).running(purge=True) as fleet:
        wait_until_reconciled(fleet)
        yield fleet


def test_clusters_are_available_without_joining_again(old, upgraded):
    for cluster in CLUSTERS:
        assert last_heartbeat(upgraded, cluster) > old.last_heartbeats[cluster]
        conditions = upgraded.get("hub", "managedcluster", cluster)["status"]["conditions"]
        statuses = {condition["type"]: condition["status"] for condition in conditions}
        assert statuses["ManagedClusterConditionAvailable"] == "True"
        assert registration(upgraded, cluster) == old.registrations[cluster]


def test_releases_keep_their_phase_and_history(old, upgraded):
    wait_until_equal(lambda: releases(upgraded), old.releases)


def test_delivered_objects_keep_their_uid_generation_and_content(old, upgraded):
    assert cluster_objects(upgraded) == old.objects
    assert shop_namespaces(upgraded) == old.namespaces


def test_applying_the_same_input_changes_nothing(old, upgraded):
    apply_shop(upgraded, "v3")
    apply_direct(upgraded, "v1")
    wait_until_equal(lambda: releases(upgraded)["shop"], old.releases["shop"])
    for app in "shop", "direct":
        assert cluster_objects(upgraded, app) == old_objects(old, app)


def test_a_failing_revision_is_rolled_back_to_the_last_good_old_one(old, upgraded):
    apply_shop(upgraded, "v4", replicas=INVALID_REPLICAS, status=1)
    states = ["Succeeded", "Succeeded", "Succeeded", "RolledBack"]
    wait_until_equal(lambda: release_state(upgraded, "shop"), ("RolledBack", 3, states))
    wait_until_equal(lambda: cluster_objects(upgraded, "shop"), old_objects(old, "shop"))


def test_the_last_good_revision_is_found_behind_an_old_failed_one(old, upgraded):
    content = application("failed", "v3", replicas=INVALID_REPLICAS)
    apply(upgraded, "failed", content, "--wait-healthy", status=1)
    states = ["Succeeded", "RolledBack", "RolledBack"]
    wait_until_equal(lambda: release_state(upgraded, "failed"), ("RolledBack", 1, states))
    wait_until_equal(lambda: cluster_objects(upgraded, "failed"), old_objects(old, "failed"))


def test_rollback_delivers_an_old_revision(old, upgraded):
    upgraded.muster("rollback", "shop", "--to", 1, "--wait-healthy")
    objects = cluster_objects(upgraded, "shop")
    assert_shop_has(objects, "v1")
    assert uids(objects) == uids(old_objects(old, "shop"))


def test_an_old_chart_release_keeps_its_password_and_crd_through_an_upgrade_and_a_rollback(old, upgraded):
    def crd_uid():
        return upgraded.get("cluster1", "crd", "gadgets.example.com")["metadata"]["uid"]

    def hook_version():
        return upgraded.get("cluster1", "configmap", "chart-hook")["data"]["version"]

    def is_sealed():
        manifests = upgraded.get("hub", "manifestwork", "chart", "-n", "cluster1")["spec"]["workload"][
            "manifests"
        ]
        return [body["data"] == {"password": "(sealed)"} for body in manifests if body["kind"] == "Secret"]

    wait_until_equal(is_sealed, [True])
    uid = crd_uid()
    apply_chart(upgraded, "v2")
    wait_for_update_in_place(upgraded, old, "chart", "v2")
    wait_until_equal(lambda: release_state(upgraded, "chart"), ("Healthy", 2, ["Succeeded", "Succeeded"]))
    assert (crd_uid(), hook_version()) == (uid, "v2")
    upgraded.muster("rollback", "chart", "--wait-healthy")
    assert cluster_objects(upgraded, "chart") == old_objects(old, "chart")
    assert (crd_uid(), hook_version()) == (uid, "v1")


def test_a_paused_release_delivers_its_waiting_revision_once_resumed(old, upgraded):
    assert cluster_objects(upgraded, "paused") == old_objects(old, "paused")
    upgraded.muster("resume", "paused")
    wait_for_update_in_place(upgraded, old, "paused", "v2")
    wait_until_equal(lambda: release_state(upgraded, "paused"), ("Healthy", 2, ["Succeeded", "Succeeded"]))


@pytest.mark.parametrize(
    ("app", "update"),
    [
        ("direct", apply_direct),
        ("work", apply_work),
        ("replicaset", apply_replica_set),
        ("addon", create_addon),
    ],
)
def test_a_new_version_updates_the_old_objects_in_place(old, upgraded, app, update):
    update(upgraded, "v2")
    wait_for_update_in_place(upgraded, old, app, "v2")


@pytest.mark.parametrize("app", ["shop", "direct"])
def test_delete_removes_what_the_old_program_delivered(upgraded, app):
    assert list(versions(upgraded, app)) == CLUSTERS
    upgraded.muster("delete", app)
    assert versions(upgraded, app) == {}


def saved_objects(backup):
    with gzip.open(backup) as lines:
        return [line["object"] for line in map(json.loads, lines) if "object" in line]


def object_key(obj):
    return obj["kind"], obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def contains(actual, expected):
    """Equality, except that a later version may add fields, such as new defaults."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return all(key in actual and contains(actual[key], value) for key, value in expected.items())
    if isinstance(expected, list) and isinstance(actual, list):
        return len(actual) == len(expected) and all(map(contains, actual, expected))
    return actual == expected


def shop_config_in_works(fleet, cluster):
    return [
        manifest["data"]
        for work in fleet.get("hub", "manifestworks", "-n", cluster)["items"]
        for manifest in work["spec"]["workload"]["manifests"]
        if (manifest["kind"], manifest["metadata"]["name"]) == ("ConfigMap", "shop")
    ]


@pytest.fixture(scope="module")
def restored(old, kubectl_path, tmp_path_factory):
    """A new hub without agents, onto which the checkout's program has restored the old backup."""
    fleet = Fleet(CHECKOUT_SOURCE, tmp_path_factory.mktemp("restore") / "fleet", kubectl_path)
    with fleet.running("--clusters", 0, purge=True):
        fleet.muster("restore", old.backup)
        yield fleet


def test_a_restore_brings_back_every_object(old, restored):
    saved = {object_key(obj): obj for obj in saved_objects(old.backup)}
    found = restored.get("hub", "-f", "-", "--ignore-not-found", manifests=saved.values())
    live = {object_key(obj): obj for obj in found["items"]}
    assert saved.keys() - live.keys() == set()

    # The hub may rewrite what it generates, but not what a user wrote.
    for key in [
        ("ManifestWork", "cluster1", "work"),
        ("ManifestWork", "cluster1", "direct"),
        ("ManifestWorkReplicaSet", "default", "replicaset"),
        ("Placement", "default", "replicaset"),
        ("ClusterManagementAddOn", "", "addon"),
        ("AddOnTemplate", "", "addon-v1"),
    ]:
        assert contains(live[key]["spec"], saved[key]["spec"]), (live[key], saved[key])
    assert live["Release", "muster", "paused"]["spec"]["paused"] is True
    histories = {name: history for name, (_, history) in old.releases.items()}
    wait_until_equal(lambda: {name: release_history(restored, name) for name in RELEASES}, histories)


@pytest.mark.parametrize("revision", [1, 2])
def test_a_restored_revision_can_be_rolled_back_to(restored, revision):
    wait_until(lambda: release_status(restored, "shop"))
    restored.muster("rollback", "shop", "--to", revision, "--no-wait")
    wait_until_equal(
        lambda: {cluster: shop_config_in_works(restored, cluster) for cluster in CLUSTERS},
        {cluster: [shop_config(cluster, f"v{revision}")] for cluster in CLUSTERS},
    )
