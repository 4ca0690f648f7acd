"""The hub and the agent that a ClusterManager's and a Klusterlet's spec result in."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from muster.api.builtin import SECRETS
from muster.api.cluster_manager import CA_BUNDLE, NO_PROXY, PROXY
from muster.api.operator import ARGUMENTS
from muster.cli.service.command_check import check_command
from muster.install import agent_plan, hub_plan
from muster.install.operators import AGENT, HUB
from muster.install.settings import PlanSettings
from muster.local.controlplane import CertificateFolder
from tests.cli.support import PARSER

SETTINGS = PlanSettings(image="images.test/muster:1", check_command=check_command)


def decoded(resource, *arguments, **fields):
    return resource.decode(msgspec.json.encode(resource.body(*arguments, **fields)))


def plan_hub(name=HUB.name, annotations=None, **spec):
    metadata = {"annotations": annotations or {}}
    return hub_plan.plan(decoded(HUB.resource, name, "", metadata, spec=spec), SETTINGS, {})


def plan_agent(name=AGENT.name, annotations=None, identity=None, **spec):
    metadata = {"annotations": annotations or {}, "uid": "1234"}
    return agent_plan.plan(decoded(AGENT.resource, name, "", metadata, spec=spec), SETTINGS, identity, None)


def options_of(plan):
    """The options as the process in the pod parses them, after the kubelet has expanded variables."""
    (container,) = plan.deployment(1, {}, [], "")["spec"]["template"]["spec"]["containers"]
    words = [
        "$".join(part.replace("$(POD_IP)", "10.0.0.1") for part in word.split("$$"))
        for word in container["args"]
    ]
    return PARSER.parse_args(words)


def gates(*enabled):
    return {"featureGates": [{"feature": name, "mode": "Enable"} for name in enabled]}


@pytest.mark.parametrize(
    ("given", "run"),
    [
        ("", SETTINGS.image),
        ("images.test/open-cluster-management/registration:v1.3.1", SETTINGS.image),
        (f"mirror.test:5000/ocm/registration-operator@sha256:{'a' * 64}", SETTINGS.image),
        ("mirror.test:5000/registration/muster:2", "mirror.test:5000/registration/muster:2"),
    ],
)
def test_ocms_images_are_replaced_by_the_operators_own(given, run):
    assert plan_hub(registrationImagePullSpec=given).workload.image == run
    assert plan_agent(imagePullSpec=given).workload.image == run


def test_the_hubs_settings_become_its_options():
    drivers = [{"authType": "csr", "csr": {"autoApprovedIdentities": ["b"]}}]
    registration = {"autoApproveUsers": ["a"], "registrationDrivers": drivers}
    registration |= gates("ManagedClusterAutoApproval", "ClusterProfile")
    plan = plan_hub(annotations={ARGUMENTS: "--nats tls://n1:4222\n"}, registrationConfiguration=registration)
    options = options_of(plan)
    assert (options.auto_approve_user, options.cluster_profiles, options.nats) == (
        ["a", "b"],
        True,
        ["n1:4222"],
    )
    assert options.webhook_address == ("10.0.0.1", 9443)
    assert (plan.validation.passed, plan.validation.ignored) == (True, [])


def test_auto_approval_needs_its_gate():
    plan = plan_hub(registrationConfiguration={"autoApproveUsers": ["a"]})
    assert options_of(plan).auto_approve_user == []
    assert "ManagedClusterAutoApproval" in plan.validation.ignored[0]


def test_the_agents_settings_become_its_options():
    hubs = {
        "type": "LocalSecrets",
        "localSecretsConfig": {"kubeConfigSecrets": [{"name": "a"}, {"name": "b"}]},
    }
    plan = plan_agent(
        clusterName="edge1",
        externalServerURLs=[{"url": ""}, {"url": "https://edge1.test"}],
        registrationConfiguration={"bootstrapKubeConfigs": hubs, "clientCertExpirationSeconds": 7200}
        | gates("MultipleHubs"),
        workConfiguration={"appliedManifestWorkEvictionGracePeriod": "1h30m"},
    )
    options = options_of(plan)
    assert (options.cluster_name, options.agent_id, options.external_url) == (
        "edge1",
        "1234",
        ["https://edge1.test"],
    )
    assert (options.certificate_lifetime, options.eviction_grace_period, options.hub_timeout) == (
        7200,
        5400,
        600,
    )
    assert [plan.workload.secrets[path.parent.name] for path in options.bootstrap_kubeconfig] == ["a", "b"]


def test_an_agent_that_has_joined_keeps_its_names():
    data = {"cluster-name": b"edge1", "agent-name": b"abcde", "tls.crt": b"x"}
    options = options_of(plan_agent(identity=decoded(SECRETS, "identity", "agent", data=data)))
    assert (options.cluster_name, options.agent_id) == ("edge1", "abcde")


@pytest.mark.parametrize("driver", ["grpc", "awsirsa"])
def test_another_driver_alone_is_rejected_and_beside_csr_is_ignored(driver):
    def with_drivers(*names):
        return plan_hub(
            registrationConfiguration={"registrationDrivers": [{"authType": name} for name in names]}
        )

    alone = plan_agent(registrationConfiguration={"registrationDriver": {"authType": driver}})
    for plan, passed in (alone, False), (with_drivers(driver), False), (with_drivers("csr", driver), True):
        (supported,) = [
            condition for condition in plan.validation.conditions() if condition.type == "SettingsSupported"
        ]
        assert (plan.validation.passed, supported.status) == (passed, "False")
        assert f"authType: Muster has no {driver} driver" in supported.message


@pytest.mark.parametrize("name", ["kube-system", "default", "muster-nodes", "open-cluster-management", "a.b"])
def test_a_hosted_object_cannot_use_a_reserved_namespace(name):
    for plan in (plan_hub, plan_agent):
        assert plan(name, deployOption={"mode": "Hosted"}).validation.invalid[0].startswith("metadata.name")


@pytest.mark.parametrize("text", ["--nope", "--log-level loud", "'open", "--help"])
def test_arguments_that_would_stop_the_process_are_invalid(text):
    for plan in (plan_hub, plan_agent):
        (finding,) = plan(annotations={ARGUMENTS: text}).validation.invalid
        assert ARGUMENTS in finding


TEXT = st.text(max_size=8) | st.sampled_from(["$(POD_IP)", "$$", "--help", "a=b", " a ", "a,b"])


@settings(max_examples=40)
@given(st.dictionaries(st.sampled_from("abc"), TEXT))
def test_a_users_text_reaches_the_agent_unchanged_and_in_a_stable_order(texts):
    def plan(pairs):
        annotations = {f"agent.open-cluster-management.io/{key}": value for key, value in pairs}
        return plan_agent(registrationConfiguration={"clusterAnnotations": annotations})

    forward = plan(texts.items())
    assert forward.workload == plan(reversed(texts.items())).workload
    if forward.validation.passed:
        assert {key[-1]: value for key, value in options_of(forward).annotation} == texts


@given(TEXT, TEXT, TEXT, st.integers(-1, 4000))
def test_any_spec_gives_findings_that_name_fields_or_a_command_that_parses(a, b, c, number):
    common = {
        "nodePlacement": {"tolerations": [{"operator": "Exists", "key": c}]},
        "resourceRequirement": {
            "type": "ResourceRequirement",
            "resourceRequirements": {"limits": {"cpu": number}},
        },
    }
    claims = {"maxCustomClusterClaims": number, "reservedClusterClaimSuffixes": [a]}
    for plan in (
        plan_hub(
            registrationConfiguration={"autoApproveUsers": [a]} | gates("ManagedClusterAutoApproval", b),
            **common,
        ),
        plan_agent(
            registrationConfiguration={"clusterClaimConfiguration": claims, "clusterLabels": {"k": b}},
            **common,
        ),
    ):
        assert all(finding.startswith(("spec.", "metadata.")) for finding in plan.validation.invalid)
        assert not plan.validation.passed or options_of(plan).run


def test_a_hubs_pods_get_its_proxy_and_cas_but_no_key(tmp_path):
    authority = CertificateFolder(tmp_path)
    ca = authority.ca_file.read_text()
    annotations = {
        PROXY: "http://me:$(x)@proxy.test",
        NO_PROXY: ".corp, 10.0.0.0/8",
        CA_BUNDLE: ca + authority.ca_key_file.read_text(),
    }
    template = plan_hub(annotations=annotations).deployment(1, {}, [], "")["spec"]["template"]
    (container,) = template["spec"]["containers"]
    variables = {variable["name"]: variable.get("value") for variable in container["env"]}
    assert variables["HTTPS_PROXY"] == variables["https_proxy"] == "http://me:$$(x)@proxy.test"
    assert {"$(KUBERNETES_SERVICE_HOST)", ".corp", "10.0.0.0/8"} < set(variables["NO_PROXY"].split(","))
    assert variables["SSL_CERT_FILE"] == f"{container['volumeMounts'][-1]['mountPath']}/ca.crt"
    assert template["metadata"]["annotations"] == {CA_BUNDLE: ca}

    invalid = plan_hub(annotations={PROXY: "proxy.test", CA_BUNDLE: "text"}).validation.invalid
    assert [finding.partition(":")[0] for finding in invalid] == [
        f"metadata.annotations[{key}]" for key in (PROXY, CA_BUNDLE)
    ]
