"""Turns the options of apply and diff into a ReleaseRequest. Nothing is written."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from muster.admin.cluster_selection import select_clusters
from muster.admin.releases.carry_over import (
    TargetChanges,
    infer_namespace,
    merged_targets,
)
from muster.admin.releases.inputs import RevisionInputs
from muster.admin.releases.patch_files import read_patches
from muster.admin.releases.preview import preview_any
from muster.admin.releases.previous import PreviousApply, read_previous
from muster.admin.releases.record import ReleaseRequest, resolve_targets
from muster.admin.releases.values import read_values, with_helm_values
from muster.admin.teams.lookup import team_of_namespace
from muster.api.cluster import check_label_name
from muster.api.meta import Json
from muster.api.release import Patch, Targets
from muster.api.team import TEAMS
from muster.cli.output import note
from muster.cli.release.chart import given_values, read_chart
from muster.cli.release.flags import RequestOptions
from muster.cli.release.kept_settings import describe_kept_settings
from muster.errors import MusterError, UsageError
from muster.kube.client import Client
from muster.kube.discovery import Discovery
from muster.kube.selectors import parse_selector
from muster.manifests.hooks import is_hook
from muster.manifests.identity import Identity, identity
from muster.manifests.kinds import group_kind
from muster.manifests.manifest import Manifest
from muster.releases.chart_inputs import ChartInputs, ChartValues
from muster.releases.content import Content, PackedContent, make_content
from muster.releases.patches import check_patch
from muster.releases.variants import Variants
from muster.sources.chart import ChartFiles, describe
from muster.sources.files import read_manifests
from muster.sources.kustomize import from_kustomize
from muster.text import listed
from muster.works.layout import as_stored

_UNSET_NAMESPACE = "muster-unset-namespace"


class LocalInputs(NamedTuple):
    """Values and patches are None if the options leave them as they are."""

    targets: TargetChanges
    manifests: list[Manifest]
    chart: dict[str, bytes] | None
    values: ChartValues | None
    patches: list[Patch] | None


def read_inputs(options: RequestOptions) -> LocalInputs:
    """Reads all that needs no hub. Call it outside the event loop, because it may have to download a program."""
    if options.patches and options.no_patches:
        raise UsageError("--no-patches cannot go with --patch")
    targets, manifests = read_targets(options), _read_manifests(options)
    patches = read_patches(options.patches) if options.patches or options.no_patches else None
    return LocalInputs(
        targets,
        manifests,
        read_chart(options) if options.has_local_content else None,
        given_values(options),
        patches,
    )


async def build_request(
    hub: Client, options: RequestOptions, inputs: LocalInputs, **settings: Any
) -> ReleaseRequest:
    """Completes the inputs from what the release has, and checks them against the hub's kinds and clusters.

    `settings` are further fields of the request.
    """
    previous, kinds = await read_previous(hub, options.name, options.release_namespace), Discovery(hub)
    targets = merged_targets(previous.targets, inputs.targets)
    team = await team_of_namespace(hub, options.release_namespace)
    namespace = await given_namespace(hub, options, team, previous) or await _kept_namespace(
        options, inputs.manifests, previous, kinds
    )
    create_namespace = options.create_namespace
    if create_namespace is None:  # A mistyped -n must not create a namespace.
        create_namespace = previous.inputs.create_namespace and namespace == previous.inputs.namespace
    if create_namespace:
        namespace = namespace or "default"
    values = previous.inputs.values if inputs.values is None else inputs.values
    patches = previous.patches if inputs.patches is None else inputs.patches

    async def request_with(values: ChartValues | None) -> ReleaseRequest:
        chart = None
        if inputs.chart:
            read = await read_values(hub, options.release_namespace, values or ChartValues())
            chart = ChartInputs(
                inputs.chart, read, options.skip_schema_validation, previous.serial + options.rerender
            )
        content = await make_content(
            inputs.manifests,
            kinds,
            namespace,
            create_namespace=create_namespace,
            patches=patches or (),
            chart=chart,
        )
        if inputs.patches is None:
            _check_kept_patches(content)
        return ReleaseRequest(
            name=options.name,
            namespace=options.release_namespace,
            content=Variants(PackedContent.of(content)),
            source=_describe_source(options, inputs.chart),
            targets=targets,
            inputs=RevisionInputs(2 if values else 1, namespace, create_namespace, values),
            based_on=previous.release,
            prune=options.prune,
            **settings,
        )

    request = await request_with(values or ChartValues() if inputs.chart else values)
    if inputs.chart and request.take_over and inputs.values is None and (not values or values.from_helm):
        clusters = (await resolve_targets(hub, request)).eligible
        request = await request_with(
            await with_helm_values(
                hub, team, options.name, namespace or "default", clusters, values or ChartValues()
            )
        )
    elif inputs.chart and values is None:
        await _require_same_manifests(hub, request, previous)
    if inputs.chart and request.health_rules:
        resolved = await resolve_targets(hub, request)
        sample = await preview_any(hub, request.name, request.namespace, request.content, resolved.eligible)
        request = replace(request, chart_kinds=set(map(group_kind, sample.objects)))
    if patches is None and request.content.packed.digest != previous.digest:
        raise MusterError(
            f"the stored content of {options.name} is lost, so its patches cannot be kept;"
            " give them with --patch, or pass --no-patches"
        )
    if patched_clusters := [name for patch in inputs.patches or () for name in patch.clusters]:
        await select_clusters(hub, patched_clusters)  # Raises for a mistyped name.
    if kept := describe_kept_settings(options, request):
        note(f"Keeping {kept}.")
    return request


async def given_namespace(hub: Client, options: RequestOptions, team: str, previous: PreviousApply) -> str:
    """A team's new release gets the team's first namespace."""
    if team and not options.namespace and previous.release is None and (found := await hub.find(TEAMS, team)):
        return next(iter(found.spec.namespaces), "")
    return options.namespace or ""


async def _kept_namespace(
    options: RequestOptions, manifests: Sequence[Manifest], previous: PreviousApply, kinds: Discovery
) -> str:
    """Empty if it is neither known nor needed."""
    if previous.inputs.namespace:
        return previous.inputs.namespace
    before = list(map(identity, previous.manifests))
    used = sorted({namespace for _, _, namespace, _ in before if namespace})
    if options.chart:  # A template can put the namespace anywhere, so the objects' names prove nothing.
        found = used[0] if len(used) == 1 else None
    else:
        after = (await make_content(manifests, kinds, _UNSET_NAMESPACE)).manifests
        found = infer_namespace(before, list(map(identity, after)), _UNSET_NAMESPACE)
    if found is None:
        among = f", and has objects in {listed(used)}" if used else ""
        raise MusterError(f"{options.name} has no record of its namespace{among}; name it once with -n")
    return found


async def _require_same_manifests(hub: Client, request: ReleaseRequest, previous: PreviousApply) -> None:
    """Only an equal result shows that a chart whose values are not on record had none."""

    def comparable(manifests: Sequence[Json]) -> dict[Identity, Json]:
        objects = (x for x in manifests if not is_hook(x) and x["kind"] != "CustomResourceDefinition")
        return {identity(manifest): as_stored(manifest) for manifest in objects}

    before, after, resolved = comparable(previous.manifests), {}, await resolve_targets(hub, request)
    if holders := [cluster for cluster in resolved.eligible if cluster.name in resolved.works]:
        after = comparable(
            (await preview_any(hub, request.name, request.namespace, request.content, holders)).objects
        )
    if not before or before != after:
        raise MusterError(
            f"{request.name} has no record of its chart values, so they cannot be kept;"
            " give them with --values or --set, or pass --reset-values"
        )


def _check_kept_patches(content: Content) -> None:
    try:
        for number, patch in enumerate(content.patches, 1):
            list(check_patch(patch, number, content.manifests, complete=not content.chart))
    except MusterError as error:
        raise MusterError(
            f"the kept {error}; replace the patches with --patch, or forget them with --no-patches"
        ) from None


def read_targets(options: RequestOptions) -> TargetChanges:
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
    if options.spread:
        parse_selector(options.spread)  # Raises for an invalid label name.
    return TargetChanges(
        targets, options.all_clusters, options.no_count, options.no_spread, options.no_failover
    )


def _read_manifests(options: RequestOptions) -> list[Manifest]:
    check_label_name(options.name, "application")
    if not options.has_local_content:
        return []
    if options.source or options.source_path or options.follows or options.source_values:
        raise UsageError(
            "-f, -k and a local --chart cannot go with --source, --path, --source-values or --follows"
        )
    manifests = read_manifests(options.paths) if options.paths else []
    for folder in options.kustomize:
        manifests += from_kustomize(folder)
    return manifests


def _describe_source(options: RequestOptions, chart: ChartFiles | None) -> str:
    """For the release's history."""
    sources = ["standard input" if path == "-" else path for path in options.paths] + options.kustomize
    if chart:
        sources.append(f"chart {describe(chart)}")
    return ", ".join(sources)
