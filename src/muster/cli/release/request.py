"""Turns the options of apply and diff into a ReleaseRequest. Nothing is written."""

import re
from typing import Any, NamedTuple

from muster.admin.cluster_selection import select_clusters
from muster.admin.releases.patch_files import read_patches
from muster.admin.releases.record import ReleaseRequest
from muster.api.cluster import check_label_name
from muster.api.release import Patch, Stage, Targets
from muster.cli.output import note
from muster.cli.release import flags
from muster.cli.release.flags import RequestOptions, RolloutOptions
from muster.errors import MusterError, UsageError
from muster.kube.client import Client
from muster.kube.discovery import Discovery
from muster.kube.selectors import parse_selector
from muster.manifests.manifest import Manifest
from muster.releases import targets as release_targets
from muster.releases.content import PackedContent, make_content
from muster.releases.variants import Variants
from muster.sources.files import read_manifests
from muster.sources.helm import from_chart
from muster.sources.kustomize import from_kustomize


class LocalInputs(NamedTuple):
    targets: Targets
    manifests: list[Manifest]
    patches: list[Patch]


def read_inputs(options: RequestOptions) -> LocalInputs:
    """Reads all that needs no hub. Call it outside the event loop, because it may have to download helm."""
    return LocalInputs(_read_targets(options), _read_manifests(options), read_patches(options.patches))


async def build_request(
    hub: Client, options: RequestOptions, inputs: LocalInputs, **settings: Any
) -> ReleaseRequest:
    """Checks the inputs against the hub's kinds and clusters. `settings` are further fields of the request."""
    content = await make_content(
        inputs.manifests,
        Discovery(hub),
        options.namespace or "",
        create_namespace=options.create_namespace,
        patches=inputs.patches,
    )
    if patched_clusters := [name for patch in inputs.patches for name in patch.clusters]:
        await select_clusters(hub, patched_clusters)  # Raises for a mistyped name.
    return ReleaseRequest(
        options.name,
        options.release_namespace,
        Variants(PackedContent.of(content)),
        _describe_source(options),
        inputs.targets,
        prune=options.prune,
        **settings,
    )


def read_rollout(options: RolloutOptions) -> dict[str, Any]:
    """The fields of spec.rollout that the options set."""
    if options.no_stages and (options.canary or options.waves or options.approval):
        raise UsageError("--no-stages cannot go with --canary, --waves or --approval")
    if options.approval and not options.canary:
        raise UsageError("--approval comes after a canary; add --canary")
    stages = [_canary_stage(options.canary)] if options.canary else []
    if options.waves:
        stages.append(_wave_stage(options.waves, options.approval))
    elif options.approval:
        stages.append(Stage("rest", approval=True))
    settings = {
        "stages": stages if stages or options.no_stages else None,
        "soak": options.soak,
        "deadline": options.deadline,
        "max_failures": options.max_failures,
        "on_failure": options.on_failure and flags.FAILURE_ACTIONS[options.on_failure],
    }
    return {field: value for field, value in settings.items() if value is not None}


def _canary_stage(value: str) -> Stage:
    size = _stage_size(value, "--canary")
    return Stage("canary", None if size else parse_selector(value), size, max_failures=0)


def _wave_stage(value: str, approval: bool) -> Stage:
    if size := _stage_size(value, "--waves"):
        return Stage("wave", wave_size=size, approval=approval)
    if [(term.key, term.operator) for term in parse_selector(value).match_expressions] != [(value, "Exists")]:
        raise UsageError(f"--waves takes a count, a percentage or a label's name, not {value!r}")
    return Stage("wave", wave_label=value, approval=approval)


def _stage_size(value: str, flag: str) -> int | str | None:
    """None if the value is not meant as a number."""
    if not re.fullmatch(r"[-+.0-9]+%?", value):
        return None
    if not flags.COUNT_OR_PERCENT.fullmatch(value) or not int(value.rstrip("%")):
        raise UsageError(f"{flag} {value} is not a count of 1 or more, or a percentage from 1% to 100%")
    return flags.count_or_percent(value)


def _read_targets(options: RequestOptions) -> Targets:
    if options.count == 0:
        raise UsageError("--count must be at least 1")
    targets = Targets(
        clusters=sorted(set(options.clusters or ())),
        selector=parse_selector(options.selector) if options.selector else None,
        count=options.count,
        spread=options.spread or "",
        placement=options.placement or "",
        failover_after=options.failover,
    )
    try:
        release_targets.check(targets)
    except MusterError as error:
        raise UsageError(str(error)) from None
    if options.spread:
        parse_selector(options.spread)  # Raises for an invalid label name.
    return targets


def _read_manifests(options: RequestOptions) -> list[Manifest]:
    check_label_name(options.name, "application")
    if not (options.paths or options.kustomize or options.chart):
        raise UsageError("say what to deliver, with -f, -k or --chart")
    if (options.values or options.set_values or options.chart_version) and not options.chart:
        raise UsageError("--values, --set and --chart-version need --chart")
    manifests = read_manifests(options.paths) if options.paths else []
    for folder in options.kustomize:
        manifests += from_kustomize(folder)
    if options.chart:
        rendered, hook_notes = from_chart(
            options.name,
            options.chart,
            options.namespace or "default",
            values=options.values,
            settings=options.set_values,
            version=options.chart_version,
        )
        manifests += rendered
        for message in hook_notes:
            note(message)
    return manifests


def _describe_source(options: RequestOptions) -> str:
    """For the release's history."""
    sources = ["standard input" if path == "-" else path for path in options.paths] + options.kustomize
    if options.chart:
        sources.append(" ".join(filter(None, ("chart", options.chart, options.chart_version))))
    return ", ".join(sources)
