"""Pure: the manifests that install an operator and its object, in the order to apply them in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from muster.api import addon, builtin, cluster, cluster_manager, klusterlet, work
from muster.api.cluster import AGENT_NAMESPACE, HUB_NAMESPACE, check_cluster_name
from muster.api.crd import Definition
from muster.api.meta import Json, Resource
from muster.api.operator import GROUP, PULL_SECRET
from muster.install import crds, pods, versions
from muster.install.access import rule
from muster.install.objects import labelled
from muster.install.roles import ADMISSION_GROUP, CRD_GROUP, LEASE_GROUP, READ, WRITE, Account
from muster.kube.kubeconfig import encode

IMAGE_VARIABLE = "MUSTER_IMAGE"
NAMESPACE_VARIABLE = "POD_NAMESPACE"
INSTALLED_BY = {"app.kubernetes.io/name": "muster"}
# A namespace that holds any of these, besides what an operator put there, is never deleted by it.
TENANTS = [
    ("", "pods persistentvolumeclaims services secrets configmaps serviceaccounts"),
    ("apps", "deployments statefulsets daemonsets"),
    ("batch", "jobs cronjobs"),
]


@dataclass(frozen=True)
class Side:
    """The hub's side of a fleet, or a managed cluster's."""

    name: str  # Of the operator, and the usual one of its object.
    runs: str
    resource: Resource[Any]
    image_field: str
    label: str  # On what the operator makes. Its value is the object's name.
    rules: Sequence[Json]

    @property
    def operator(self) -> str:
        """Not OCM's name for it, so that theirs can stay, scaled to zero, as the way back."""
        return f"muster-{self.name}"

    @property
    def definition(self) -> Definition:
        return next(each for each in [*crds.HUB, *crds.CLUSTER] if each.versions[0] is self.resource)


HUB = Side(
    cluster_manager.NAME,
    "hub",
    cluster_manager.CLUSTER_MANAGERS,
    "registrationImagePullSpec",
    "open-cluster-management.io/created-by-clustermanager",
    [
        rule(ADMISSION_GROUP, "validatingadmissionpolicies validatingadmissionpolicybindings", WRITE),
        # It creates these only as dry runs, to see that admission and conversion are in force.
        rule(cluster.GROUP, "managedclusters managedclustersetbindings", f"{READ} create"),
        rule(work.GROUP, "manifestworks manifestworkreplicasets", "list create"),
        rule(addon.GROUP, "clustermanagementaddons", "create"),
        rule(addon.GROUP, "managedclusteraddons", "list"),
        rule(cluster.GROUP, "managedclustersets", "get delete", "default", "global"),
        rule(cluster.GROUP, "managedclustersetbindings", "patch delete", "global"),
        rule(cluster.GROUP, "managedclustersets/bind", "create", "global"),
    ],
)
AGENT = Side(
    klusterlet.NAME,
    "agent",
    klusterlet.KLUSTERLETS,
    "imagePullSpec",
    "open-cluster-management.io/created-by-klusterlet",
    [
        rule(work.GROUP, "appliedmanifestworks", "list patch"),
        rule("scheduling.k8s.io", "priorityclasses", "get"),
    ],
)
SIDES = {side.runs: side for side in (HUB, AGENT)}


def operator_manifests(
    side: Side, image: str, namespace: str = HUB_NAMESPACE, *, pull_secret: bytes = b""
) -> list[Json]:
    """The operator alone, with its CRD. `pull_secret` is the content of a Docker config.json."""
    pods.check_image(image)
    account = Account(side.operator, namespace)
    own_namespace = {
        "name": NAMESPACE_VARIABLE,
        "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}},
    }
    container = {
        "env": [{"name": IMAGE_VARIABLE, "value": image}, own_namespace],
        "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}},
    }
    workload = pods.deployment(
        side.operator,
        account,
        f"{side.name}-operator",
        image,
        ["operator", side.name],
        labels={"app": side.name},
        container=container,
        pod={"imagePullSecrets": [{"name": PULL_SECRET}] if pull_secret else []},
    )
    secret = builtin.SECRETS.body(
        PULL_SECRET,
        namespace,
        type="kubernetes.io/dockerconfigjson",
        data={".dockerconfigjson": encode(pull_secret)},
    )
    parts = [
        account.manifest(),
        *account.grant(side.operator, _rules(side)),
        *([secret] if pull_secret else []),
    ]
    return [
        builtin.NAMESPACES.body(namespace),
        versions.stamped(side.definition),
        *(labelled(each, INSTALLED_BY) for each in parts),
        workload,
    ]


def init_manifests(
    image: str, *, joinable_sets: Sequence[str] | None = None, pull_secret: bytes = b""
) -> list[Json]:
    """What makes a cluster a hub: the operator, then its ClusterManager."""
    annotations = {} if joinable_sets is None else {cluster_manager.JOINABLE_SETS: ",".join(joinable_sets)}
    metadata = {"annotations": annotations} if annotations else {}
    manager = HUB.resource.body(HUB.name, "", metadata, spec={HUB.image_field: image})
    return [*operator_manifests(HUB, image, pull_secret=pull_secret), manager]


def join_manifests(
    image: str,
    cluster_name: str,
    bootstrap: bytes,
    *,
    managed: bytes = b"",
    any_kind: bool = False,
    pull_secret: bytes = b"",
    spec: Json | None = None,
) -> list[Json]:
    """What has a cluster ask to join: the operator, the bootstrap kubeconfig, then a Klusterlet.

    With `managed`, the kubeconfig of another cluster, it is that one which joins, and its agent is hosted here.
    `spec` holds further fields of the Klusterlet.
    """
    check_cluster_name(cluster_name)
    name, namespace, mode = AGENT.name, (spec or {}).get("namespace") or AGENT_NAMESPACE, "Singleton"
    secrets = {klusterlet.BOOTSTRAP_SECRET: bootstrap}
    if managed:
        name = namespace = f"{AGENT.name}-{cluster_name}"
        mode, secrets[klusterlet.MANAGED_SECRET] = "SingletonHosted", managed
    spec = {"clusterName": cluster_name, AGENT.image_field: image, "deployOption": {"mode": mode}} | (
        spec or {}
    )
    metadata = {"annotations": {klusterlet.ANY_KIND: "true"}} if any_kind else {}
    return [
        *operator_manifests(AGENT, image, pull_secret=pull_secret),
        builtin.NAMESPACES.body(namespace),
        *(
            builtin.SECRETS.body(key, namespace, data={"kubeconfig": encode(text)})
            for key, text in secrets.items()
        ),
        AGENT.resource.body(name, "", metadata, spec=spec),
    ]


def _rules(side: Side) -> list[Json]:
    plural = side.resource.plural
    return [
        rule(GROUP, plural, f"{READ} patch delete"),
        rule(GROUP, f"{plural}/status", "patch"),
        rule(CRD_GROUP, "customresourcedefinitions", f"{READ} create patch"),
        rule("", "namespaces serviceaccounts secrets configmaps services", WRITE),
        rule("", "nodes", "list watch"),
        rule("events.k8s.io", "events", "create"),
        rule("apps", "deployments", WRITE),
        rule(LEASE_GROUP, "leases", f"{READ} create patch delete"),
        # It grants what it does not hold itself.
        rule(builtin.RBAC, "clusterroles roles", f"{WRITE} escalate bind"),
        rule(builtin.RBAC, "clusterrolebindings rolebindings", WRITE),
        *(rule(group, resources, "list") for group, resources in TENANTS),
        *side.rules,
    ]
