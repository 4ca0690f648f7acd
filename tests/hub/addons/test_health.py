"""An add-on's conditions, from works as OCM's agent reports them: with feedback, and without health."""

import msgspec
import pytest
from msgspec.structs import replace

from muster.addon_templates.configs import TEMPLATE_KIND, ConfigRef
from muster.api.addon import ADDON_LABEL, AddOnSpec, AddOnStatus, Config, ManagedClusterAddOn
from muster.api.meta import ObjectMeta
from muster.hub.addons import health
from muster.hub.addons.addon_work import AddOnWork, config_hash_annotation
from muster.hub.addons.hooks import hook_status
from muster.hub.addons.status import SUPPORTED_CONFIGS, with_conditions, with_configs
from tests.hub.replicasets.fleet import DEGRADED, HEALTHY, conditions

CONFIGS = {ConfigRef(*TEMPLATE_KIND, "", "t"): "1"}


def work(kind="Deployment", replicas=1, holds=None, seen=1, configs=CONFIGS, error="", **feedback):
    reported = conditions(seen, **({"Applied": True, "Available": True} if holds is None else holds))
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
            "fieldValue": {"type": "String", "string": value}
            if isinstance(value, str)
            else {"type": "Integer", "integer": value},
        }
        for name, value in feedback.items()
    ]
    entry = {
        "resourceMeta": {"ordinal": 0, "group": group, "kind": kind, **names},
        "conditions": [entry | {"message": error or entry["message"]} for entry in reported],
        "statusFeedback": {"values": values},
    }
    annotations = config_hash_annotation(configs)
    body = {
        "metadata": {"name": "w", "generation": 1, "labels": {ADDON_LABEL: "a"}, "annotations": annotations},
        "spec": {"workload": {"manifests": [manifest]}},
        "status": {
            "conditions": reported,
            "resourceStatus": {"manifests": [entry]},
        },
    }
    return msgspec.convert(body, AddOnWork)


def progress_reason(reported, spec=None, **options):
    status = with_configs(AddOnStatus(supported_configs=SUPPORTED_CONFIGS), CONFIGS, lambda _: 1)
    status = with_conditions(
        status, health.manifest_applied_condition([reported]), health.available_condition([reported])
    )
    addon = ManagedClusterAddOn(ObjectMeta(), spec or AddOnSpec(), status)
    return health.progressing_condition(addon, [reported], **{"templated": True} | options).reason


@pytest.mark.parametrize(
    ("reported", "available", "progress"),
    [
        (work(holds={}), "Unknown WorkNotApplied", "WaitingForManifestApplied"),
        (work(holds={"Applied": False, "Available": False}), "False WorkNotApplied", "Failed"),
        (
            work(holds={"Applied": False}, error="etcdserver: leader changed"),
            "Unknown WorkNotApplied",
            "Progressing",
        ),
        (work(replicas=0, holds=DEGRADED), "True ProbeAvailable", "Failed"),
        (work(replicas=0, holds=HEALTHY | {"Progressing": True}), "True ProbeAvailable", "Progressing"),
        (work(Replicas=2, ReadyReplicas=1, holds=HEALTHY), "True ProbeAvailable", "Completed"),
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
def test_availability_and_progress(reported, available, progress):
    condition = health.available_condition([reported])
    assert (f"{condition.status} {condition.reason}", progress_reason(reported)) == (available, progress)


def test_special_cases():
    assert health.available_condition([]).reason == "WorkNotFound"
    assert progress_reason(work(Replicas=1), nodeless=True) == "Completed"
    assert (
        progress_reason(work(replicas=0), AddOnSpec([Config("widgets", "w")])) == "ConfigurationUnsupported"
    )
    edited = replace(work(replicas=0), metadata=replace(work().metadata, generation=2))
    assert health.manifest_applied_condition([edited]) is None


@pytest.mark.parametrize(
    ("reported", "completed", "message", "failure"),
    [
        (work("Job"), False, "Waiting for Job x", ""),
        (work("Job", JobComplete="True"), True, "succeeded", ""),
        (work("Job", JobFailed="True"), False, "Job x has failed", "HookRunFailed"),
        (work("Pod", PodPhase="Succeeded"), True, "succeeded", ""),
        (work("Pod", PodPhase="Failed"), False, "Pod x has failed", "HookRunFailed"),
        (work("Job", holds={"Applied": False}), False, "cannot be applied", "HookNotApplied"),
        (
            work("Job", holds={"Applied": False}, error="etcdserver: leader changed"),
            False,
            "leader changed",
            "",
        ),
    ],
)
def test_hook_status(reported, completed, message, failure):
    status = hook_status(reported)
    assert (status.completed, status.failure) == (completed, failure)
    assert message in status.message
