"""Builds the manifests that install an operator and its ClusterManager or Klusterlet, in apply order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from muster.api import addon, builtin, cluster, cluster_manager, klusterlet, work
from muster.api.cluster import AGENT_NAMESPACE, HUB_NAMESPACE, check_cluster_name
from muster.api.crd import Definition
from muster.api.join_request import JOIN_REQUESTS
from muster.api.meta import Json, Resource
from muster.api.operator import GROUP, PULL_SECRET
from muster.install import crds, pods, versions
from muster.install.cluster_rbac import rule
from muster.install.objects import with_labels
from muster.install.process_rbac import ADMISSION_GROUP, CRD_GROUP, LEASE_GROUP, READ, WRITE, Account
from muster.kube.kubeconfig import encode

IMAGE_VARIABLE = "MUSTER_IMAGE"
NAMESPACE_VARIABLE = "POD_NAMESPACE"
MUSTER_LABELS = {"app.kubernetes.io/name": "muster"}
# An operator never deletes a namespace that holds any of these, apart from objects that it created itself.
WORKLOAD_RESOURCES = [
    ("", "pods persistentvolumeclaims services secrets configmaps serviceaccounts"),
    ("apps", "deployments statefulsets daemonsets"),
    ("batch", "jobs cronjobs"),
]


@dataclass(frozen=True)
class Side:
    """What differs between the hub's operator and the agent's."""

    name: str  # As in `muster operator NAME`. Also the default name of its ClusterManager or Klusterlet.
    runs: str  # "hub" or "agent".
    resource: Resource[Any]
    image_field: str
    owner_label: str  # On every object that the operator creates. Its value is the owner's name.
    rules: Sequence[Json]  # The RBAC that only this operator needs.

    @property
    def operator_name(self) -> str:
        """It differs from OCM's, so that OCM's Deployment can stay at zero replicas for a rollback."""
        return f"muster-{self.name}"

    @property
    def definition(self) -> Definition:
        return next(crd for crd in [*crds.HUB, *crds.CLUSTER] if crd.versions[0] is self.resource)


HUB = Side(
    cluster_manager.NAME,
    "hub",
    cluster_manager.CLUSTER_MANAGERS,
    "registrationImagePullSpec",
    "open-cluster-management.io/created-by-clustermanager",
    [
        rule(ADMISSION_GROUP, "validatingadmissionpolicies validatingadmissionpolicybindings", WRITE),
        # It creates these only as dry runs, to check that admission and conversion work.
        rule(cluster.GROUP, "managedclusters managedclustersetbindings", f"{READ} create"),
        rule(work.GROUP, "manifestworks manifestworkreplicasets", "list create"),
        rule(addon.GROUP, "clustermanagementaddons", "create"),
        rule(JOIN_REQUESTS.group, JOIN_REQUESTS.plural, "create"),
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
    """The manifests of an operator and its CRD. `pull_secret` is the content of a Docker config.json."""
    pods.check_image(image)
    account = Account(side.operator_name, namespace)
    own_namespace = {
        "name": NAMESPACE_VARIABLE,
        "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}},
    }
    container = {
        "env": [{"name": IMAGE_VARIABLE, "value": image}, own_namespace],
        "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}},
    }
    deployment = pods.deployment(
        side.operator_name,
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
        *account.grant(side.operator_name, _rules(side)),
        *([secret] if pull_secret else []),
    ]
    return [
        builtin.NAMESPACES.body(namespace),
        versions.annotated_manifest(side.definition),
        *(with_labels(manifest, MUSTER_LABELS) for manifest in parts),
        deployment,
    ]


def init_manifests(
    image: str, *, joinable_sets: Sequence[str] | None = None, pull_secret: bytes = b""
) -> list[Json]:
    """The manifests that make a cluster a hub: the operator, then its ClusterManager."""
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
    tunnel: bool = True,
    pull_secret: bytes = b"",
    spec: Json | None = None,
) -> list[Json]:
    """The manifests that join a cluster: the operator, the bootstrap kubeconfig, then a Klusterlet.

    With `managed`, the kubeconfig of another cluster, that cluster joins and its agent is hosted on this one.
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
    annotations = ({klusterlet.ANY_KIND: "true"} if any_kind else {}) | (
        {} if tunnel else {klusterlet.TUNNEL: "false"}
    )
    metadata = {"annotations": annotations} if annotations else {}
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
        # It grants permissions that it does not hold itself.
        rule(builtin.RBAC, "clusterroles roles", f"{WRITE} escalate bind"),
        rule(builtin.RBAC, "clusterrolebindings rolebindings", WRITE),
        *(rule(group, resources, "list") for group, resources in WORKLOAD_RESOURCES),
        *side.rules,
    ]
