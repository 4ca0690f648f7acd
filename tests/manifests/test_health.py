import pytest

from muster.agent.work.condition_rules import evaluate_rules
from muster.api.release import HEALTH
from muster.manifests.health import ObjectHealth, assess_health, health_rules, is_finished
from muster.manifests.kinds import group_kind

VERSIONS = {"Job": "batch/v1", "Pod": "v1", "PersistentVolumeClaim": "v1", "Widget": "example.com/v1"}
VERSIONS["CustomResourceDefinition"] = "apiextensions.k8s.io/v1"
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
        "Progressing: paused: 0 of 3 replicas updated",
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
    (make("Job", {"suspend": True}), "Progressing: suspended"),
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
    has("Widget", condition("Synced"), observedGeneration=1),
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
