"""The hub's admission rules, as ValidatingAdmissionPolicies. They are enforced even while the hub process is down."""

import json
from dataclasses import dataclass
from typing import Any

from muster.api import addon, cluster, placement, work
from muster.api.builtin import (
    ADMISSION_POLICIES,
    ADMISSION_POLICY_BINDINGS,
    CRDS,
    NAMESPACES,
    SERVICE_ACCOUNTS,
)
from muster.api.content import PIECES
from muster.api.join_request import JOIN_REQUESTS
from muster.api.meta import DNS_LABEL, Json, Resource
from muster.api.release import RELEASE_NAMESPACE, RELEASES
from muster.api.replicaset import REPLICA_SETS
from muster.api.source import SOURCES
from muster.api.team import RESERVED_NAMESPACES, TEAM_LABEL, TEAMS

# A pairwise comparison exceeds CEL's cost budget not far beyond these. The agent reports duplicates in larger works.
MAX_COMPARED_MANIFESTS = 200
MAX_COMPARED_CHARACTERS = 20_000

# Losing every object of one of these kinds removes workloads, in a way that no controller can tell from a meant one:
# agents see their works deleted, the garbage collector follows owner references, or Placements choose again.
PROTECTED_KINDS: list[Resource[Any]] = [
    work.WORKS,
    PIECES,  # Losing these holds the works.
    addon.ADDONS,
    addon.MANAGEMENT_ADDONS,
    cluster.CLUSTERS,
    cluster.SETS,
    cluster.SET_BINDINGS,
    placement.PLACEMENTS,
    placement.DECISIONS,
    placement.SCORES,
]
_IS_TOKEN_AGENT = f"request.userInfo.username.startsWith('{cluster.ACCOUNT_PREFIX}')"


@dataclass(frozen=True)
class Policy:
    name: str
    resource: Resource[Any]
    variables: dict[str, str]
    validations: list[Json]
    probe: Json  # An object that it must deny, to test whether it is enforced. Empty if there is none.
    match_condition: str = "true"
    operations: tuple[str, ...] = "CREATE", "UPDATE"
    subresource: str = ""

    def manifests(self) -> tuple[Json, Json]:
        rule = {
            "apiGroups": [self.resource.group],
            "apiVersions": [self.resource.version],
            "resources": [f"{self.resource.plural}/{self.subresource}".rstrip("/")],
            "operations": list(self.operations),
        }
        spec = {
            "failurePolicy": "Fail",
            "matchConstraints": {"resourceRules": [rule]},
            "matchConditions": [{"name": "applies", "expression": self.match_condition}],
            "variables": [{"name": name, "expression": text} for name, text in self.variables.items()],
            "validations": self.validations,
        }
        binding = {"policyName": self.name, "validationActions": ["Deny"]}
        return ADMISSION_POLICIES.body(self.name, spec=spec), ADMISSION_POLICY_BINDINGS.body(
            self.name, spec=binding
        )


def _invalid_unless(expression: str, message: str, reason: str = "Invalid") -> Json:
    """A validation. A message that starts with a quote is a CEL expression."""
    key = "messageExpression" if message.startswith("'") else "message"
    return {"expression": expression, key: message, "reason": reason}


def _forbidden_unless(expression: str, message: str) -> Json:
    return _invalid_unless(expression, message, "Forbidden")


def _is_authorized(group: str, resource: str, name: str, verb: str, namespace: str = "''") -> str:
    resource, _, subresource = resource.partition("/")
    return (
        f"authorizer.group('{group}').resource('{resource}').subresource('{subresource}')"
        f".namespace({namespace}).name({name}).check('{verb}').allowed()"
    )


def _new_and_old(name: str, path: str, empty: str) -> dict[str, str]:
    return {
        name: f"object.{path}.orValue({empty})",
        f"old_{name}": f"oldObject == null ? {empty} : oldObject.{path}.orValue({empty})",
    }


def _is_agent_of(name: str) -> str:
    groups = f"['{cluster.IDENTITY_PREFIX}' + {name}, 'open-cluster-management:' + {name}]"
    account = f"request.userInfo.username.startsWith('{cluster.ACCOUNT_PREFIX}' + {name} + '.')"
    return f"(request.userInfo.groups.exists(g, g in {groups}) || {account})"


def _unchanged(*paths: str) -> str:
    return " && ".join(f"object.{path} == oldObject.{path}" for path in paths)


def _cluster_policy() -> Policy:
    same_taint = "o.key == t.key && o.effect == t.effect && o.?value.orValue('') == t.?value.orValue('')"
    time_added = "{0}.?timeAdded.orValue(null)"
    builtin_taints = json.dumps([cluster.UNREACHABLE_TAINT, cluster.UNAVAILABLE_TAINT])
    same_annotations = (
        f"variables.{{0}}.all(k, k.startsWith('{cluster.AGENT_ANNOTATION_PREFIX}')"
        " || variables.{1}[?k] == variables.{0}[?k])"
    )
    variables = {
        "name": "object.metadata.name",
        **_new_and_old("accepted", "?spec.?hubAcceptsClient", "false"),
        **_new_and_old("label", f"metadata.?labels[?'{cluster.SET_LABEL}']", "''"),
        **_new_and_old("taints", "?spec.?taints", "[]"),
        **_new_and_old("annotations", "metadata.?annotations", "{}"),
        "set": "variables.label == '' ? 'default' : variables.label",
        "old_set": "variables.old_label == '' ? 'default' : variables.old_label",
    }
    may_accept = _is_authorized(cluster.REGISTER_GROUP, "managedclusters/accept", "variables.name", "update")
    may_join = _is_authorized(cluster.GROUP, "managedclustersets/join", "variables.{0}", "create")
    validations = [
        _invalid_unless(
            f"oldObject != null || (size(variables.name) <= 63 && variables.name.matches('{DNS_LABEL}'))",
            "a cluster's name must be a namespace name: up to 63 lower-case letters, digits and inner hyphens",
        ),
        _invalid_unless(
            f"oldObject != null || !(variables.name in {json.dumps(cluster.RESERVED_NAMES)})",
            "this cluster name is reserved on the hub",
        ),
        _invalid_unless(
            "object.?spec.?managedClusterClientConfigs.orValue([]).all(c, c.url.matches('^https://[^/]'))",
            "every url in managedClusterClientConfigs must be https",
        ),
        _forbidden_unless(
            f"variables.accepted == variables.old_accepted || {may_accept}",
            "changing hubAcceptsClient needs the permission to update managedclusters/accept",
        ),
        _forbidden_unless(
            f"variables.annotations[?'{cluster.AGENT_USER}'] == variables.old_annotations[?'{cluster.AGENT_USER}']"
            f" || {may_accept}",
            f"changing the annotation {cluster.AGENT_USER} needs the permission to update managedclusters/accept",
        ),
        _forbidden_unless(
            f"(oldObject != null && variables.set == variables.old_set) || {may_join.format('set')}",
            "'joining the set ' + variables.set + ' needs the permission to create managedclustersets/join'",
        ),
        _forbidden_unless(
            f"oldObject == null || variables.set == variables.old_set || {may_join.format('old_set')}",
            "'leaving the set ' + variables.old_set + ' needs the permission to create managedclustersets/join'",
        ),
        _forbidden_unless(
            f"oldObject == null || !{_is_agent_of('variables.name')} || ("
            + _unchanged("metadata.?labels", "metadata.?finalizers", "metadata.?ownerReferences")
            + f" && {_unchanged('?spec.?taints', '?spec.?leaseDurationSeconds')}"
            + f" && {same_annotations.format('annotations', 'old_annotations')}"
            + f" && {same_annotations.format('old_annotations', 'annotations')})",
            "an agent may change only its client configs and agent annotations",
        ),
        _invalid_unless(
            f"variables.taints.all(t, variables.old_taints.all(o, !({same_taint})"
            f" || {time_added.format('o')} == null || {time_added.format('o')} == {time_added.format('t')}))",
            "a taint that stays must keep its timeAdded",
        ),
        _invalid_unless(  # The hub adds its own two taints with their time, to save a write.
            f"oldObject == null || variables.taints.all(t, {time_added.format('t')} == null"
            f" || t.key in {builtin_taints} || variables.old_taints.exists(o, {same_taint}))",
            "a new or changed taint must leave out timeAdded; the hub fills it in",
        ),
    ]
    probe = cluster.CLUSTERS.body("admission.check")
    return Policy("muster-managedclusters", cluster.CLUSTERS, variables, validations, probe)


def _token_status_policy() -> Policy:
    """Agents with the token driver share one ClusterRoleBinding, which cannot name each one's cluster."""
    is_own = (
        f"oldObject.metadata.?annotations[?'{cluster.AGENT_USER}'].orValue('') == request.userInfo.username"
        f" && {_is_agent_of('request.name')} && oldObject.?spec.?hubAcceptsClient.orValue(false)"
    )
    validations = [
        _forbidden_unless(is_own, "an agent may report only for its own cluster, while it is accepted")
    ]
    return Policy(
        "muster-managedclusters-status",
        cluster.CLUSTERS,
        {},
        validations,
        {},
        _IS_TOKEN_AGENT,
        ("UPDATE",),
        "status",
    )


def _token_request_policy() -> Policy:
    """Confines the right to request tokens, which is bound to groups and so cannot tell one agent from another."""
    # Only the cluster's current agent has this permission.
    is_current = _is_authorized(work.GROUP, "manifestworks/status", "''", "patch", "request.namespace")
    validations = [
        _forbidden_unless(
            f"variables.renewal ? request.userInfo.username == '{cluster.ACCOUNT_PREFIX}' + request.name"
            f" : {is_current}",
            "an agent may request tokens only for itself, and for the add-ons of a cluster that it is the agent of",
        ),
        _forbidden_unless(
            f"!variables.renewal || object.spec.?expirationSeconds.orValue(0) <= {cluster.MAX_TOKEN_SECONDS}",
            "an agent's token may last at most 24h",
        ),
    ]
    return Policy(
        "muster-serviceaccounts-tokens",
        SERVICE_ACCOUNTS,
        {"renewal": f"request.namespace == '{cluster.ACCOUNTS_NAMESPACE}'"},
        validations,
        {},
        f"{_IS_TOKEN_AGENT} || {_is_agent_of('request.namespace')}",
        ("CREATE",),
        "token",
    )


def _join_request_policy() -> Policy:
    validations = [
        _forbidden_unless(
            "oldObject == null ? object.spec.username == request.userInfo.username : object.spec == oldObject.spec",
            "spec.username must be the user that creates the request, and the spec cannot be changed",
        ),
        _invalid_unless(
            f"object.metadata.?labels[?'{cluster.CLUSTER_LABEL}'].orValue('') == object.spec.clusterName",
            f"the label {cluster.CLUSTER_LABEL} must equal spec.clusterName",
        ),
    ]
    spec = {"clusterName": "check", "agent": "check", "publicKey": "", "username": ""}
    probe = JOIN_REQUESTS.body("admission.check", spec=spec)
    return Policy("muster-joinrequests", JOIN_REQUESTS, {}, validations, probe)


def _team_policy() -> Policy:
    reserved = f"matches('{RESERVED_NAMESPACES}')"
    validations = [
        _invalid_unless(
            f"size(variables.name) <= 63 && variables.name.matches('{DNS_LABEL}')",
            "a team's name must be a namespace name: up to 63 lower-case letters, digits and inner hyphens",
        ),
        _invalid_unless(
            f"variables.name != 'default' && !variables.name.{reserved}",
            "this team name is reserved on the hub",
        ),
        _invalid_unless(
            f"!variables.namespaces.exists(n, n.{reserved})",
            f"'the namespace ' + variables.namespaces.filter(n, n.{reserved})[0] + ' is reserved'",
        ),
    ]
    variables = {"name": "object.metadata.name", "namespaces": "object.?spec.?namespaces.orValue([])"}
    return Policy("muster-teams", TEAMS, variables, validations, {})


def _for_teams_and_administrators(message: str) -> Json:
    is_teams = f"has(namespaceObject.metadata.labels) && '{TEAM_LABEL}' in namespaceObject.metadata.labels"
    is_administrator = _is_authorized(work.GROUP, "manifestworks", "''", "create")
    return _forbidden_unless(f"({is_teams}) || {is_administrator}", message)


def _release_policy() -> Policy:
    """Outside a team's namespace, a release is applied with all the rights of the agents."""
    message = (
        "'a release in ' + request.namespace + ' could do anything on its clusters, so it needs the permission to"
        " create manifestworks everywhere; an administrator can run `muster team create ' + request.namespace"
        " + ' --adopt`'"
    )
    match_condition = (
        f"request.namespace != '{RELEASE_NAMESPACE}'"
        " && (oldObject == null || object.metadata.generation != oldObject.metadata.generation)"
    )
    validations = [_for_teams_and_administrators(message)]
    return Policy("muster-releases", RELEASES, {}, validations, {}, match_condition)


def _source_policy() -> Policy:
    """The hub reads Secrets for a source, and writes what its folder defines, with the hub's own rights."""
    message = "outside a team's namespace, a source needs the permission to create manifestworks everywhere"
    match_condition = "oldObject == null || object.metadata.generation != oldObject.metadata.generation"
    validations = [_for_teams_and_administrators(message)]
    return Policy("muster-sources", SOURCES, {}, validations, {}, match_condition)


def _binding_policy() -> Policy:
    validations = [
        _invalid_unless(
            "object.?spec.?clusterSet.orValue('') == object.metadata.name",
            "a binding must have the name of its spec.clusterSet",
        ),
        _forbidden_unless(
            "oldObject != null || "
            + _is_authorized(cluster.GROUP, "managedclustersets/bind", "object.metadata.name", "create"),
            "binding a set needs the permission to create managedclustersets/bind",
        ),
    ]
    probe = cluster.SET_BINDINGS.body("admission.check", cluster.HUB_NAMESPACE)
    return Policy("muster-managedclustersetbindings", cluster.SET_BINDINGS, {}, validations, probe)


def _work_policy(resource: Resource[Any], spec: str, executor_namespace: str, probe: Json) -> Policy:
    subject = f"object.{spec}.?executor.?subject"
    account = f"{subject}.?serviceAccount"
    variables = {
        "manifests": f"object.{spec}.?workload.?manifests.orValue([])",
        "keys": "variables.manifests.map(m, m.?metadata.?name.orValue('') + ' in '"
        " + m.?metadata.?namespace.orValue('no namespace') + ', ' + m.kind + ' ' + m.apiVersion)",
        "executor": f"{account}.optMap(a, 'system:serviceaccount:' + a.namespace + ':' + a.name).orValue('')",
    }
    unique = "variables.keys.exists_one(o, o == k)"
    validations = [
        _invalid_unless("size(variables.manifests) > 0", "a work needs at least one manifest"),
        _invalid_unless(
            f"size('%s'.format([variables.manifests])) <= {work.MAX_WORK_BYTES}",
            f"the manifests exceed the limit of {work.MAX_WORK_BYTES} bytes (500 KiB) for one work",
        ),
        _invalid_unless(
            "variables.manifests.all(m, m.?metadata.?name.orValue('') != '' && !has(m.metadata.generateName))",
            "every manifest needs a name, and no generateName",
        ),
        _invalid_unless(
            f"size(variables.keys) > {MAX_COMPARED_MANIFESTS}"
            f" || size(variables.keys.join()) > {MAX_COMPARED_CHARACTERS} || variables.keys.all(k, {unique})",
            f"'duplicate manifest: ' + variables.keys.filter(k, !{unique})[0]",
        ),
        _invalid_unless(
            f"!{subject}.hasValue() || {account}.hasValue()",
            "an executor of type ServiceAccount needs serviceAccount",
        ),
        _forbidden_unless(
            "variables.executor == '' || "
            + _is_authorized(
                work.GROUP, "manifestworks", "variables.executor", "execute-as", executor_namespace
            ),
            "'using ' + variables.executor + ' as executor needs the permission execute-as on manifestworks'",
        ),
    ]
    changed = "oldObject == null || object.metadata.generation != oldObject.metadata.generation"
    return Policy(f"muster-{resource.plural}", resource, variables, validations, probe, changed)


def _agent_policy() -> Policy:
    """Agents need `update` on works for their finalizer. They may not change the rest, which the hub trusts."""
    untouched = _unchanged(
        "metadata.generation", "metadata.?labels", "metadata.?annotations", "metadata.?ownerReferences"
    )
    validations = [
        _forbidden_unless(untouched, "an agent may change only the finalizers and status of its works")
    ]
    match_condition = _is_agent_of("request.namespace")
    return Policy(
        "muster-manifestworks-agents", work.WORKS, {}, validations, {}, match_condition, ("UPDATE",)
    )


def _leaving_policy() -> Policy:
    """Keeps controllers from reverting the Orphan policy, which would get the objects deleted after all."""
    message = (
        "its cluster is leaving with `muster unjoin --keep-objects`, so this work must orphan its objects;"
        f" if the cluster stays after all, remove the annotation {work.KEEP_OBJECTS}"
    )
    validations = [
        _invalid_unless("object.?spec.?deleteOption.?propagationPolicy.orValue('') == 'Orphan'", message)
    ]
    match_condition = (
        f"oldObject.metadata.?annotations[?'{work.KEEP_OBJECTS}'].hasValue()"
        " && object.metadata.generation != oldObject.metadata.generation"
    )
    return Policy(
        "muster-manifestworks-leaving", work.WORKS, {}, validations, {}, match_condition, ("UPDATE",)
    )


def _conversion_policy() -> Policy:
    """Denies v1beta1 objects that would lose a field. Until a hub first runs, they are not converted."""
    message = "v1beta1 needs the conversion webhook of a running `muster hub`; start that, or use v1alpha1"
    validations = [_invalid_unless("!has(dyn(object).spec.defaultConfigs)", message)]
    return Policy("muster-clustermanagementaddons", addon.MANAGEMENT_ADDONS, {}, validations, {})


def _deletion_policy(name: str, resource: Resource[Any], match_condition: str, message: str) -> Policy:
    """`message` is a CEL expression. The way to overrule the policy is added to it."""
    allowed = f"oldObject.metadata.?annotations[?'{cluster.ALLOW_DELETION}'].orValue('')"
    # One that is terminating already must be able to finish.
    expression = (
        f"{allowed} in ['true', '{cluster.CLUSTER_REMOVED}'] || has(oldObject.metadata.deletionTimestamp)"
    )
    message += f" + '. To delete it regardless, annotate it with {cluster.ALLOW_DELETION}=true'"
    return Policy(
        name, resource, {}, [_forbidden_unless(expression, message)], {}, match_condition, ("DELETE",)
    )


def _cluster_namespace_policy() -> Policy:
    return _deletion_policy(
        "muster-cluster-namespaces",
        NAMESPACES,
        f"oldObject.metadata.?labels[?'{cluster.CLUSTER_LABEL}'].orValue('') == oldObject.metadata.name",
        "'deleting this namespace would delete the workloads of its cluster; run `muster unjoin '"
        " + oldObject.metadata.name + '` first'",
    )


def _crd_policy() -> Policy:
    return _deletion_policy(
        "muster-customresourcedefinitions",
        CRDS,
        f"oldObject.metadata.name in {json.dumps([kind.full_name for kind in PROTECTED_KINDS])}",
        "'deleting this CRD could delete workloads on every cluster; remove the clusters with `muster unjoin`,"
        " and then the hub with `muster uninstall hub`'",
    )


def policies() -> list[Policy]:
    name, namespace = "admission.check", cluster.HUB_NAMESPACE
    replica_set = REPLICA_SETS.body(name, namespace, spec={"placementRefs": [{"name": name}]})
    return [
        _agent_policy(),
        _cluster_policy(),
        _binding_policy(),
        _cluster_namespace_policy(),
        _conversion_policy(),
        _crd_policy(),
        _join_request_policy(),
        _leaving_policy(),
        _release_policy(),
        _source_policy(),
        _team_policy(),
        _token_request_policy(),
        _token_status_policy(),
        _work_policy(work.WORKS, "?spec", "request.namespace", work.WORKS.body(name, namespace)),
        # A replica set can reach any cluster's namespace, so its author needs execute-as in all of them.
        _work_policy(REPLICA_SETS, "?spec.?manifestWorkTemplate", "''", replica_set),
    ]
