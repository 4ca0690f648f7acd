"""What an object's spec comes to."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from muster.api.builtin import SECRETS
from muster.api.operator import ARGUMENTS
from muster.cli.main import parser
from muster.cli.operator.commands import check_command
from muster.install.operators import AGENT, HUB
from muster.operator.cluster_manager import plan as hub
from muster.operator.klusterlet import plan as agent
from muster.operator.settings import OperatorSettings

SETTINGS = OperatorSettings(image="images.test/muster:1", check_command=check_command)
PARSER = parser()


def decoded(resource, *arguments, **fields):
    return resource.decode(msgspec.json.encode(resource.body(*arguments, **fields)))


def hub_plan(name=HUB.name, annotations=None, **spec):
    metadata = {"annotations": annotations or {}}
    return hub.plan(decoded(HUB.resource, name, "", metadata, spec=spec), SETTINGS, {})


def agent_plan(name=AGENT.name, annotations=None, identity=None, **spec):
    metadata = {"annotations": annotations or {}, "uid": "1234"}
    return agent.plan(decoded(AGENT.resource, name, "", metadata, spec=spec), SETTINGS, identity, None)


def options_of(plan):
    """As the process in the pod reads them, after the kubelet has expanded variables."""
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
def test_ocms_images_stand_for_the_operators(given, run):
    assert hub_plan(registrationImagePullSpec=given).workload.image == run
    assert agent_plan(imagePullSpec=given).workload.image == run


def test_the_hubs_settings_become_its_options():
    drivers = [{"authType": "csr", "csr": {"autoApprovedIdentities": ["b"]}}]
    registration = {"autoApproveUsers": ["a"], "registrationDrivers": drivers}
    registration |= gates("ManagedClusterAutoApproval", "ClusterProfile")
    plan = hub_plan(annotations={ARGUMENTS: "--nats tls://n1:4222\n"}, registrationConfiguration=registration)
    options = options_of(plan)
    assert (options.auto_approve_user, options.cluster_profiles, options.nats) == (
        ["a", "b"],
        True,
        ["n1:4222"],
    )
    assert options.webhook_address == ("10.0.0.1", 9443)
    assert (plan.review.passed, plan.review.skipped) == (True, [])


def test_auto_approval_needs_its_gate():
    plan = hub_plan(registrationConfiguration={"autoApproveUsers": ["a"]})
    assert options_of(plan).auto_approve_user == []
    assert "ManagedClusterAutoApproval" in plan.review.skipped[0]


def test_the_agents_settings_become_its_options():
    hubs = {
        "type": "LocalSecrets",
        "localSecretsConfig": {"kubeConfigSecrets": [{"name": "a"}, {"name": "b"}]},
    }
    plan = agent_plan(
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
    assert [plan.workload.secrets[each.parent.name] for each in options.bootstrap_kubeconfig] == ["a", "b"]


def test_an_agent_that_has_joined_keeps_its_names():
    data = {"cluster-name": b"edge1", "agent-name": b"abcde", "tls.crt": b"x"}
    options = options_of(agent_plan(identity=decoded(SECRETS, "identity", "agent", data=data)))
    assert (options.cluster_name, options.agent_id) == ("edge1", "abcde")


@pytest.mark.parametrize("driver", ["grpc", "awsirsa"])
def test_another_driver_alone_is_refused_and_beside_csr_is_reported(driver):
    def with_drivers(*names):
        return hub_plan(registrationConfiguration={"registrationDrivers": [{"authType": x} for x in names]})

    alone = agent_plan(registrationConfiguration={"registrationDriver": {"authType": driver}})
    for plan, passed in (alone, False), (with_drivers(driver), False), (with_drivers("csr", driver), True):
        (supported,) = [each for each in plan.review.conditions() if each.type == "SettingsSupported"]
        assert (plan.review.passed, supported.status) == (passed, "False")
        assert f"authType: Muster has no {driver} driver" in supported.message


@pytest.mark.parametrize("name", ["kube-system", "default", "muster-nodes", "open-cluster-management", "a.b"])
def test_a_hosted_object_cannot_take_a_namespace_that_has_another_use(name):
    for plan in (hub_plan, agent_plan):
        assert plan(name, deployOption={"mode": "Hosted"}).review.invalid[0].startswith("metadata.name")


@pytest.mark.parametrize("text", ["--nope", "--log-level loud", "'open", "--help"])
def test_arguments_that_would_stop_the_process_are_invalid(text):
    for plan in (hub_plan, agent_plan):
        (finding,) = plan(annotations={ARGUMENTS: text}).review.invalid
        assert ARGUMENTS in finding


TEXT = st.text(max_size=8) | st.sampled_from(["$(POD_IP)", "$$", "--help", "a=b", " a ", "a,b"])


@settings(max_examples=40)
@given(st.dictionaries(st.sampled_from("abc"), TEXT))
def test_a_users_text_reaches_the_agent_as_it_is_and_in_one_order(texts):
    def plan(pairs):
        annotations = {f"agent.open-cluster-management.io/{key}": value for key, value in pairs}
        return agent_plan(registrationConfiguration={"clusterAnnotations": annotations})

    forward = plan(texts.items())
    assert forward.workload == plan(reversed(texts.items())).workload
    if forward.review.passed:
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
        hub_plan(
            registrationConfiguration={"autoApproveUsers": [a]} | gates("ManagedClusterAutoApproval", b),
            **common,
        ),
        agent_plan(
            registrationConfiguration={"clusterClaimConfiguration": claims, "clusterLabels": {"k": b}},
            **common,
        ),
    ):
        assert all(each.startswith(("spec.", "metadata.")) for each in plan.review.invalid)
        assert not plan.review.passed or options_of(plan).run
