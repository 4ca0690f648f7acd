"""Placeholders, patches, stored content and diffs."""

import zlib

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.admin.releases.patch_files import read_patches
from muster.api.cluster import CLUSTERS
from muster.api.meta import Document
from muster.api.release import Patch, PatchTarget
from muster.api.work import WORKS
from muster.errors import MusterError
from muster.releases.changes import RevisionChange, diff_lines
from muster.releases.content import Content, PackedContent
from muster.releases.patches import merged
from muster.releases.release_work import ReleaseWork
from muster.releases.variants import Variants
from tests.support.objects import SECRETS, config_map, deployment, work

EAST = CLUSTERS.decode(
    msgspec.json.encode(
        CLUSTERS.body(
            "east",
            "",
            {"labels": {"replicas": "3", "on": "true", "example.com/zone": "eu"}},
            status={"clusterClaims": [{"name": "id.k8s.io", "value": '$(muster.cluster)", "x": "'}]},
        )
    )
)


def render_for_east(*manifests, patches=()):
    variants = Variants(PackedContent.of(Content(1, list(manifests), [], "", list(patches))))
    return variants.manifests(variants.render(EAST))


def substituted(text):
    return render_for_east(config_map("a", "n", key=text))[0]["data"]["key"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$(muster.label.replicas | int)", 3),
        ("$(muster.label.replicas|number)", 3.0),
        ("$(muster.label.replicas)", "3"),
        ("$(muster.label.on | bool)", True),
        ("$(muster.label.absent | default 2 | int)", 2),
        ("$(muster.cluster).$(muster.label.example.com/zone)", "east.eu"),
        ("$(muster.claim.id.k8s.io)", '$(muster.cluster)", "x": "'),
        ("$$(muster.cluster) $(muster.cluster)", "$(muster.cluster) east"),
        ("{{ .Values.a }} ${B} $(C) $$(D) $(muster.cluster)", "{{ .Values.a }} ${B} $(C) $$(D) east"),
    ],
)
def test_values_keep_their_types_and_are_never_read_as_placeholders(text, expected):
    assert (substituted(text), type(substituted(text))) == (expected, type(expected))


@given(st.text("{}$()\\ .amuster|").filter(lambda text: "$(muster." not in text))
def test_other_text_is_left_alone(text):
    assert substituted(f"$(muster.cluster) {text}") == f"east {text}"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "$(muster.label.absent)",
            "ConfigMap n/a needs a value from the cluster, but it has no label absent",
        ),
        ("$(muster.label.on | int)", "its label on is 'true', which is not a whole number"),
        ("$(muster.lable.on)", "is not a placeholder"),
        ("$(muster.label.on", "is not closed"),
        ("$(muster.label.absent | default two | int)", "default 'two' is not a whole number"),
        ("x $(muster.label.replicas | int)", "must be a field's whole value"),
    ],
)
def test_an_invalid_placeholder_is_explained(text, cause):
    with pytest.raises(MusterError, match=cause):
        substituted(text)


def test_names_and_keys_cannot_vary():
    with pytest.raises(MusterError, match="the same on every cluster"):
        render_for_east(config_map("$(muster.cluster)", "n"))
    with pytest.raises(MusterError, match="a key cannot"):
        render_for_east(config_map("a", "n", **{"$(muster.cluster)": "x"}))


def test_named_items_are_merged_by_name():
    base = {"containers": [{"name": "a", "image": "1", "args": ["x"]}, {"name": "b"}], "old": 1}
    patch = {
        "containers": [{"name": "a", "args": ["y"]}, {"name": "b", "$patch": "delete"}, {"name": "c"}],
        "old": None,
    }
    assert merged(base, patch) == {"containers": [{"name": "a", "image": "1", "args": ["y"]}, {"name": "c"}]}


def patches_from(tmp_path, text):
    (tmp_path / "p.yaml").write_bytes(text.encode())
    return read_patches([str(tmp_path / "p.yaml")])


def test_patches_apply_in_order_on_the_clusters_that_they_select(tmp_path):
    text = """\ufeff
        - {target: {kind: Deployment}, merge: {spec: {replicas: 1, paused: true}}}\r
        - {clusterSelector: "example.com/zone in (eu),!x", target: {kind: Deployment}, merge: {spec: {replicas: 2}}}\r
        - {clusterSelector: {matchLabels: {"on": "false"}}, target: {kind: Deployment}, remove: true}\r
        - {clusters: [east], target: {kind: ConfigMap, name: b}, remove: true}\r
    """
    found = render_for_east(
        deployment("web", "n"),
        config_map("a", "n"),
        config_map("b", "n"),
        patches=patches_from(tmp_path, text),
    )
    assert found == [deployment("web", "n", replicas=2, paused=True), config_map("a", "n")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{clusterselector: a=b, target: {kind: A}, remove: true}", "no field clusterselector"),
        ("{clusterSelector: , target: {kind: A}, remove: true}", "clusterSelector is empty"),
        ("{clusterSelector: {env: prod}, target: {kind: A}, remove: true}", "no field env"),
        ("{clusterSelector: {matchLabels: {}}, target: {kind: A}, remove: true}", "clusterSelector is empty"),
        ("{target: {kind: A, names: [b]}, remove: true}", "no field names"),
        ("{target: {kind: A, name: ''}, remove: true}", "name is empty"),
    ],
)
def test_a_mistake_in_a_patch_never_widens_it(tmp_path, text, cause):
    with pytest.raises(MusterError, match=f"p.yaml:1: not a patch: .*{cause}"):
        patches_from(tmp_path, text)


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        (Patch(PatchTarget("Deployment"), remove=True), "matches no object"),
        (Patch(PatchTarget("ConfigMap")), "needs either merge or remove"),
        (Patch(PatchTarget("ConfigMap"), merge={"metadata": {"name": "b"}}), "may not change"),
        (Patch(PatchTarget("ConfigMap"), remove=True), "remove every object"),
    ],
)
def test_a_patch_that_cannot_work_is_refused(patch, cause):
    with pytest.raises(MusterError, match=cause):
        render_for_east(config_map("a", "n"), patches=[patch])


def test_damaged_or_newer_content_is_refused():
    good, newer = (PackedContent.of(Content(format, [], [])) for format in (1, 3))
    with pytest.raises(MusterError, match="newer Muster"):
        newer.open()
    for data in good.data[:-9], zlib.compress(b"{}"):
        with pytest.raises(MusterError, match="damaged"):
            PackedContent(data, good.digest).open()


def diff_manifests(old, new, show_secrets=False):
    works = [ReleaseWork(WORKS.seen_as(Document).decode(msgspec.json.encode(work("app", "c", old))))]
    return diff_lines(RevisionChange(works, new, show_secrets=show_secrets).from_works(works))


def test_a_diff_names_fields_and_masks_secrets():
    def secret(name, word):
        return SECRETS.body(name, "n", stringData={"word": word})

    old = [deployment("web", "n"), config_map("gone", "n"), secret("old", "one")]
    new = [deployment("web", "n", "app:2", replicas=2), secret("old", "two"), secret("new", "three")]
    lines = diff_manifests(old, new)
    assert lines[:4] == (
        "- ConfigMap n/gone",
        "~ Deployment n/web",
        "    + spec.replicas: 2",
        '    ~ spec.template.spec.containers[app].image: "app:1" -> "app:2"',
    )
    assert lines[-2:] == ("~ Secret n/old", "    ~ stringData.word: changed (hidden)")
    assert "three" not in str(lines)
    assert "three" in str(diff_manifests(old, new, show_secrets=True))
    assert diff_manifests(new, new[::-1]) == ()


def test_a_patch_to_a_named_port_keeps_the_unnamed_ones():
    ports = [{"name": "http", "containerPort": 80}, {"containerPort": 9090}]
    assert merged(ports, [{"name": "http", "containerPort": 8080}]) == [
        {"name": "http", "containerPort": 8080},
        {"containerPort": 9090},
    ]
    assert merged(ports, [{"name": "http", "$patch": "delete"}]) == [{"containerPort": 9090}]
    named = {"name": "metrics", "containerPort": 9090}
    assert merged(ports, [named]) == [ports[0], named]
    assert merged(ports, [named | {"protocol": "UDP"}]) == [*ports, named | {"protocol": "UDP"}]
