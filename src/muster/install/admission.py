"""The hub's admission rules, as ValidatingAdmissionPolicies. They hold even while the hub process is down."""

import json
from dataclasses import dataclass
from typing import Any

from muster.api import addon, cluster, work
from muster.api.builtin import POLICIES, POLICY_BINDINGS
from muster.api.meta import DNS_LABEL, Json, Resource
from muster.api.replicaset import REPLICA_SETS

# CEL's budget ends a pairwise comparison not far beyond these. The agent reports duplicates in larger works.
MAX_COMPARED_MANIFESTS = 200
MAX_COMPARED_CHARACTERS = 20_000


@dataclass(frozen=True)
class Policy:
    name: str
    resource: Resource[Any]
    variables: dict[str, str]
    validations: list[Json]
    refused: Json  # An object that it must refuse, which shows when the policy is in force.
    only_if: str = "true"
    operations: tuple[str, ...] = "CREATE", "UPDATE"

    def manifests(self) -> tuple[Json, Json]:
        rule = {
            "apiGroups": [self.resource.group],
            "apiVersions": [self.resource.version],
            "resources": [self.resource.plural],
            "operations": list(self.operations),
        }
        spec = {
            "failurePolicy": "Fail",
            "matchConstraints": {"resourceRules": [rule]},
            "matchConditions": [{"name": "applies", "expression": self.only_if}],
            "variables": [{"name": name, "expression": text} for name, text in self.variables.items()],
            "validations": self.validations,
        }
        binding = {"policyName": self.name, "validationActions": ["Deny"]}
        return POLICIES.body(self.name, spec=spec), POLICY_BINDINGS.body(self.name, spec=binding)


def _valid(expression: str, message: str, reason: str = "Invalid") -> Json:
    """A message that starts with a quote is CEL."""
    key = "messageExpression" if message.startswith("'") else "message"
    return {"expression": expression, key: message, "reason": reason}


def _allowed(expression: str, message: str) -> Json:
    return _valid(expression, message, "Forbidden")


def _may(group: str, resource: str, name: str, verb: str, namespace: str = "''") -> str:
    resource, _, subresource = resource.partition("/")
    return (
        f"authorizer.group('{group}').resource('{resource}').subresource('{subresource}')"
        f".namespace({namespace}).name({name}).check('{verb}').allowed()"
    )


def _before_and_after(name: str, path: str, empty: str) -> dict[str, str]:
    return {
        name: f"object.{path}.orValue({empty})",
        f"old_{name}": f"oldObject == null ? {empty} : oldObject.{path}.orValue({empty})",
    }


def _is_agent_of(name: str) -> str:
    groups = f"['{cluster.IDENTITY_PREFIX}' + {name}, 'open-cluster-management:' + {name}]"
    return f"request.userInfo.groups.exists(g, g in {groups})"


def _unchanged(*paths: str) -> str:
    return " && ".join(f"object.{path} == oldObject.{path}" for path in paths)


def _cluster_policy() -> Policy:
    same_taint = "o.key == t.key && o.effect == t.effect && o.?value.orValue('') == t.?value.orValue('')"
    stamp = "{0}.?timeAdded.orValue(null)"
    builtin_taints = json.dumps([cluster.UNREACHABLE_TAINT, cluster.UNAVAILABLE_TAINT])
    same_annotations = (
        f"variables.{{0}}.all(k, k.startsWith('{cluster.AGENT_ANNOTATION_PREFIX}')"
        " || variables.{1}[?k] == variables.{0}[?k])"
    )
    variables = {
        "name": "object.metadata.name",
        **_before_and_after("accepted", "?spec.?hubAcceptsClient", "false"),
        **_before_and_after("label", f"metadata.?labels[?'{cluster.SET_LABEL}']", "''"),
        **_before_and_after("taints", "?spec.?taints", "[]"),
        **_before_and_after("annotations", "metadata.?annotations", "{}"),
        "set": "variables.label == '' ? 'default' : variables.label",
        "old_set": "variables.old_label == '' ? 'default' : variables.old_label",
    }
    may_join = _may(cluster.GROUP, "managedclustersets/join", "variables.{0}", "create")
    validations = [
        _valid(
            f"oldObject != null || (size(variables.name) <= 63 && variables.name.matches('{DNS_LABEL}'))",
            "a cluster's name must be a namespace name: up to 63 lower-case letters, digits and inner hyphens",
        ),
        _valid(
            f"oldObject != null || !(variables.name in {json.dumps(cluster.RESERVED_NAMES)})",
            "this cluster name is reserved on the hub",
        ),
        _valid(
            "object.?spec.?managedClusterClientConfigs.orValue([]).all(c, c.url.matches('^https://[^/]'))",
            "every url in managedClusterClientConfigs must be https",
        ),
        _allowed(
            "variables.accepted == variables.old_accepted || "
            + _may(cluster.REGISTER_GROUP, "managedclusters/accept", "variables.name", "update"),
            "changing hubAcceptsClient needs the permission to update managedclusters/accept",
        ),
        _allowed(
            f"(oldObject != null && variables.set == variables.old_set) || {may_join.format('set')}",
            "'joining the set ' + variables.set + ' needs the permission to create managedclustersets/join'",
        ),
        _allowed(
            f"oldObject == null || variables.set == variables.old_set || {may_join.format('old_set')}",
            "'leaving the set ' + variables.old_set + ' needs the permission to create managedclustersets/join'",
        ),
        _allowed(
            f"oldObject == null || !{_is_agent_of('variables.name')} || ("
            + _unchanged("metadata.?labels", "metadata.?finalizers", "metadata.?ownerReferences")
            + f" && {_unchanged('?spec.?taints', '?spec.?leaseDurationSeconds')}"
            + f" && {same_annotations.format('annotations', 'old_annotations')}"
            + f" && {same_annotations.format('old_annotations', 'annotations')})",
            "an agent may change only its client configs and agent annotations",
        ),
        _valid(
            f"variables.taints.all(t, variables.old_taints.all(o, !({same_taint})"
            f" || {stamp.format('o')} == null || {stamp.format('o')} == {stamp.format('t')}))",
            "a taint that stays must keep its timeAdded",
        ),
        _valid(  # The hub adds its own two taints with their time, to save a write.
            f"oldObject == null || variables.taints.all(t, {stamp.format('t')} == null"
            f" || t.key in {builtin_taints} || variables.old_taints.exists(o, {same_taint}))",
            "a new or changed taint must leave out timeAdded; the hub fills it in",
        ),
    ]
    refused = cluster.CLUSTERS.body("admission.check")
    return Policy("muster-managedclusters", cluster.CLUSTERS, variables, validations, refused)


def _binding_policy() -> Policy:
    validations = [
        _valid(
            "object.?spec.?clusterSet.orValue('') == object.metadata.name",
            "a binding must have the name of its spec.clusterSet",
        ),
        _allowed(
            "oldObject != null || "
            + _may(cluster.GROUP, "managedclustersets/bind", "object.metadata.name", "create"),
            "binding a set needs the permission to create managedclustersets/bind",
        ),
    ]
    refused = cluster.SET_BINDINGS.body("admission.check", cluster.HUB_NAMESPACE)
    return Policy("muster-managedclustersetbindings", cluster.SET_BINDINGS, {}, validations, refused)


def _work_policy(resource: Resource[Any], spec: str, executor_namespace: str, refused: Json) -> Policy:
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
        _valid("size(variables.manifests) > 0", "a work needs at least one manifest"),
        _valid(
            f"size('%s'.format([variables.manifests])) <= {work.MAX_WORK_BYTES}",
            f"the manifests exceed the limit of {work.MAX_WORK_BYTES} bytes (500 KiB) for one work",
        ),
        _valid(
            "variables.manifests.all(m, m.?metadata.?name.orValue('') != '' && !has(m.metadata.generateName))",
            "every manifest needs a name, and no generateName",
        ),
        _valid(
            f"size(variables.keys) > {MAX_COMPARED_MANIFESTS}"
            f" || size(variables.keys.join()) > {MAX_COMPARED_CHARACTERS} || variables.keys.all(k, {unique})",
            f"'duplicate manifest: ' + variables.keys.filter(k, !{unique})[0]",
        ),
        _valid(
            f"!{subject}.hasValue() || {account}.hasValue()",
            "an executor of type ServiceAccount needs serviceAccount",
        ),
        _allowed(
            "variables.executor == '' || "
            + _may(work.GROUP, "manifestworks", "variables.executor", "execute-as", executor_namespace),
            "'using ' + variables.executor + ' as executor needs the permission execute-as on manifestworks'",
        ),
    ]
    changed = "oldObject == null || object.metadata.generation != oldObject.metadata.generation"
    return Policy(f"muster-{resource.plural}", resource, variables, validations, refused, changed)


def _agent_policy() -> Policy:
    """Agents need `update` on works for their finalizer. The hub trusts everything else that a work says."""
    untouched = _unchanged(
        "metadata.generation", "metadata.?labels", "metadata.?annotations", "metadata.?ownerReferences"
    )
    validations = [_allowed(untouched, "an agent may change only the finalizers and status of its works")]
    only_if = _is_agent_of("request.namespace")
    return Policy("muster-manifestworks-agents", work.WORKS, {}, validations, {}, only_if, ("UPDATE",))


def _leaving_policy() -> Policy:
    """A controller that undid the change to Orphan would have the objects deleted after all."""
    message = (
        "its cluster is leaving with `muster unjoin --keep-objects`, so this work must orphan its objects;"
        f" if the cluster stays after all, remove the annotation {work.KEEP_OBJECTS}"
    )
    validations = [_valid("object.?spec.?deleteOption.?propagationPolicy.orValue('') == 'Orphan'", message)]
    only_if = (
        f"oldObject.metadata.?annotations[?'{work.KEEP_OBJECTS}'].hasValue()"
        " && object.metadata.generation != oldObject.metadata.generation"
    )
    return Policy("muster-manifestworks-leaving", work.WORKS, {}, validations, {}, only_if, ("UPDATE",))


def _conversion_policy() -> Policy:
    """Until a hub first runs, v1beta1 is served unconverted. Its field shows here only then, and would be lost."""
    message = "v1beta1 needs the conversion webhook of a running `muster hub`; start that, or use v1alpha1"
    validations = [_valid("!has(dyn(object).spec.defaultConfigs)", message)]
    return Policy("muster-clustermanagementaddons", addon.MANAGEMENT_ADDONS, {}, validations, {})


def policies() -> list[Policy]:
    name, namespace = "admission.check", cluster.HUB_NAMESPACE
    replica_set = REPLICA_SETS.body(name, namespace, spec={"placementRefs": [{"name": name}]})
    return [
        _agent_policy(),
        _cluster_policy(),
        _binding_policy(),
        _conversion_policy(),
        _leaving_policy(),
        _work_policy(work.WORKS, "?spec", "request.namespace", work.WORKS.body(name, namespace)),
        # A replica set can reach any cluster's namespace, so its author needs execute-as in all of them.
        _work_policy(REPLICA_SETS, "?spec.?manifestWorkTemplate", "''", replica_set),
    ]
