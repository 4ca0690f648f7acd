"""The RBAC that a hub gives to clusters: the bootstrap role for joining, and the roles of an accepted cluster."""

from collections.abc import Sequence

from muster.api import addon, cluster, work
from muster.api.builtin import CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, RBAC, ROLE_BINDINGS, SERVICE_ACCOUNTS
from muster.api.hook_run import HOOK_RUNS
from muster.api.kept import KEPT
from muster.api.meta import Json
from muster.api.query import QUERIES

BOOTSTRAP_ROLE = "open-cluster-management:bootstrap"
_PREFIX = "open-cluster-management:managedcluster"
_REQUEST_CERTIFICATES = "certificates.k8s.io", "certificatesigningrequests", "create get list watch"


def rule(group: str, resources: str, verbs: str, *names: str) -> Json:
    body = {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}
    return body | ({"resourceNames": list(names)} if names else {})


def _role_ref(name: str) -> Json:
    return {"apiGroup": RBAC, "kind": "ClusterRole", "name": name}


def _group(name: str) -> Json:
    return {"apiGroup": RBAC, "kind": "Group", "name": name}


def bootstrap_account() -> Json:
    return SERVICE_ACCOUNTS.body(cluster.BOOTSTRAP_ACCOUNT, cluster.HUB_NAMESPACE)


def bootstrap_role(sets: Sequence[str]) -> Json:
    """The role of joining clusters. `sets` are the cluster sets that they may join, besides `default`."""
    rules = [
        rule(*_REQUEST_CERTIFICATES),
        rule(cluster.GROUP, "managedclusters", "create get list watch"),
        rule(cluster.GROUP, "managedclustersets/join", "create", *sorted({"default", *sets})),
        rule("", "configmaps", "get", "cluster-info", "kube-root-ca.crt", "ca-bundle-configmap"),
    ]
    return CLUSTER_ROLES.body(BOOTSTRAP_ROLE, rules=rules)


def bootstrap_binding() -> Json:
    account = {
        "kind": "ServiceAccount",
        "name": cluster.BOOTSTRAP_ACCOUNT,
        "namespace": cluster.HUB_NAMESPACE,
    }
    subjects = [_group(cluster.BOOTSTRAP_GROUP), account]
    return CLUSTER_ROLE_BINDINGS.body(BOOTSTRAP_ROLE, roleRef=_role_ref(BOOTSTRAP_ROLE), subjects=subjects)


def shared_roles() -> list[Json]:
    """The two roles that every accepted cluster holds in its own namespace."""
    registration = [
        rule("coordination.k8s.io", "leases", "get list watch update"),
        rule(addon.GROUP, "managedclusteraddons", "get list watch"),
        rule(addon.GROUP, "managedclusteraddons/status", "patch update"),
        rule("events.k8s.io", "events", "create"),
    ]
    works = [
        rule("", "events", "create patch update"),
        rule("events.k8s.io", "events", "create patch update"),
        rule(work.GROUP, "manifestworks", "get list watch update patch"),
        rule(work.GROUP, "manifestworks/status", "patch update"),
        rule(KEPT.group, KEPT.plural, "get list watch create patch delete"),
        rule(QUERIES.group, QUERIES.plural, "list watch delete"),
        rule(QUERIES.group, f"{QUERIES.plural}/status", "patch"),
        rule(HOOK_RUNS.group, HOOK_RUNS.plural, "list watch"),
        rule(HOOK_RUNS.group, f"{HOOK_RUNS.plural}/status", "patch"),
    ]
    return [
        CLUSTER_ROLES.body(f"{_PREFIX}:{name}", metadata={"labels": {cluster.CLUSTER_LABEL: ""}}, rules=rules)
        for name, rules in (("registration", registration), ("work", works))
    ]


def role_name(cluster_name: str) -> str:
    return f"{_PREFIX}:{cluster_name}"


def cluster_role(name: str, labels: Json, *, denied: bool = False) -> Json:
    """A cluster's own role. A denied cluster may still read its ManagedCluster, to learn of a new acceptance."""
    rules = [
        rule(*_REQUEST_CERTIFICATES),
        rule(cluster.REGISTER_GROUP, "managedclusters/clientcertificates", "renew"),
        rule(cluster.GROUP, "managedclusters", "get list update watch", name),
        rule(cluster.GROUP, "managedclusters/status", "patch update", name),
    ]
    if denied:
        rules = [rule(cluster.GROUP, "managedclusters", "get list watch", name)]
    return CLUSTER_ROLES.body(role_name(name), metadata={"labels": labels}, rules=rules)


def cluster_role_binding(name: str, labels: Json) -> Json:
    return CLUSTER_ROLE_BINDINGS.body(
        role_name(name),
        metadata={"labels": labels},
        roleRef=_role_ref(role_name(name)),
        subjects=_subjects(name),
    )


def role_bindings(name: str, labels: Json) -> list[Json]:
    return [
        ROLE_BINDINGS.body(
            f"{role_name(name)}:{role}",
            name,
            {"labels": labels, "finalizers": finalizers},
            roleRef=_role_ref(f"{_PREFIX}:{role}"),
            subjects=_subjects(name),
        )
        for role, finalizers in (("registration", []), ("work", [work.WORK_FINALIZER]))
    ]


def _subjects(name: str) -> list[Json]:
    return [_group(f"{cluster.IDENTITY_PREFIX}{name}"), _group(f"open-cluster-management:{name}")]
