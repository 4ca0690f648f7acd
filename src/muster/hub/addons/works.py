"""An add-on's works: how the hub caches them, and, pure, what they should hold."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec

from muster.api.addon import ADDON_LABEL
from muster.api.meta import Json, Model, object_key
from muster.api.work import WORKS, ResourceStatus, SummarySpec, SummaryStatus, WorkSummary
from muster.hub.addons.configs import Revisions
from muster.hub.addons.render import WORKLOADS, Rendered, identifier
from muster.manifests.identity import Identity
from muster.manifests.kinds import group_kind
from muster.works.reports import true_conditions

CONFIG_HASHES = "open-cluster-management.io/config-spec-hash"
HOSTED_FOR = "open-cluster-management.io/addon-namespace"
_WELL_KNOWN = {"type": "WellKnownStatus"}
_JOB_FAILED = {
    "type": "JSONPaths",
    "jsonPaths": [{"name": "JobFailed", "path": '.status.conditions[?(@.type=="Failed")].status'}],
}


class _Names(Model):
    name: str = ""
    namespace: str = ""


class _Scale(Model):
    replicas: Any = None


class Head(Model):
    """As much of a manifest as the hub needs to remember."""

    api_version: str = ""
    kind: str = ""
    metadata: _Names = msgspec.field(default_factory=_Names)
    spec: _Scale | list[Any] | str | float | bool | None = None

    @property
    def identity(self) -> Identity:
        return self.api_version.rpartition("/")[0], self.kind, self.metadata.namespace, self.metadata.name

    @property
    def scaled_to_zero(self) -> bool:
        return isinstance(self.spec, _Scale) and self.spec.replicas == 0


class _Workload(Model):
    manifests: list[Head] = []


class _Spec(SummarySpec):
    workload: _Workload = msgspec.field(default_factory=_Workload)


class _Status(SummaryStatus):
    resource_status: ResourceStatus = msgspec.field(default_factory=ResourceStatus)


class AddOnWork(WorkSummary):
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def addon_key(self) -> str:
        labels = self.metadata.labels
        return object_key(labels[ADDON_LABEL], labels.get(HOSTED_FOR) or self.metadata.namespace)

    @property
    def is_hook(self) -> bool:
        return self.name.startswith(hook_name(self.metadata.labels[ADDON_LABEL]))

    @property
    def applied(self) -> bool:
        return not self.deleting and "Applied" in true_conditions(self)

    @property
    def keeps_objects(self) -> bool:
        """Someone, such as `muster unjoin --keep-objects`, has asked that nothing in it be deleted."""
        return self.spec.delete_option is not None and self.spec.delete_option.propagation_policy == "Orphan"

    def carries(self, configs: Revisions) -> bool:
        try:
            return bool(json.loads(self.metadata.annotations.get(CONFIG_HASHES) or "{}") == hash_map(configs))
        except ValueError:
            return False

    def feedback(self, head: Head) -> dict[str, int | str | None]:
        for each in self.status.resource_status.manifests:
            meta = each.resource_meta
            if (meta.group, meta.kind, meta.namespace, meta.name) == head.identity:
                values = each.status_feedback.values
                return {x.name: x.field_value.string or x.field_value.integer for x in values}
        return {}


ADDON_WORKS = WORKS.seen_as(AddOnWork)


def deploy_name(addon: str, index: int | str) -> str:
    return f"addon-{addon}-deploy-{index}"


def hook_name(addon: str) -> str:
    return f"addon-{addon}-pre-delete"


def hash_map(configs: Revisions) -> dict[str, str]:
    return {
        f"{ref.resource}{'.' + ref.group if ref.group else ''}/{ref.namespace}/{ref.name}": hash
        for ref, hash in configs.items()
    }


def deploy_spec(rendered: Rendered, manifests: list[Json], live: AddOnWork | None) -> Json:
    watched = {_key(identifier(x)): [_WELL_KNOWN] for x in manifests if group_kind(x) in WORKLOADS}
    spec: Json = {
        "workload": {"manifests": manifests},
        "manifestConfigs": _configs(rendered.configs, watched),
    }
    if live and live.keeps_objects:
        spec["deleteOption"] = {"propagationPolicy": "Orphan"}
    elif rules := _orphans(rendered, live):
        orphans = {"orphaningRules": rules}
        spec["deleteOption"] = {"propagationPolicy": "SelectivelyOrphan", "selectivelyOrphans": orphans}
    return spec


def hook_spec(hooks: Sequence[Json]) -> Json:
    rules: dict[str, list[Json]] = {"Job": [_WELL_KNOWN, _JOB_FAILED], "Pod": [_WELL_KNOWN]}
    watched = {_key(identifier(each)): rules[each["kind"]] for each in hooks}
    return {"workload": {"manifests": hooks}, "manifestConfigs": _configs([], watched)}


_Key = tuple[str, str, str, str]
_KEY_FIELDS = "group", "resource", "namespace", "name"


def _key(identifier: Json) -> _Key:
    return (
        identifier.get("group", ""),
        identifier["resource"],
        identifier.get("namespace", ""),
        identifier["name"],
    )


def _configs(given: Sequence[Json], watched: dict[_Key, list[Any]]) -> list[Json]:
    """Ours come first, because the first entry that matches counts. Each takes in the template's for its object."""
    named = {_key(each["resourceIdentifier"]): each for each in reversed(given)}
    configs = []
    for key, rules in watched.items():
        entry = named.get(key) or {"resourceIdentifier": dict(zip(_KEY_FIELDS, key, strict=True))}
        others = [rule for rule in entry.get("feedbackRules", []) if rule not in rules]
        configs.append(entry | {"feedbackRules": [*rules, *others]})
    return configs + [each for each in given if _key(each["resourceIdentifier"]) not in watched]


def _orphans(rendered: Rendered, live: AddOnWork | None) -> list[Json]:
    """An object that leaves the template keeps its rule, or leaving would delete what was marked to stay."""
    option = live.spec.delete_option if live else None
    earlier = option.selectively_orphans.orphaning_rules if option and option.selectively_orphans else []
    present = {_key(identifier(each)) for each in rendered.manifests} if earlier else set()
    kept = {(x.group, x.resource, x.namespace, x.name) for x in earlier} - present
    keys = sorted(kept | set(map(_key, rendered.orphans)))
    return [dict(zip(_KEY_FIELDS, key, strict=True)) for key in keys]
