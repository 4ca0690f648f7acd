"""The RBAC that a hub gives to clusters: the bootstrap role for joining, and the roles of an accepted cluster."""

from collections.abc import Sequence

from muster.api import addon, cluster, work
from muster.api.builtin import (
    CLUSTER_ROLE_BINDINGS,
    CLUSTER_ROLES,
    RBAC,
    ROLE_BINDINGS,
    ROLES,
    SERVICE_ACCOUNTS,
)
from muster.api.content import PIECES
from muster.api.hook_run import HOOK_RUNS
from muster.api.join_request import JOIN_REQUESTS
from muster.api.kept import KEPT
from muster.api.meta import Json
from muster.api.query import QUERIES
from muster.install import cluster_mirror
from muster.pki.users import account_of

BOOTSTRAP_ROLE = "open-cluster-management:bootstrap"
_PREFIX = "open-cluster-management:managedcluster"
TOKEN_ROLE = f"{_PREFIX}-token"
_MIRROR_ROLE = f"{_PREFIX}-mirror"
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
        rule(JOIN_REQUESTS.group, JOIN_REQUESTS.plural, "create get list watch"),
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


def token_access() -> list[Json]:
    """What all agents with the token driver share outside their namespaces. Admission confines each to its own."""
    rules = [
        rule(*_REQUEST_CERTIFICATES),  # For add-ons with a signer of their own.
        rule(cluster.GROUP, "managedclusters/status", "patch"),
    ]
    namespace, subjects = cluster.ACCOUNTS_NAMESPACE, [_group(cluster.ACCOUNTS_GROUP)]
    return [
        CLUSTER_ROLES.body(TOKEN_ROLE, rules=rules),
        CLUSTER_ROLE_BINDINGS.body(TOKEN_ROLE, roleRef=_role_ref(TOKEN_ROLE), subjects=subjects),
        ROLES.body(TOKEN_ROLE, namespace, rules=[rule("", "serviceaccounts/token", "create")]),
        ROLE_BINDINGS.body(
            TOKEN_ROLE, namespace, roleRef=_role_ref(TOKEN_ROLE) | {"kind": "Role"}, subjects=subjects
        ),
    ]


def content_access() -> list[Json]:
    """Nobody may list pieces. Finding and opening one takes its digest, which only a work gives."""
    name = "muster:stored-content"
    return [
        CLUSTER_ROLES.body(name, rules=[rule(PIECES.group, PIECES.plural, "get")]),
        CLUSTER_ROLE_BINDINGS.body(name, roleRef=_role_ref(name), subjects=[_group("system:authenticated")]),
    ]


def shared_roles() -> list[Json]:
    """The roles that accepted clusters hold in their own namespaces."""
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
    roles = {
        f"{_PREFIX}:registration": registration,
        f"{_PREFIX}:work": works,
        _MIRROR_ROLE: [rule("", "configmaps", "get list watch", cluster_mirror.NAME)],
    }
    return [
        CLUSTER_ROLES.body(name, metadata={"labels": {cluster.CLUSTER_LABEL: ""}}, rules=rules)
        for name, rules in roles.items()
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


def cluster_role_binding(name: str, labels: Json, subjects: Sequence[Json] = ()) -> Json:
    return CLUSTER_ROLE_BINDINGS.body(
        role_name(name),
        metadata={"labels": labels},
        roleRef=_role_ref(role_name(name)),
        subjects=list(subjects),
    )


def role_bindings(name: str, labels: Json, subjects: Sequence[Json] = ()) -> list[Json]:
    return [
        ROLE_BINDINGS.body(
            f"{role_name(name)}:{role}",
            name,
            {"labels": labels, "finalizers": finalizers},
            roleRef=_role_ref(f"{_PREFIX}:{role}"),
            subjects=list(subjects),
        )
        for role, finalizers in (("registration", []), ("work", [work.WORK_FINALIZER]))
    ]


def mirror_binding(name: str, labels: Json, subjects: Sequence[Json] = ()) -> Json:
    """What a cluster with the token driver has in place of its ClusterRole and ClusterRoleBinding."""
    return ROLE_BINDINGS.body(
        f"{role_name(name)}:mirror",
        name,
        {"labels": labels},
        roleRef=_role_ref(_MIRROR_ROLE),
        subjects=list(subjects),
    )


def agent_subjects(managed: cluster.ManagedCluster) -> list[Json]:
    """Who gets the cluster's access: the one user that was approved for it, and nobody until one is.

    OCM's hub records no user. A cluster that joined it keeps the groups that it binds, until its first renewal.
    """
    if account := account_of(user := managed.agent_user):
        return [{"kind": "ServiceAccount", "name": account, "namespace": cluster.ACCOUNTS_NAMESPACE}]
    if user:
        return [{"apiGroup": RBAC, "kind": "User", "name": user}]
    if not managed.has_unrecorded_agent:
        return []
    return [_group(prefix + managed.name) for prefix in (cluster.IDENTITY_PREFIX, "open-cluster-management:")]


def bound_user(subjects: Sequence[Json]) -> str:
    """The user that `agent_subjects` made these for. Empty if it is not one user."""
    match subjects:
        case [{"kind": "User", "name": str(user)}]:
            return user
        case [{"kind": "ServiceAccount", "namespace": cluster.ACCOUNTS_NAMESPACE, "name": str(account)}]:
            return cluster.ACCOUNT_PREFIX + account
    return ""
