import base64
import hashlib

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.addon_templates.configs import spec_hash
from muster.addon_templates.pods import mirrored_image
from muster.addon_templates.rendering import InvalidTemplate, substitute
from muster.api.addon import DEFAULT_NAMESPACE
from muster.api.addon_config import Mirror
from tests.support.addons import hook, kube_client, rendered
from tests.support.objects import DEPLOYMENTS, config_map, deployment

CUSTOM = {
    "type": "CustomSigner",
    "customSigner": {"signerName": "example.com/mesh", "signingCA": {"name": "ca"}},
}


def pod(**options):
    return rendered(deployment("agent", "own"), **options).manifests[0]["spec"]["template"]["spec"]


def environment(spec):
    return [(variable["name"], variable["value"]) for variable in spec["containers"][0]["env"]]


def orphaned(result):
    return [rule.name for rule, keep in result.keep_requests.items() if keep]


def variables(**values):
    return {"customizedVariables": [{"name": name, "value": value} for name, value in values.items()]}


@pytest.mark.parametrize(
    ("stored", "canonical"),
    [
        ('{"kind":"K","spec":{"b":1,"a":"é"},"status":{},"metadata":{}}', '{"spec":{"a":"é","b":1}}'),
        ('{"spec":"<a>&\u2028"}', r'{"spec":"\u003ca\u003e\u0026\u2028"}'),
        ('{"spec":[0.00001,1e-7,1.5]}', '{"spec":[0.00001,1e-7,1.5]}'),
    ],
)
def test_the_spec_hash_matches_gos_json_encoding(stored, canonical):
    assert spec_hash(stored.encode()) == hashlib.sha256(canonical.encode()).hexdigest()


@pytest.mark.parametrize(
    ("text", "expected"),
    [("{{A}}-{{A}}", "1-1"), ("{{UNKNOWN}}x", "x"), ("{{ A }}", ""), ("a}}b{", "a}}b{"), ("{{B}}", "{{A}}")],
)
def test_variables(text, expected):
    assert substitute({text: [text, 1]}, {"A": "1", "B": "{{A}}"}) == {expected: [expected, 1]}


@given(st.text(st.sampled_from('"{}\\\n,:a ') | st.characters(exclude_categories=["Cs"])))
def test_any_value_stays_text_inside_its_field(value):
    (result,) = rendered(config_map("m", "ns", key="<{{V}}>"), config=variables(V=value)).manifests
    assert result == config_map("m", DEFAULT_NAMESPACE, key=f"<{value}>")


def test_the_clusters_name_cannot_be_overridden_but_the_kubeconfig_can():
    spec = pod(config=variables(CLUSTER_NAME="x", HUB_KUBECONFIG="/mine"), registration=[kube_client()])
    assert environment(spec) == [
        ("HUB_KUBECONFIG", "/mine"),
        ("CLUSTER_NAME", "east"),
        ("INSTALL_NAMESPACE", DEFAULT_NAMESPACE),
    ]
    assert environment(pod()) == [("CLUSTER_NAME", "east")]


def test_an_empty_registration_sets_the_kubeconfig_and_mounts_nothing():
    spec = pod(registration=[])
    assert [name for name, _ in environment(spec)] == ["HUB_KUBECONFIG", "CLUSTER_NAME"]
    assert not spec.get("volumes")


def test_credentials_are_mounted():
    spec = pod(registration=[kube_client(), CUSTOM])
    assert spec["volumes"] == [
        {"name": "hub-kubeconfig", "secret": {"secretName": "a-hub-kubeconfig"}},
        {"name": "cert-example-com-mesh", "secret": {"secretName": "a-example.com-mesh-client-cert"}},
    ]
    paths = [mount["mountPath"] for mount in spec["containers"][0]["volumeMounts"]]
    assert paths == ["/managed/hub-kubeconfig", "/managed/example.com-mesh"]


def test_node_placement_needs_a_selector():
    tolerations = [{"key": "edge", "operator": "Exists"}]
    assert "tolerations" not in pod(config={"nodePlacement": {"tolerations": tolerations}})
    spec = pod(config={"nodePlacement": {"tolerations": tolerations, "nodeSelector": {"a": "b"}}})
    assert (spec["nodeSelector"], spec["tolerations"]) == ({"a": "b"}, tolerations)


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([("quay.io/", "m.io/")], "m.io/org/app:1"),
        ([("", "m.io/x")], "m.io/x/app:1"),
        ([("other.io", "m.io")], "quay.io/org/app:1"),
        ([("quay.io", "a.io"), ("quay.io/org", "b.io"), ("a.io", "c.io")], "b.io/app:1"),
    ],
)
def test_mirrors(rules, expected):
    assert (
        mirrored_image("quay.io/org/app:1", [Mirror(mirror, source) for source, mirror in rules]) == expected
    )


def test_mirrors_apply_to_init_containers_and_hooks_and_the_config_overrides_the_cluster():
    agent = deployment("agent", "own")
    agent["spec"]["template"]["spec"]["initContainers"] = [{"name": "init", "image": "init:1"}]
    of_cluster = '{"registries": [{"mirror": "cluster.io"}]}'
    result = rendered(agent, hook("bye", "own"), registries=of_cluster)
    assert (
        result.manifests[0]["spec"]["template"]["spec"]["initContainers"][0]["image"] == "cluster.io/init:1"
    )
    assert result.hooks[0]["spec"]["template"]["spec"]["containers"][0]["image"] == "cluster.io/app:1"
    spec = pod(config={"registries": [{"mirror": "config.io"}]}, registries=of_cluster)
    assert spec["containers"][0]["image"] == "config.io/app:1"


def test_a_proxy_with_its_ca():
    proxy = {"httpsProxy": "https://p", "caBundle": base64.b64encode(b"PEM").decode()}
    ca, agent = rendered(
        deployment("agent", "own"), config={"proxyConfig": proxy, "agentInstallNamespace": ""}
    ).manifests
    assert ca == config_map("a-proxy-ca", "own", **{"ca-bundle.crt": "PEM"})
    assert environment(agent["spec"]["template"]["spec"])[1:] == [
        ("HTTPS_PROXY", "https://p"),
        ("https_proxy", "https://p"),
        ("CA_BUNDLE_FILE_PATH", "/managed/proxy-ca/ca-bundle.crt"),
    ]


def test_the_last_matching_resource_rule_wins():
    ids = "*:*:*", "deployments:agent:app", "daemonsets:*:*"
    rules = [{"containerID": id, "resources": {"limits": {"cpu": number}}} for number, id in enumerate(ids)]
    assert pod(config={"resourceRequirements": rules})["containers"][0]["resources"] == {"limits": {"cpu": 1}}


def test_the_install_namespace_replaces_every_namespace():
    subjects = [{"kind": "ServiceAccount", "name": "s", "namespace": "own"}, {"kind": "User", "name": "u"}]
    binding = {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "b"},
        "subjects": subjects,
    }
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "own"}}
    manifests = namespace, binding, deployment("agent", "own")
    result = rendered(*manifests, config={"agentInstallNamespace": "moved"})
    assert b'"own"' not in msgspec.json.encode(result.manifests)
    assert result.manifests[1]["subjects"][1] == subjects[1]
    assert (result.namespace, orphaned(result)) == ("moved", ["moved"])
    assert (rendered(*manifests).namespace, orphaned(rendered(*manifests))) == ("own", [])
    assert rendered(binding).namespace == DEFAULT_NAMESPACE


@pytest.mark.parametrize(
    ("manifests", "options", "cause"),
    [
        ([config_map("m", "ns", key="a {{B")], {}, "ConfigMap m: '{{B' has no closing }}"),
        ([config_map("{{NONE}}", "ns")], {}, "its name is empty"),
        ([DEPLOYMENTS.body("d", "ns", spec={})], {}, "Deployment d has no template"),
        ([DEPLOYMENTS.body("d", "ns", spec={"template": {"spec": {"containers": 1}}})], {}, "wrong type"),
        ([config_map("m", "a", k="1"), config_map("m", "b", k="2")], {"config": {}}, "has it twice"),
        ([config_map("m", "ns", key="x" * 600_000)], {}, "no work can hold"),
        ([hook("h", "ns", **{"fleet.muster.dev/pre-delete-timeout": "soon"})], {}, "not a duration"),
        ([], {"registration": [{"type": "CustomSigner"}]}, "needs customSigner"),
        ([], {"registries": "{"}, "image-registries cannot be read"),
    ],
)
def test_errors_name_their_cause(manifests, options, cause):
    with pytest.raises(InvalidTemplate) as raised:
        rendered(*manifests, **options)
    assert cause in str(raised.value)
