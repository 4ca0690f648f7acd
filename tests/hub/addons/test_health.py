"""What the hub makes of works as OCM's agent reports on them: with feedback, and no verdict on health."""

import msgspec
import pytest
from msgspec.structs import replace

from muster.api.addon import ADDON_LABEL, AddOnSpec, AddOnStatus, Config, ManagedClusterAddOn
from muster.api.meta import ObjectMeta
from muster.hub.addons import health
from muster.hub.addons.configs import TEMPLATE, Ref
from muster.hub.addons.status import SUPPORTED, with_conditions, with_configs
from muster.hub.addons.works import CONFIG_HASHES, AddOnWork, hash_map
from tests.hub.replicasets.fleet import conditions

CONFIGS = {Ref(*TEMPLATE, "", "t"): "1"}


def work(kind="Deployment", replicas=1, holds=None, seen=1, configs=CONFIGS, **feedback):
    group = {"Job": "batch", "Pod": ""}.get(kind, "apps")
    names = {"name": "x", "namespace": "ns"}
    manifest = {
        "apiVersion": f"{group}/v1".lstrip("/"),
        "kind": kind,
        "metadata": names,
        "spec": {"replicas": replicas},
    }
    values = [
        {
            "name": name,
            "fieldValue": {"type": "String", "string": x}
            if isinstance(x, str)
            else {"type": "Integer", "integer": x},
        }
        for name, x in feedback.items()
    ]
    entry = {
        "resourceMeta": {"ordinal": 0, "group": group, "kind": kind, **names},
        "conditions": [],
        "statusFeedback": {"values": values},
    }
    annotations = {CONFIG_HASHES: msgspec.json.encode(hash_map(configs)).decode()}
    body = {
        "metadata": {"name": "w", "generation": 1, "labels": {ADDON_LABEL: "a"}, "annotations": annotations},
        "spec": {"workload": {"manifests": [manifest]}},
        "status": {
            "conditions": conditions(
                seen, **({"Applied": True, "Available": True} if holds is None else holds)
            ),
            "resourceStatus": {"manifests": [entry]},
        },
    }
    return msgspec.convert(body, AddOnWork)


def judged(one, spec=None, **options):
    status = with_configs(AddOnStatus(supported_configs=SUPPORTED), CONFIGS, lambda _: 1)
    status = with_conditions(status, health.manifest_applied([one]), health.availability([one]))
    addon = ManagedClusterAddOn(ObjectMeta(), spec or AddOnSpec(), status)
    return health.progressing(addon, [one], **{"templated": True} | options).reason


@pytest.mark.parametrize(
    ("one", "available", "progress"),
    [
        (work(holds={}), "Unknown WorkNotApplied", "WaitingForManifestApplied"),
        (work(holds={"Applied": False, "Available": False}), "False WorkNotApplied", "Failed"),
        (work(), "Unknown NoProbeResult", "Progressing"),
        (work(Replicas=1), "False ProbeUnavailable", "Progressing"),
        (work(Replicas=2, ReadyReplicas=1), "True ProbeAvailable", "Progressing"),
        (work(Replicas=1, ReadyReplicas=1), "True ProbeAvailable", "Completed"),
        (work(Replicas=1, ReadyReplicas=1, configs={}), "True ProbeAvailable", "Progressing"),
        (work(replicas=0), "True ProbeAvailable", "Completed"),
        (work("DaemonSet", NumberReady=2, DesiredNumberScheduled=3), "False ProbeUnavailable", "Progressing"),
        (work("DaemonSet", NumberReady=0, DesiredNumberScheduled=0), "True ProbeAvailable", "Completed"),
    ],
)
def test_availability_and_progress(one, available, progress):
    verdict = health.availability([one])
    assert (f"{verdict.status} {verdict.reason}", judged(one)) == (available, progress)


def test_special_cases():
    assert health.availability([]).reason == "WorkNotFound"
    assert judged(work(Replicas=1), nodeless=True) == "Completed"
    assert judged(work(replicas=0), AddOnSpec([Config("widgets", "w")])) == "ConfigurationUnsupported"
    edited = replace(work(replicas=0), metadata=replace(work().metadata, generation=2))
    assert health.manifest_applied([edited]) is None


@pytest.mark.parametrize(
    ("one", "done", "message"),
    [
        (work("Job"), False, "Waiting for Job x"),
        (work("Job", JobComplete="True"), True, "succeeded"),
        (work("Job", JobFailed="True"), False, "Job x has failed"),
        (work("Pod", PodPhase="Succeeded"), True, "succeeded"),
        (work("Pod", PodPhase="Failed"), False, "Pod x has failed"),
        (work("Job", holds={"Applied": False}), False, "cannot be applied"),
    ],
)
def test_hooks(one, done, message):
    outcome = health.hook_outcome(one)
    assert outcome[0] is done
    assert message in outcome[1]
