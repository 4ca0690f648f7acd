"""`muster diff` against a real agent and cluster: what it says is what `muster apply` then does."""

import asyncio
import re

import pytest

from muster.api.builtin import CRDS, LEASES, NAMESPACES
from muster.api.cluster import LEASE_NAME
from muster.api.kept import DELETE_DATA
from muster.api.meta import Document, Resource
from muster.api.query import QUERIES
from muster.api.release import HEALTH
from muster.api.times import timestamp
from muster.api.work import CREATE_ONLY
from muster.works import split
from muster.works.orphaning import HELM_POLICY
from tests.hub.releases.shipping import refusal
from tests.support.objects import CONFIG_MAPS, SECRETS, config_map, custom_kind, deployment
from tests.support.waiting import eventually, unique

CLAIMS = Resource("", "v1", "persistentvolumeclaims", "PersistentVolumeClaim", Document)
SERVICES = Resource("", "v1", "services", "Service", Document)
STATEFUL_SETS = Resource("apps", "v1", "statefulsets", "StatefulSet", Document)
HEADING = re.compile(r"^  ([-+~=?]) (\w+ \S+)(.*)$", re.MULTILINE)


@pytest.fixture
def app(member, new_app):
    return new_app(targets=["--clusters", member.name])


def claim(name, namespace, **annotations):
    """Nothing binds it here, so its health is not judged."""
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    return CLAIMS.body(name, namespace, {"annotations": annotations | {HEALTH: "ignore"}}, spec=spec)


def annotated(manifest, annotations):
    return manifest | {"metadata": manifest["metadata"] | {"annotations": annotations}}


def headings(output):
    return [f"{mark} {title}" for mark, title, _ in HEADING.findall(output)]


async def snapshot(cluster, namespaces):
    """What a user would call each object's content, by its title."""
    found = {}
    for namespace in namespaces:
        objects = [(NAMESPACES, await cluster.find(NAMESPACES.seen_as(Document), namespace))]
        for resource in CONFIG_MAPS, SECRETS, CLAIMS, SERVICES, STATEFUL_SETS:
            objects += [(resource, obj) for obj in await cluster.list(resource.seen_as(Document), namespace)]
        for resource, obj in objects:
            if obj and not obj.deleting and obj.name != "kube-root-ca.crt":
                body = obj.json()
                content = [body.get(key) for key in ("data", "spec", "immutable")]
                found[f"{resource.kind} {obj.key}"] = obj.metadata.uid, obj.metadata.labels, content
    return found


def happened(before, after):
    marks = dict.fromkeys(before.keys() - after.keys(), "-")
    marks |= dict.fromkeys(after.keys() - before.keys(), "+")
    marks |= {title: "~" for title in before.keys() & after.keys() if before[title] != after[title]}
    return sorted(f"{mark} {title}" for title, mark in marks.items())


async def test_what_diff_says_is_what_apply_does(app, member, hub, cluster, namespace):
    ns, fresh, used = namespace, unique("ns"), unique("ns")
    state = {}

    async def step(edits, expected, *flags):
        """Applies the edits to the manifests. None drops one."""
        state.update(edits)
        manifests = [manifest for manifest in state.values() if manifest]
        before = await snapshot(cluster, (ns, fresh, used))
        output = await app.diff(manifests, *flags)
        assert headings(output) == expected, output
        assert "Compared with" not in output
        assert await snapshot(cluster, (ns, fresh, used)) == before
        await app.apply(manifests, *flags)
        await app.says("Healthy")
        promised = sorted(line for line in expected if line[0] != "=")

        async def as_promised():
            assert happened(before, await snapshot(cluster, (ns, fresh, used))) == promised
            again = await app.diff(manifests)
            assert again == f"No change on {member.name}.\n"
            return True

        await eventually(as_promised)
        return output

    def frozen(value):
        return config_map("frozen", ns, v=value) | {"immutable": True}

    def service(**port):
        return SERVICES.body("web", ns, spec={"ports": [{"name": "http", **port}], "externalName": None})

    for name in "same", "differs":
        await cluster.create(CONFIG_MAPS, config_map(name, ns, v="1"))
    await cluster.create(CLAIMS, claim("disk-db-0", ns))
    template = {"metadata": {"name": "disk"}, "spec": claim("disk", ns)["spec"]}
    first = {
        "db": deployment("db", ns, replicas=0, volumeClaimTemplates=[template]) | {"kind": "StatefulSet"},
        "same": config_map("same", ns, v="1"),
        "differs": config_map("differs", ns, v="2"),
        "plain": config_map("plain", ns, a="1", b="2"),
        "policy": annotated(config_map("policy", ns), {HELM_POLICY: "keep"}),
        "seed": annotated(config_map("seed", ns, v="1"), {CREATE_ONLY: "true"}),
        "shared": config_map("shared", ns),
        "frozen": frozen("1"),
        "data": claim("data", ns),
        "scratch": claim("scratch", ns, **{DELETE_DATA: "true"}),
        "service": service(port=80),
    }
    created = ["frozen", "plain", "policy", "seed", "shared"]
    output = await step(
        first,
        [
            f"~ ConfigMap {ns}/differs",
            *(f"+ ConfigMap {ns}/{name}" for name in created),
            *(f"+ PersistentVolumeClaim {ns}/{name}" for name in ("data", "scratch")),
            f"+ Service {ns}/web",
            f"+ StatefulSet {ns}/db",
        ],
    )
    assert f'~ ConfigMap {ns}/differs\n      ~ data.v: "1" -> "2"\n  +' in output
    assert f"would adopt, on {member.name}: ConfigMap {ns}/differs, ConfigMap {ns}/same." in output

    # Fields come and go, a default is spelled out, a create-only object is edited, and Namespaces arrive with contents.
    output = await step(
        {
            "plain": config_map("plain", ns, a="3", c="4"),
            "seed": annotated(config_map("seed", ns, v="2"), {CREATE_ONLY: "true"}),
            "service": service(port=80, protocol="TCP"),
            "fresh": NAMESPACES.body(fresh),
            "inner": config_map("inner", fresh),
            "used": NAMESPACES.body(used),
        },
        [
            *(
                line
                for _, line in sorted(
                    [(fresh, f"+ ConfigMap {fresh}/inner"), (ns, f"~ ConfigMap {ns}/plain")]
                )
            ),
            *(f"+ Namespace {name}" for name in sorted((fresh, used))),
        ],
    )
    assert '      ~ data.a: "1" -> "3"\n      - data.b: "2"\n      + data.c: "4"\n' in output

    changed = [frozen("2") if key == "frozen" else manifest for key, manifest in state.items()]
    failure = await refusal(app.diff(changed))
    assert f"ConfigMap {ns}/frozen: data cannot be changed" in failure
    assert "Pass --replace" in failure
    output = await step({"frozen": frozen("2")}, [f"~ ConfigMap {ns}/frozen"], "--replace")
    assert "deleted and recreated" in output
    assert '~ data.v: "1" -> "2"' in output

    await member.deliver(unique("other"), [config_map("shared", ns)])
    assert "is already managed by work other-" in await refusal(app.diff([config_map("shared", ns, v="2")]))
    await cluster.create(CONFIG_MAPS, config_map("theirs", used))
    dropped = "same", "plain", "policy", "shared", "data", "scratch", "fresh", "inner", "used", "db"
    output = await step(
        dict.fromkeys(dropped) | {"secret": SECRETS.body("login", ns, stringData={"word": "swordfish"})},
        [
            f"- PersistentVolumeClaim {ns}/scratch",
            f"= PersistentVolumeClaim {ns}/data",
            f"= PersistentVolumeClaim {ns}/disk-db-0",
            *sorted([f"- ConfigMap {fresh}/inner", f"- ConfigMap {ns}/plain"]),
            f"- Namespace {fresh}",
            f"- StatefulSet {ns}/db",
            *(f"= ConfigMap {ns}/{name}" for name in ("policy", "same", "shared")),
            f"= Namespace {used}",
            f"+ Secret {ns}/login",
        ],
    )
    assert f"{ns}/scratch (WITH ITS DATA)" in output
    assert "swordfish" not in output
    assert await hub.list(QUERIES, member.name) == []


async def test_drift_shows_and_clusters_that_would_lose_the_release_are_asked(
    app, member, new_member, cluster, namespace
):
    manifests = [config_map("ours", namespace, v="1"), config_map("adopted", namespace)]
    await cluster.create(CONFIG_MAPS, manifests[1])
    await app.apply(manifests)
    await app.says("Healthy")
    other = await new_member().join()
    moved = app.file([config_map("elsewhere", namespace)])
    output = await app.run("diff", "-f", moved, "--clusters", other.name, "--prune")
    assert (
        f"On {member.name}:\n  - ConfigMap {namespace}/ours\n  = ConfigMap {namespace}/adopted stays"
        in output
    )
    assert "Compared with" not in output

    await app.run("pause")
    await member.work_reaches(app.name, "Paused")
    await cluster.patch(CONFIG_MAPS, "ours", namespace, {"data": {"v": "by hand", "extra": "theirs"}})
    assert (await app.diff(manifests)).startswith(
        f'On {member.name}:\n  ~ ConfigMap {namespace}/ours\n      ~ data.v: "by hand" -> "1"\n\n'
    )


async def test_a_large_revision_takes_several_queries_and_may_bring_its_own_kinds(
    app, cluster, namespace, monkeypatch
):
    monkeypatch.setattr(split, "PART_OBJECTS", 2)
    crd, widgets = custom_kind()
    maps = [config_map(f"m{index}", namespace) for index in range(3)]
    await cluster.create(CONFIG_MAPS, maps[1])
    assert headings(await app.diff([widgets.body("w", namespace), *maps, crd])) == [
        f"+ ConfigMap {namespace}/m0",
        f"+ ConfigMap {namespace}/m2",
        f"+ CustomResourceDefinition {widgets.full_name}",
        f"+ Widget {namespace}/w",
    ]
    assert not await cluster.find(CRDS, widgets.full_name)
    assert f"Widget {namespace}/w: " in await refusal(app.diff([widgets.body("w", namespace)]))
    assert "--create-namespace" in await refusal(app.diff([config_map("a", unique("missing"))]))
    misnamed = CONFIG_MAPS.body("a", namespace, {"labels": {"not a name": "x"}})
    assert "not a name" in await refusal(app.diff([misnamed]))


@pytest.mark.slow
async def test_a_cluster_that_cannot_answer_is_compared_with_its_works_and_named(
    app, member, hub, cluster, namespace, clock
):
    def edition(value):
        return config_map("kept", namespace, v=value) | {"binaryData": None}

    await cluster.create(CONFIG_MAPS, config_map("adopted", namespace))
    others = [config_map("adopted", namespace), config_map("ours", namespace), claim("data", namespace)]
    for value in "1", "2":
        await app.apply([edition(value), *others])
    await app.says("Healthy")
    await member.stop()

    async def start_diff():
        task = asyncio.create_task(app.diff([edition("2")]))
        await eventually(lambda: hub.list(QUERIES, member.name))
        return task

    interrupted = await start_diff()
    interrupted.cancel()
    await asyncio.wait([interrupted])
    assert await hub.list(QUERIES, member.name) == []

    waiting = await start_diff()
    await clock.advance_until(waiting.done, 1)
    expected = [
        f"= PersistentVolumeClaim {namespace}/data",
        f"- ConfigMap {namespace}/ours",
        f"= ConfigMap {namespace}/adopted",
    ]
    assert headings(waiting.result()) == expected
    assert f"on {member.name}: the agent did not answer within 10 s." in waiting.result()
    assert await hub.list(QUERIES, member.name) == []

    # As OCM's agent would after taking over: it renews the Lease, and leaves the annotations as they are.
    await hub.patch(LEASES, LEASE_NAME, member.name, {"spec": {"renewTime": timestamp(micro=True)}})
    output = await app.diff([edition("2")])
    assert headings(output) == expected
    assert f"on {member.name}: the agent does not answer queries." in output
