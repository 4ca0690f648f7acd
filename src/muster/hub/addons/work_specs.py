"""Pure: the specs of a template add-on's works."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from muster.addon_templates.rendering import WORKLOADS, RenderedAddOn, guessed_plural
from muster.api.meta import Json
from muster.api.work import DeleteOption
from muster.manifests.identity import identity
from muster.manifests.kinds import group_kind
from muster.works import orphaning
from muster.works.orphaning import Rule

_WELL_KNOWN = {"type": "WellKnownStatus"}
_JOB_FAILED = {
    "type": "JSONPaths",
    "jsonPaths": [{"name": "JobFailed", "path": '.status.conditions[?(@.type=="Failed")].status'}],
}

_Identifier = tuple[str, ...]  # The values of _IDENTIFIER_FIELDS.
_IDENTIFIER_FIELDS = "group", "resource", "namespace", "name"


def deploy_spec(rendered: RenderedAddOn, manifests: list[Json], live_option: DeleteOption | None) -> Json:
    """The spec of the work that holds these of the rendered manifests."""
    workloads = [manifest for manifest in manifests if group_kind(manifest) in WORKLOADS]
    feedback = {_identifier_of(workload): [_WELL_KNOWN] for workload in workloads}
    spec: Json = {
        "workload": {"manifests": manifests},
        "manifestConfigs": _with_feedback(rendered.manifest_configs, feedback),
    }
    if option := _delete_option(rendered.keep_requests, live_option):
        spec["deleteOption"] = option
    return spec


def hook_spec(hooks: Sequence[Json]) -> Json:
    rules: dict[str, list[Json]] = {"Job": [_WELL_KNOWN, _JOB_FAILED], "Pod": [_WELL_KNOWN]}
    feedback = {_identifier_of(hook): rules[hook["kind"]] for hook in hooks}
    return {"workload": {"manifests": hooks}, "manifestConfigs": _with_feedback([], feedback)}


def _delete_option(requests: Mapping[Rule, bool], live: DeleteOption | None) -> Json | None:
    """The policy Orphan is never undone: someone, such as `muster unjoin --keep-objects`, has asked for it."""
    present = orphaning.rules_in(live)
    # The old manifests are not cached, so each existing rule counts as one that its manifest had asked for.
    rules = sorted(orphaning.next_rules(present, dict.fromkeys(present, True), requests))
    option: Json | None = msgspec.to_builtins(
        orphaning.delete_option(rules, orphan_all=orphaning.orphans_all(live))
    )
    if option and rules:  # The stamp's hash covers the rules with their empty fields, which the model omits.
        option["selectivelyOrphans"] = {"orphaningRules": [rule._asdict() for rule in rules]}
    return option


def _with_feedback(configs: Sequence[Json], feedback: Mapping[_Identifier, list[Any]]) -> list[Json]:
    """Agents use the first entry that matches. So ours come first, each merged with the template's for its object."""
    by_target = {_target_of(config): config for config in reversed(configs)}
    merged = []
    for target, rules in feedback.items():
        entry = by_target.get(target) or {
            "resourceIdentifier": dict(zip(_IDENTIFIER_FIELDS, target, strict=True))
        }
        others = [rule for rule in entry.get("feedbackRules", []) if rule not in rules]
        merged.append(entry | {"feedbackRules": [*rules, *others]})
    return merged + [config for config in configs if _target_of(config) not in feedback]


def _identifier_of(manifest: Json) -> _Identifier:
    group, _, namespace, name = identity(manifest)
    return group, guessed_plural(manifest), namespace, name


def _target_of(config: Json) -> _Identifier:
    return tuple(config["resourceIdentifier"].get(field, "") for field in _IDENTIFIER_FIELDS)
