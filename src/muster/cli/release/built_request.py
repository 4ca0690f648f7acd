"""Turns the options of apply and diff into the request for a release that the hub builds. Nothing is written."""

from typing import Any

from msgspec.structs import replace

from muster.admin.releases.carry_over import merged_targets
from muster.admin.releases.previous import PreviousApply, read_previous
from muster.admin.releases.record import resolve_targets
from muster.admin.releases.values import contents_of, with_helm_values
from muster.admin.sources.built_release import BuiltRequest
from muster.admin.teams.lookup import team_of_namespace
from muster.api.release import ReleaseSpec
from muster.api.release_source import Follows, SourceRef, ValuesSource
from muster.cli.release.flags import NO_CONTENT, RequestOptions
from muster.cli.release.request import LocalInputs, given_namespace
from muster.errors import MusterError, UsageError
from muster.kube.client import Client
from muster.manifests.kinds import group_kind
from muster.releases.chart_inputs import ChartValues
from muster.releases.settings import Settings, load_settings
from muster.releases.values import as_stored


async def build_built_request(
    hub: Client, options: RequestOptions, inputs: LocalInputs, approval: bool | None = None, **given: Any
) -> BuiltRequest:
    """`given` are further fields of the request."""
    previous = await read_previous(hub, options.name, options.release_namespace)
    before = previous.release.spec if previous.release else ReleaseSpec()
    source, follows = _source(options, before.source), _follows(options, before.follows, approval)
    if not (source or follows):
        raise UsageError(NO_CONTENT)
    team, kept = await team_of_namespace(hub, options.release_namespace), await _kept_settings(hub, previous)
    namespace = await given_namespace(hub, options, team, previous) or _kept_namespace(
        options, previous, source
    )
    create_namespace = options.create_namespace
    if create_namespace is None:  # A mistyped -n must not create a namespace.
        create_namespace = previous.inputs.create_namespace and namespace == previous.inputs.namespace
    if not before.is_built and (
        (previous.patches is None and inputs.patches is None)
        or (previous.inputs.values is None and inputs.values is None)
    ):
        raise MusterError(
            f"{options.name} has no record of its values or patches; give them, or pass --reset-values and --no-patches"
        )
    values = kept.values if inputs.values is None else await _with_contents(inputs.values)
    if before.settings_file and (inputs.values is not None or inputs.patches is not None):
        raise MusterError(
            f"{options.name} has values or patches in {before.settings_file}; change them there"
        )
    rules, kinds = given.get("health_rules"), set(map(group_kind, previous.manifests))
    if rules:  # What the hub will build is not known here, so a new kind needs its group.
        kinds |= {
            (group, kind) for text in rules.healthy for kind, dot, group in [text.partition(".")] if dot
        }
    request = BuiltRequest(
        name=options.name,
        namespace=options.release_namespace,
        targets=merged_targets(previous.targets, inputs.targets),
        based_on=previous.release,
        prune=options.prune,
        chart_kinds=kinds,
        source=source,
        follows=follows,
        default_namespace=namespace,
        create_namespace=create_namespace,
        values=before.values
        if inputs.values is None
        else [ValuesSource(path) for path in options.source_values],
        patches=before.patches if inputs.patches is None else [],
        settings_file=before.settings_file,
        settings=Settings(1, values, kept.patches if inputs.patches is None else inputs.patches),
        rerender=options.rerender,
        **given,
    )
    if (
        request.take_over
        and inputs.values is None
        and not request.values
        and (not values or values.from_helm)
    ):
        clusters = (await resolve_targets(hub, request)).eligible
        found = await with_helm_values(hub, team, options.name, namespace or "default", clusters, values)
        request.settings.values = found if found.files else values
    return request


def _source(options: RequestOptions, before: SourceRef | None) -> SourceRef | None:
    if options.chart and options.source_path:
        raise UsageError("--chart cannot go with --path")
    path = options.chart or options.source_path
    if not (name := options.source or (before and before.name)):
        if path or options.chart_version or options.source_values:
            raise UsageError("--path, --chart-version and --source-values need --source")
        return None
    kept = before if before and before.name == name else SourceRef(name)
    if path and path != kept.path:
        kept = SourceRef(name, path)
    return SourceRef(
        name,
        kept.path,
        options.chart_version or kept.version,
        options.skip_schema_validation or kept.skip_schema_validation,
    )


def _follows(options: RequestOptions, before: Follows | None, approval: bool | None) -> Follows | None:
    name = None if options.no_follows else options.follows or (before and before.release)
    return Follows(name, bool(before and before.approval) if approval is None else approval) if name else None


def _kept_namespace(options: RequestOptions, previous: PreviousApply, source: SourceRef | None) -> str:
    """Empty stands for the followed release's."""
    if previous.release and previous.release.spec.is_built:
        return previous.release.spec.default_namespace
    if previous.release is None and not previous.manifests and not source:
        return ""
    if not previous.inputs.namespace:
        raise MusterError(f"{options.name} has no record of its namespace; name it once with -n")
    return previous.inputs.namespace


async def _kept_settings(hub: Client, previous: PreviousApply) -> Settings:
    release = previous.release
    if release and (release.spec.is_built or release.spec.manifests):
        return await load_settings(hub, release)
    return Settings(
        1, await _with_contents(previous.inputs.values or ChartValues()), list(previous.patches or ())
    )


async def _with_contents(values: ChartValues) -> ChartValues:
    """The hub reads objects again and again, but an address is read once, here."""
    files = [file if file.origin else as_stored(file, await contents_of(file)) for file in values.files]
    return replace(values, files=files)
