import pytest

from muster.agent.work.condition_rules import evaluate_rules
from muster.api.release import HEALTH
from muster.manifests.health import (
    HealthContext,
    ObjectHealth,
    assess_health,
    health_rules,
    is_finished,
    needed_context,
)
from muster.manifests.kinds import group_kind
from muster.manifests.status_evidence import NO_REPORT, ExpectedStatus, expected_status

VERSIONS = {"Job": "batch/v1", "Pod": "v1", "PersistentVolumeClaim": "v1", "Widget": "example.com/v1"}
VERSIONS["CustomResourceDefinition"] = "apiextensions.k8s.io/v1"
VERSIONS |= dict.fromkeys(["Service", "Namespace", "PersistentVolume"], "v1")
VERSIONS |= {"APIService": "apiregistration.k8s.io/v1", "PodDisruptionBudget": "policy/v1"}
VERSIONS |= {"Certificate": "cert-manager.io/v1", "Gateway": "gateway.networking.k8s.io/v1"}
UNOBSERVED = "Progressing: the latest change has not been observed yet"


def make(kind, spec=None, **status):
    version = VERSIONS.get(kind, "apps/v1")
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"generation": 2},
        "spec": spec,
        "status": status,
    }


def with_metadata(obj, **fields):
    return obj | {"metadata": obj["metadata"] | fields}


def has(kind, *conditions, **status):
    return make(kind, conditions=list(conditions), **status)


def condition(name, status="True", **fields):
    return {"type": name, "status": status, "message": "since 12:00:01", **fields}


def scaled(kind, spec=None, **changes):
    status = {"observedGeneration": 2, "replicas": 3, "updatedReplicas": 3, "availableReplicas": 3}
    return make(kind, {"replicas": 3, **(spec or {})}, **status | changes)


def daemons(spec=None, **changes):
    counts = dict.fromkeys(("desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable"), 2)
    return make("DaemonSet", spec, observedGeneration=2, **counts | changes)


def waiting(reason):
    return [{"name": "app", "state": {"waiting": {"reason": reason}}}]


LATE = [condition("Progressing", "False", reason="ProgressDeadlineExceeded")]
NO_QUOTA = [condition("ReplicaFailure", reason="FailedCreate")]
ON_DELETE = {"updateStrategy": {"type": "OnDelete"}}
PARTITION = {"updateStrategy": {"rollingUpdate": {"partition": 2}}}
BALANCED = {"type": "LoadBalancer"}
CLAIM = make("PersistentVolumeClaim", {"storageClassName": "slow"}, phase="Pending")
CASES = [
    (make("Deployment", {"replicas": 0}), UNOBSERVED),
    (make("Deployment", observedGeneration=2), "Progressing: 0 of 1 replicas updated"),
    (make("Deployment", {"replicas": 0}, observedGeneration=2), "Healthy: 0 of 0 replicas available"),
    (scaled("Deployment"), "Healthy: 3 of 3 replicas available"),
    (scaled("Deployment", observedGeneration=1, conditions=LATE), UNOBSERVED),
    (scaled("Deployment", conditions=LATE), "Degraded: the rollout passed its progress deadline"),
    (scaled("Deployment", replicas=4), "Progressing: 1 of 4 replicas still to stop"),
    (scaled("Deployment", availableReplicas=2), "Progressing: 2 of 3 replicas available"),
    (
        scaled("Deployment", {"paused": True}, updatedReplicas=0),
        "Healthy: paused",
    ),
    (
        scaled("Deployment", updatedReplicas=1, conditions=NO_QUOTA),
        "Progressing: 1 of 3 replicas updated (FailedCreate)",
    ),
    (make("StatefulSet"), UNOBSERVED),
    (scaled("StatefulSet", updatedReplicas=1), "Progressing: 1 of 3 replicas updated"),
    (scaled("StatefulSet", PARTITION, updatedReplicas=1), "Healthy: 3 of 3 replicas available"),
    (scaled("StatefulSet", ON_DELETE, updatedReplicas=0), "Healthy: 3 of 3 replicas available"),
    (
        scaled("StatefulSet", availableReplicas=None, readyReplicas=2),
        "Progressing: 2 of 3 replicas available",
    ),
    (make("DaemonSet", desiredNumberScheduled=0), UNOBSERVED),
    (daemons(), "Healthy: 2 of 2 pods available"),
    (daemons(updatedNumberScheduled=1), "Progressing: 1 of 2 pods updated"),
    (daemons(ON_DELETE, updatedNumberScheduled=0, numberAvailable=1), "Progressing: 1 of 2 pods available"),
    (make("Job", active=1), "Progressing: not complete yet"),
    (make("Job", {"suspend": True}), "Healthy: suspended"),
    (make("Job", {"suspend": True}, active=1), "Progressing: not complete yet"),
    (
        with_metadata(make("Job", {"suspend": True}), labels={"kueue.x-k8s.io/queue-name": "batch"}),
        "Progressing: not complete yet",
    ),
    (scaled("Deployment", {"paused": True}, observedGeneration=1), UNOBSERVED),
    (scaled("ReplicaSet"), "Healthy: 3 of 3 replicas available"),
    (
        scaled("ReplicaSet", availableReplicas=0, conditions=NO_QUOTA),
        "Progressing: 0 of 3 replicas available (FailedCreate)",
    ),
    (
        make("Pod", {"schedulingGates": [{"name": "quota"}]}, observedGeneration=1),
        "Healthy: held by its scheduling gates",
    ),
    (CLAIM, "Healthy: waiting for its first consumer"),
    *(
        (with_metadata(CLAIM, annotations={f"volume.kubernetes.io/{key}": "x"}), "Progressing: not bound yet")
        for key in ("selected-node", "storage-provisioner")
    ),
    (
        make("PersistentVolumeClaim", {"storageClassName": "slow", "volumeName": "v"}),
        "Progressing: not bound yet",
    ),
    (make("PersistentVolume", phase="Failed"), "Degraded: it could not be reclaimed"),
    (make("Service", BALANCED, loadBalancer={}), "Progressing: its load balancer has no address yet"),
    (make("Service", BALANCED, loadBalancer={"ingress": [{"hostname": "a"}]}), "Healthy: it has an address"),
    (make("Service", BALANCED | {"externalIPs": ["192.0.2.1"]}), "Healthy: it has an address"),
    (make("PodDisruptionBudget"), UNOBSERVED),
    (make("PodDisruptionBudget", observedGeneration=2), "Healthy: observed"),
    (make("APIService"), "Progressing: not available"),
    (
        has("APIService", condition("Available", "False", reason="MissingEndpoints")),
        "Progressing: not available (MissingEndpoints)",
    ),
    (has("APIService", condition("Available")), "Healthy: available"),
    (make("Certificate"), f"Progressing: {NO_REPORT}"),
    (
        has("Gateway", condition("Accepted"), condition("Programmed", "Unknown")),
        "Progressing: not programmed",
    ),
    (has("Widget", condition("Ready", "Unknown")), "Progressing: not ready"),
    (
        has("Widget", condition("Ready"), condition("Available", "False", reason="Down")),
        "Progressing: not available (Down)",
    ),
    (has("Widget", condition("Available")), "Healthy: ready"),
    (has("Widget", condition("Available", observedGeneration=1)), UNOBSERVED),
    (has("Widget", condition("Ready"), condition("Reconciling")), "Progressing: reconciling"),
    (has("Widget", condition("Stalled", reason="Invalid")), "Degraded: stalled (Invalid)"),
    (has("Widget", condition("Stalled"), observedGeneration=1), UNOBSERVED),
    (has("Widget", condition("Synced"), observedGeneration=1), UNOBSERVED),
    (has("Widget", condition("Synced", observedGeneration=1)), UNOBSERVED),
    (has("Widget", condition("Ready"), condition("Installed", observedGeneration=1)), "Healthy: ready"),
    (make("Widget", {"suspend": True}, observedGeneration=-1), "Healthy: suspended"),
    (make("Widget", {"paused": True}), "Healthy: paused"),
    (make("Widget", {"paused": "no"}, observedGeneration=1), UNOBSERVED),
    *(
        (with_metadata(make(kind), deletionTimestamp="then"), "Progressing: being deleted")
        for kind in ("Widget", "Namespace", "Service")
    ),
    (has("Job", condition("Complete")), "Healthy: complete"),
    (has("Job", condition("Failed", reason="DeadlineExceeded")), "Degraded: failed (DeadlineExceeded)"),
    (make("Pod", phase="Pending", containerStatuses=waiting("ContainerCreating")), "Progressing: not ready"),
    (has("Pod", condition("PodScheduled", "False")), "Progressing: not scheduled"),
    (has("Pod", condition("Ready"), phase="Running"), "Healthy: ready"),
    (has("Pod", condition("Ready", "False"), phase="Succeeded"), "Healthy: complete"),
    (make("Pod", phase="Failed", reason="Evicted"), "Degraded: failed (Evicted)"),
    (make("Pod", containerStatuses=waiting("CrashLoopBackOff")), "Degraded: container app keeps crashing"),
    (
        make("Pod", initContainerStatuses=waiting("ErrImagePull")),
        "Degraded: container app cannot pull its image",
    ),
    (make("PersistentVolumeClaim", phase="Pending"), "Progressing: not bound yet"),
    (make("PersistentVolumeClaim", phase="Bound"), "Healthy: bound"),
    (make("PersistentVolumeClaim", phase="Lost"), "Degraded: its volume is lost"),
    (make("CustomResourceDefinition", conditions=None), "Progressing: not established yet"),
    (has("CustomResourceDefinition", condition("Established")), "Healthy: established"),
    (
        has("CustomResourceDefinition", condition("NamesAccepted", "False")),
        "Degraded: its names are not accepted",
    ),
    (has("Widget", condition("Ready")), "Healthy: ready"),
    (has("Widget", condition("Ready"), observedGeneration="a hash"), "Healthy: ready"),
    (has("Widget", condition("Ready"), observedGeneration=1), UNOBSERVED),
    (has("Widget", condition("Ready", observedGeneration=1)), UNOBSERVED),
    (has("Widget", condition("Ready", "False", reason="Issuing")), "Progressing: not ready (Issuing)"),
    (has("Widget", condition("Ready", "False"), condition("Stalled")), "Degraded: stalled"),
    (has("Widget", condition("Ready"), condition("Stalled", observedGeneration=1)), "Healthy: ready"),
    ({**scaled("Deployment"), "metadata": {"deletionTimestamp": "then"}}, "Progressing: being deleted"),
]


@pytest.mark.parametrize(("obj", "expected"), CASES, ids=[f"{obj['kind']} {text}" for obj, text in CASES])
def test_assess_health(obj, expected):
    assert assess_health(obj) == ObjectHealth(*expected.split(": ", 1))


UNCHECKED = [
    {**scaled("Deployment"), "apiVersion": "example.com/v1"},
    {**make("Job", active=1), "metadata": {"annotations": {HEALTH: "ignore"}}},
    has("Widget", condition("Synced", observedGeneration=1), observedGeneration=2),
    has("Widget", condition("Synced", observedGeneration=2), condition("Installed", observedGeneration=1)),
    make("Widget"),
    make("Service", {"type": "ClusterIP"}),
    make("Namespace", phase="Active"),
    has("Widget", "Ready", None),
    make("Widget", conditions={"Ready": True}),
]


@pytest.mark.parametrize(
    "obj", [*UNCHECKED, {"apiVersion": "v1", "kind": "ConfigMap"}, {**make("Widget"), "status": "fine"}]
)
def test_other_objects_have_no_health(obj):
    assert assess_health(obj) is None


@pytest.mark.parametrize("obj", [obj for obj, _ in CASES] + UNCHECKED)
def test_the_cel_rules_agree_with_the_built_in_checks(obj):
    status = {key: value for key, value in obj["status"].items() if value is not None or key == "conditions"}
    served = obj | {"spec": obj["spec"] or {}, "status": status}
    progressing, degraded = evaluate_rules(served, health_rules(*group_kind(obj)))
    health = assess_health(obj) or ObjectHealth("Healthy", progressing.message)
    assert progressing.reason == degraded.reason == "ConditionRuleEvaluated", (progressing, degraded)
    assert (progressing.status, progressing.message) == (str(health.state != "Healthy"), health.message)
    assert degraded.status == str(health.state == "Degraded")


@pytest.mark.parametrize(
    ("obj", "expected"),
    [
        (has("Job", condition("Complete")), True),
        (has("Job", condition("Failed")), True),
        (has("Job", condition("Complete", "False"), condition("FailureTarget")), False),
        (make("Pod", phase="Succeeded"), True),
        (make("Pod", phase="Failed"), True),
        (make("Pod", phase="Running"), False),
        (has("Widget", condition("Complete"), phase="Succeeded"), False),
    ],
)
def test_is_finished(obj, expected):
    assert is_finished(obj) is expected


@pytest.mark.parametrize(
    ("context", "expected"),
    [
        (HealthContext(binding_mode="WaitForFirstConsumer"), "Healthy: waiting for its first consumer"),
        (HealthContext(binding_mode="Immediate"), "Progressing: not bound yet"),
        (HealthContext(), "Progressing: not bound yet, and its StorageClass does not exist"),
        (HealthContext(unreadable=True), "Progressing: its StorageClass cannot be read"),
    ],
)
def test_the_storage_class_decides_whether_a_claim_waits_on_purpose(context, expected):
    assert needed_context(CLAIM) == "StorageClass"
    assert assess_health(CLAIM, context) == ObjectHealth(*expected.split(": ", 1))


def context_of(status_schema, *column_paths):
    version = {
        "name": "v1",
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": {"properties": {"status": status_schema}}},
        "additionalPrinterColumns": [{"jsonPath": path} for path in column_paths],
    }
    return HealthContext(
        expected_status=expected_status({"spec": {"versions": [{"name": "v0"}, version]}}, "v1")
    )


READY_COLUMN = ".status.conditions[?(@.type=='Ready')].status"
NESTED_DEFAULT = {"default": {}, "properties": {"phase": {"default": "New"}}}


@pytest.mark.parametrize(
    ("context", "status", "awaited"),
    [
        (context_of({}), {}, None),
        (context_of({"default": {}, "properties": {"parents": {}}}, ".spec.status", ".statusCode"), {}, None),
        (context_of({}, ".status.phase"), {}, NO_REPORT),
        (context_of({}, ".status.phase"), {"phase": "Running"}, None),
        (context_of({"properties": {"conditions": {}}}), {}, NO_REPORT),
        (context_of({"properties": {"observedGeneration": {}}}), {}, NO_REPORT),
        (context_of({"properties": {"observedGeneration": {}}}), {"observedGeneration": 2}, None),
        (context_of(NESTED_DEFAULT), {"phase": "New"}, NO_REPORT),
        (context_of(NESTED_DEFAULT), {"phase": "Running"}, None),
        (context_of({}, READY_COLUMN), {"observedGeneration": 2}, "it has no Ready condition yet"),
        (HealthContext(unreadable=True), {}, "its CustomResourceDefinition cannot be read"),
    ],
)
def test_the_crd_decides_whether_a_status_is_awaited(context, status, awaited):
    widget = make("Widget", **status)
    assert needed_context(widget) == "CustomResourceDefinition"
    assert assess_health(widget, context) == (awaited and ObjectHealth("Progressing", awaited))


def test_context_overrules_neither_a_report_nor_the_annotation():
    context = HealthContext(expected_status=ExpectedStatus(condition="Ready"))
    assert assess_health(has("Widget", condition("Ready")), context).state == "Healthy"
    assert assess_health(with_metadata(make("Widget"), annotations={HEALTH: "ignore"}), context) is None


@pytest.mark.parametrize(
    "obj",
    [
        {"apiVersion": "v1", "kind": "ConfigMap"},
        {"apiVersion": "batch/v1", "kind": "CronJob", "spec": {"suspend": False}},
        {"apiVersion": "networking.istio.io/v1", "kind": "VirtualService"},
        {"apiVersion": "monitoring.coreos.com/v1", "kind": "ServiceMonitor"},
        {"apiVersion": "cilium.io/v2", "kind": "CiliumNetworkPolicy"},
        {"apiVersion": "aws.upbound.io/v1beta1", "kind": "ProviderConfig"},
        {"apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "HelmRepository", "spec": {"type": "oci"}},
        make("PersistentVolumeClaim", {"storageClassName": "slow"}, phase="Bound"),
        has("Widget", condition("Ready")),
    ],
)
def test_ordinary_kinds_and_the_well_known_exceptions_need_no_context(obj):
    assert needed_context(obj) is None


def test_the_exceptions_do_not_cover_their_groups_workloads():
    assert needed_context({"apiVersion": "monitoring.coreos.com/v1", "kind": "Prometheus"})
