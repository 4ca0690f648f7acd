"""Pure: the specs of a template add-on's works."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from muster.addon_templates.rendering import WORKLOADS, RenderedAddOn, guessed_plural
from muster.api.kept import DELETE_DATA
from muster.api.meta import Json
from muster.api.work import WorkSummary
from muster.manifests.identity import identity
from muster.manifests.kinds import group_kind, guess_plurals
from muster.works import orphaning
from muster.works.layout import Plurals
from muster.works.orphaning import Rule

_WELL_KNOWN = {"type": "WellKnownStatus"}
_JOB_FAILED = {
    "type": "JSONPaths",
    "jsonPaths": [{"name": "JobFailed", "path": '.status.conditions[?(@.type=="Failed")].status'}],
}

_Identifier = tuple[str, ...]  # The values of _IDENTIFIER_FIELDS.
_IDENTIFIER_FIELDS = "group", "resource", "namespace", "name"


def deploy_spec(
    rendered: RenderedAddOn, manifests: list[Json], live: WorkSummary | None
) -> tuple[Json, dict[str, str | None]]:
    """The spec of the work that holds these of the rendered manifests, and the annotations that go with it."""
    workloads = [manifest for manifest in manifests if group_kind(manifest) in WORKLOADS]
    feedback = {_identifier_of(workload): [_WELL_KNOWN] for workload in workloads}
    spec: Json = {
        "workload": {"manifests": manifests},
        "manifestConfigs": _with_feedback(rendered.manifest_configs, feedback),
    }
    live_option = live.spec.delete_option if live else None
    live_fallbacks = orphaning.fallbacks_of(live) if live else set()
    present = [rule for rule in orphaning.rules_in(live_option) if rule not in live_fallbacks]
    # The old manifests are not cached, so each existing rule counts as one that its manifest had asked for.
    rules = orphaning.next_rules(present, dict.fromkeys(present, True), rendered.keep_requests)
    plurals = guess_plurals(rendered.manifests)
    needed = orphaning.fallback_rules(manifests, plurals, data=True, containers=False)
    # OCM's agent may not have seen the rule of a manifest that is dropped soon after, so that rule stays too.
    dropped = live_fallbacks - _rules_for(manifests, plurals)
    fallbacks = sorted({*needed, *dropped} - set(rules))
    if option := _delete_option([*rules, *fallbacks], orphan_all=orphaning.orphans_all(live_option)):
        spec["deleteOption"] = option
    return spec, orphaning.fallback_annotation(fallbacks) | {DELETE_DATA: None}


def hook_spec(hooks: Sequence[Json]) -> Json:
    rules: dict[str, list[Json]] = {"Job": [_WELL_KNOWN, _JOB_FAILED], "Pod": [_WELL_KNOWN]}
    feedback = {_identifier_of(hook): rules[hook["kind"]] for hook in hooks}
    return {"workload": {"manifests": hooks}, "manifestConfigs": _with_feedback([], feedback)}


def _rules_for(manifests: Sequence[Json], plurals: Plurals) -> set[Rule]:
    return {
        Rule(group, plurals[group, kind], scope, name)
        for group, kind, namespace, name in map(identity, manifests)
        for scope in (namespace, "")
    }


def _delete_option(unsorted: Sequence[Rule], *, orphan_all: bool) -> Json | None:
    """The policy Orphan is never undone: someone, such as `muster unjoin --keep-objects`, has asked for it."""
    rules = sorted(unsorted)
    option: Json | None = msgspec.to_builtins(orphaning.delete_option(rules, orphan_all=orphan_all))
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
