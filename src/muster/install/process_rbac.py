"""The RBAC of the hub process and the agent process. The operators grant exactly this."""

from collections.abc import Sequence
from typing import NamedTuple

from muster.api import addon, cluster, inventory, node, work
from muster.api.builtin import (
    CLUSTER_ROLE_BINDINGS,
    CLUSTER_ROLES,
    RBAC,
    ROLE_BINDINGS,
    ROLES,
    SERVICE_ACCOUNTS,
)
from muster.api.meta import Json
from muster.api.release import RELEASE_NAMESPACE
from muster.api.team import TEAMS_NAMESPACE
from muster.install import cluster_mirror, conversion, crds, team_rbac
from muster.install.cluster_rbac import rule

READ = "get list watch"
WRITE = f"{READ} create update patch delete"
AGGREGATE_TO_WORK = "open-cluster-management.io/aggregate-to-work"
AGGREGATE_TO_BACKUPS, BACKUPS_SUFFIX = "fleet.muster.dev/aggregate-to-backups", ":backups"
BACKUP_ROLE = "muster:hub-backups"
CRD_GROUP = "apiextensions.k8s.io"
ADMISSION_GROUP = "admissionregistration.k8s.io"
LEASE_GROUP = "coordination.k8s.io"
_CERTIFICATES = "certificates.k8s.io"
_MUSTER_GROUP = "fleet.muster.dev"


class Account(NamedTuple):
    """A service account."""

    name: str
    namespace: str

    @property
    def user(self) -> str:
        return f"system:serviceaccount:{self.namespace}:{self.name}"

    def manifest(self) -> Json:
        return SERVICE_ACCOUNTS.body(*self)

    def binding(self, name: str, role: str, namespace: str = "") -> Json:
        """Binds the account to a Role in the namespace or, without a namespace, to a ClusterRole."""
        resource, kind = (
            (ROLE_BINDINGS, ROLES.kind) if namespace else (CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES.kind)
        )
        subject = {"kind": SERVICE_ACCOUNTS.kind, "name": self.name, "namespace": self.namespace}
        role_ref = {"apiGroup": RBAC, "kind": kind, "name": role}
        return resource.body(name, namespace, roleRef=role_ref, subjects=[subject])

    def grant(self, name: str, rules: Sequence[Json], namespace: str = "") -> list[Json]:
        """A role with these rules, and its binding to the account."""
        role = (ROLES if namespace else CLUSTER_ROLES).body(name, namespace, rules=list(rules))
        return [role, self.binding(name, name, namespace)]


def hub_account(manager: str, namespace: str) -> Account:
    return Account(f"{manager}-hub-sa", namespace)


def agent_account(klusterlet: str, namespace: str) -> Account:
    return Account(f"{klusterlet}-work-sa", namespace)  # OCM's name, to which users bind more roles.


def hub_access(manager: str, account: Account) -> list[Json]:
    hub_namespace_rules = [
        rule("", "secrets", WRITE),
        rule("", "serviceaccounts/token", "create", cluster.BOOTSTRAP_ACCOUNT),
    ]
    account_rules = [
        rule("", "serviceaccounts", f"{READ} create delete"),
        rule("", "serviceaccounts/token", "create"),
    ]
    name = f"open-cluster-management:{manager}-hub"
    selector = {"matchLabels": {AGGREGATE_TO_BACKUPS: "true"}}
    return [
        account.manifest(),
        CLUSTER_ROLES.body(name + BACKUPS_SUFFIX, aggregationRule={"clusterRoleSelectors": [selector]}),
        account.binding(name + BACKUPS_SUFFIX, name + BACKUPS_SUFFIX),
        *account.grant(name, [*_registration_rules(), *_delivery_rules(), *_muster_kind_rules()]),
        *account.grant(name, hub_namespace_rules, cluster.HUB_NAMESPACE),
        *account.grant(name, [rule("", "secrets configmaps", WRITE)], RELEASE_NAMESPACE),
        *account.grant(name, [rule("", "secrets", WRITE)], node.NAMESPACE),
        *account.grant(name, account_rules, cluster.ACCOUNTS_NAMESPACE),
        *account.grant(name, [rule("", "serviceaccounts", f"{READ} create patch delete")], TEAMS_NAMESPACE),
    ]


def backup_role() -> Json:
    """It exists only while the hub has a store. A backup includes Secrets, and add-ons' objects of any kind."""
    return CLUSTER_ROLES.body(
        BACKUP_ROLE, "", {"labels": {AGGREGATE_TO_BACKUPS: "true"}}, rules=[rule("*", "*", "list")]
    )


def addon_access(manager: str, account: Account) -> list[Json]:
    """The hub's RBAC for add-ons. It is separate because it is broad: a template can bind any role, and use any CA."""
    rules = [
        # A source's folder may define all of these.
        rule(
            addon.GROUP,
            "clustermanagementaddons managedclusteraddons addontemplates addondeploymentconfigs",
            WRITE,
        ),
        rule(addon.GROUP, "clustermanagementaddons/status", "patch"),
        rule("", "serviceaccounts", f"{READ} create delete"),
        rule("", "secrets", "get"),
        rule(RBAC, "roles", f"{READ} create delete escalate bind"),
        # Whoever may bind any role gains nothing by `escalate`. Without it, the API server resolves the
        # hub's own permissions for each cluster's role, which gets slower as the fleet grows.
        rule(RBAC, "clusterroles", "bind escalate"),
        rule(_CERTIFICATES, "certificatesigningrequests/status", "patch"),
        rule(_CERTIFICATES, "signers", "approve sign"),
    ]
    return account.grant(f"open-cluster-management:{manager}-hub:addons", rules)


def conversion_access(manager: str, account: Account) -> list[Json]:
    """Lets a hub that has no operator point the CRDs at its conversion webhook."""
    rules = [
        rule(CRD_GROUP, "customresourcedefinitions", f"{READ} patch", *conversion.CRD_NAMES),
        rule(addon.GROUP, "clustermanagementaddons", "create"),  # As a dry run, to check conversion.
    ]
    return account.grant(f"open-cluster-management:{manager}-hub:conversion", rules)


def _registration_rules() -> list[Json]:
    """Kubernetes lets nobody grant more than they hold, so this includes all that the hub gives to clusters."""
    return [
        rule("", "namespaces", f"{READ} create patch"),
        rule("", "configmaps", f"{READ} create patch delete", cluster_mirror.NAME),
        rule("", "events", "create update patch"),
        rule("events.k8s.io", "events", "create update patch"),
        rule(LEASE_GROUP, "leases", f"{READ} create update patch"),
        rule(RBAC, "clusterroles clusterrolebindings rolebindings", f"{READ} create patch delete"),
        rule("authorization.k8s.io", "subjectaccessreviews", "create"),
        rule(_CERTIFICATES, "certificatesigningrequests", f"{READ} create patch"),
        rule(_CERTIFICATES, "certificatesigningrequests/approval", "update patch"),
        rule(_CERTIFICATES, "signers", "approve", "kubernetes.io/kube-apiserver-client"),
        rule(cluster.GROUP, "managedclusters", WRITE),
        rule(cluster.GROUP, "managedclusters/status", "update patch"),
        rule(cluster.GROUP, "managedclustersets", WRITE),
        rule(cluster.GROUP, "managedclustersets/join managedclustersets/bind", "create"),
        rule(cluster.GROUP, "managedclustersets/status managedclustersetbindings/status", "patch"),
        rule(cluster.REGISTER_GROUP, "managedclusters/accept", "update"),
        rule(cluster.REGISTER_GROUP, "managedclusters/clientcertificates", "renew"),
        rule(addon.GROUP, "managedclusteraddons", f"{READ} delete"),
        rule(addon.GROUP, "managedclusteraddons/status", "update patch"),
        rule(inventory.PROFILES.group, "clusterprofiles", f"{READ} create patch delete"),
        rule(inventory.PROFILES.group, "clusterprofiles/status", "patch"),
    ]


def _delivery_rules() -> list[Json]:
    return [
        rule(cluster.GROUP, "placements placementdecisions managedclustersetbindings", WRITE),
        rule(cluster.GROUP, "placements/status placementdecisions/status", "update patch"),
        rule(cluster.GROUP, "placements/finalizers", "update"),
        rule(cluster.GROUP, "addonplacementscores", READ),
        rule(work.GROUP, "manifestworks manifestworkreplicasets", WRITE),
        rule(work.GROUP, "manifestworks", "execute-as"),
        rule(RBAC, "clusterroles", "bind", team_rbac.MEMBER_ROLE, team_rbac.HUB_ROLE),
        # To tell whether an object is being deleted only because its CRD is.
        rule(CRD_GROUP, "customresourcedefinitions", "get"),
        rule(work.GROUP, "manifestworks/status manifestworkreplicasets/status", "update patch"),
    ]


def _muster_kind_rules() -> list[Json]:
    plurals = [crd.versions[0].plural for crd in crds.HUB if crd.versions[0].group == _MUSTER_GROUP]
    subresources = " ".join(f"{plural}/status {plural}/finalizers" for plural in plurals)
    return (
        [rule(_MUSTER_GROUP, " ".join(plurals), WRITE), rule(_MUSTER_GROUP, subresources, "update patch")]
        if plurals
        else []
    )


def agent_access(klusterlet: str, account: Account) -> list[Json]:
    """The agent's RBAC on the managed cluster. It can apply what `admin` or an AGGREGATE_TO_WORK role may write."""
    prefix = f"open-cluster-management:{klusterlet}"
    registration = [
        rule("", "nodes", READ),
        rule("", "namespaces", f"{READ} create patch"),
        rule(cluster.GROUP, "clusterclaims", READ),
        rule(inventory.PROPERTIES.group, "clusterproperties", READ),
    ]
    addons = [rule("", "secrets", f"{READ} create patch delete"), rule(LEASE_GROUP, "leases", "get")]
    records = [
        rule(work.GROUP, "appliedmanifestworks", WRITE),
        rule(work.GROUP, "appliedmanifestworks/status appliedmanifestworks/finalizers", "update patch"),
        rule("authorization.k8s.io", "subjectaccessreviews", "create"),
        rule(
            "", "serviceaccounts", "impersonate"
        ),  # To act as a team, and to ask if an executor may grant a role.
        rule("", "users groups", "impersonate"),  # For the gateway's users.
        rule("*", "*", "list"),  # To check for foreign objects before it deletes a Namespace or CRD.
    ]
    aggregate, selector = f"{prefix}-work:aggregate", {"matchLabels": {AGGREGATE_TO_WORK: "true"}}
    return [
        account.manifest(),
        *account.grant(f"{prefix}-registration:agent", registration),
        *account.grant(f"{prefix}-registration:addon-management", addons),
        *account.grant(f"{prefix}-work:agent", records),
        CLUSTER_ROLES.body(
            f"{prefix}-work:execution", "", {"labels": selector["matchLabels"]}, rules=_execution_rules()
        ),
        account.binding(f"{prefix}-work:execution", f"{prefix}-work:execution"),
        CLUSTER_ROLES.body(aggregate, aggregationRule={"clusterRoleSelectors": [selector]}),
        account.binding(aggregate, aggregate),
        account.binding(f"{prefix}-work:execution-admin", "admin"),
    ]


def agent_state_access(klusterlet: str, account: Account) -> list[Json]:
    """The agent's RBAC in its own namespace, for its credential and its Lease."""
    rules = [
        rule("", "secrets", f"{READ} create patch delete"),
        rule(LEASE_GROUP, "leases", f"{READ} create patch"),
        rule("", "namespaces", "get"),  # In a Role, this covers its own namespace alone.
    ]
    name = f"open-cluster-management:management:{klusterlet}-registration:agent"
    return account.grant(name, rules, account.namespace)


def any_kind_access(klusterlet: str, account: Account) -> list[Json]:
    """Lets the agent apply custom resources without a role for each kind."""
    return account.grant(f"open-cluster-management:{klusterlet}-work:any-kind", [rule("*", "*", WRITE)])


def _execution_rules() -> list[Json]:
    """Kubernetes' own kinds that applications ship and `admin` does not cover."""
    admission = (
        "mutatingwebhookconfigurations validatingwebhookconfigurations"
        " validatingadmissionpolicies validatingadmissionpolicybindings"
    )
    return [
        rule("", "namespaces persistentvolumes resourcequotas limitranges endpoints", WRITE),
        rule(CRD_GROUP, "customresourcedefinitions", WRITE),
        rule(RBAC, "clusterroles roles", f"{WRITE} escalate bind"),
        rule(RBAC, "clusterrolebindings rolebindings", WRITE),
        rule(ADMISSION_GROUP, admission, WRITE),
        rule("apiregistration.k8s.io", "apiservices", WRITE),
        rule("scheduling.k8s.io", "priorityclasses", WRITE),
        rule("storage.k8s.io", "storageclasses csidrivers", WRITE),
        rule("networking.k8s.io", "ingressclasses", WRITE),
        rule("node.k8s.io", "runtimeclasses", WRITE),
        rule("monitoring.coreos.com", "servicemonitors", WRITE),
        rule("oauth.openshift.io", "oauthclients", WRITE),
        rule(cluster.GROUP, "clusterclaims", WRITE),
        rule(inventory.PROPERTIES.group, "clusterproperties", WRITE),
    ]
