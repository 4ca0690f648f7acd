"""The RBAC of the gateway and of the shared dashboard, and the role that lets a user reach clusters."""

from urllib.parse import urlsplit

from muster.api import cluster, gateway
from muster.api.builtin import CLUSTER_ROLES, RBAC, ROLE_BINDINGS, ROLES
from muster.api.meta import Json
from muster.api.node import FLEET_NODES
from muster.api.team import TEAMS
from muster.bus import shell_access
from muster.errors import UsageError
from muster.install.cluster_rbac import rule
from muster.install.process_rbac import CRD_GROUP, LEASE_GROUP, READ, Account
from muster.install.team_rbac import CONNECT_RULE
from muster.kube.kubeconfig import is_http_url

CLIENT_CA = "extension-apiserver-authentication", "kube-system"  # Where the API server publishes it.
USER_ROLE = "muster:cluster-access"
_READER_ROLE = "muster:gateway-address"


def check_url(url: str) -> None:
    is_bare = (
        is_http_url(url) and url == f"https://{urlsplit(url).netloc}" and "@" not in url and url.isascii()
    )
    if not is_bare or len(url.split()) != 1:
        raise UsageError(
            f"{url!r} is not an address like https://muster.example.com or https://10.0.0.5:8443"
        )


def public_access() -> list[Json]:
    """Everyone may read the gateway's address and CA. USER_ROLE is bound to nobody."""
    role = {"apiGroup": RBAC, "kind": ROLES.kind, "name": _READER_ROLE}
    everyone = {"apiGroup": RBAC, "kind": "Group", "name": "system:authenticated"}
    return [
        CLUSTER_ROLES.body(
            USER_ROLE, rules=[CONNECT_RULE, rule(cluster.GROUP, "managedclusters", "get list")]
        ),
        ROLES.body(_READER_ROLE, cluster.HUB_NAMESPACE, rules=[rule("", "configmaps", READ, gateway.NAME)]),
        ROLE_BINDINGS.body(_READER_ROLE, cluster.HUB_NAMESPACE, roleRef=role, subjects=[everyone]),
    ]


def gateway_access(account: Account) -> list[Json]:
    rules = [
        rule("authentication.k8s.io", "tokenreviews", "create"),
        rule("authorization.k8s.io", "subjectaccessreviews", "create"),
        rule(cluster.GROUP, "managedclusters managedclustersets managedclustersetbindings", READ),
        rule(cluster.GROUP, "managedclusters/status", "patch"),
        rule(TEAMS.group, TEAMS.plural, READ),
        rule(FLEET_NODES.group, FLEET_NODES.plural, "get"),
        rule(CRD_GROUP, "customresourcedefinitions", "get", cluster.CLUSTERS.full_name),
    ]
    own = [
        rule("", "secrets", "create"),
        rule("", "secrets", READ, gateway.NAME),
        rule("", "secrets", "get", shell_access.SECRET),
        rule("", "configmaps", "create patch", gateway.NAME),
        rule(LEASE_GROUP, "leases", f"{READ} create patch delete"),
    ]
    name = f"open-cluster-management:{account.name}"
    return [
        account.manifest(),
        *account.grant(name, rules),
        *account.grant(name, own, cluster.HUB_NAMESPACE),
        *account.grant(name, [rule("", "configmaps", READ, CLIENT_CA[0])], CLIENT_CA[1]),
    ]


def dashboard_access(account: Account) -> list[Json]:
    """It reads nothing as itself, but which teams a user is in and whether the hub process runs."""
    name = f"open-cluster-management:{account.name}"
    return [
        account.manifest(),
        *account.grant(
            name, [rule("", "users groups", "impersonate"), rule(TEAMS.group, TEAMS.plural, "list")]
        ),
        *account.grant(name, [rule(LEASE_GROUP, "leases", "get")], cluster.HUB_NAMESPACE),
    ]
