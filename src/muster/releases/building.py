"""Builds a release's content from a source, or from another release's revision. The hub and `diff` share this."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from muster.api.meta import Json
from muster.api.release import Patch, Release, ReleaseSpec
from muster.api.release_source import ValuesSource
from muster.errors import MusterError
from muster.formats import yaml
from muster.kube.client import Client
from muster.kube.discovery import Discovery
from muster.kube.errors import KubeError
from muster.manifests.compare import digest
from muster.manifests.manifest import Manifest
from muster.releases.build_request import is_built_as_asked, request_of
from muster.releases.chart_inputs import ChartInputs, ChartValues, ValuesFile
from muster.releases.content import Content, PackedContent, make_content
from muster.releases.settings import Settings, load_settings, parse_settings_file
from muster.releases.values import as_stored, read_object
from muster.releases.variants import Variants
from muster.releases.withheld import with_secrets
from muster.sources import chart as charts
from muster.sources.gathering import Gathered, gather
from muster.sources.loading import Loaded, Loader
from muster.sources.repository import SourceKeys
from muster.sources.tree import PathMissing, TreeReader, joined


@dataclass
class BuildInputs:
    """All that a build depends on, but remote bases and dependencies. Reading it runs no program."""

    release: Release
    settings: Settings
    base: Gathered | PackedContent  # The latter is the followed release's revision.
    files: dict[str, bytes] = field(default_factory=dict)  # Of values and settings, by path or by object.
    patches: Sequence[Patch] = ()  # The spec's, with what is withheld from it.

    @property
    def digest(self) -> str:
        return digest(request_of(self.release.spec), self.base.digest, self.files)

    @property
    def reads_objects(self) -> bool:
        """Whether it can change while the spec and the source do not."""
        return any(file.origin for file in _values_files(self.release.spec, self.settings))


async def read_inputs(
    hub: Client,
    release: Release,
    base: PackedContent | tuple[TreeReader, str],
    settings: Settings | None = None,
) -> BuildInputs:
    """`settings` are in place of the stored ones."""
    spec, settings, files = release.spec, settings or await load_settings(hub, release), dict[str, bytes]()
    found: Gathered | PackedContent
    if not isinstance(base, tuple):
        found = base
    elif _may_be_emptied(spec) and not (
        base[0].is_file(joined(base[1])) or base[0].is_folder(joined(base[1]))
    ):
        found = Gathered("manifests", base[1], {})
    else:
        reader, path = base
        paths = [*filter(None, [spec.settings_file, *(entry.file for entry in spec.values)])]
        # In a packed chart they are among its own files.
        found, files = (
            await gather(reader, path),
            await reader.read([] if reader.tree.default_path else paths),
        )
    for file in _values_files(spec, settings):
        if file.origin:
            files[file.name] = await read_object(hub, release.metadata.namespace, file)
    return BuildInputs(release, settings, found, files, (await with_secrets(hub, release)).patches)


def _may_be_emptied(spec: ReleaseSpec) -> bool:
    """A path that has given objects can lose them. One that has never had any is a mistake."""
    return is_built_as_asked(spec)


async def build(inputs: BuildInputs, keys: SourceKeys, kinds: Discovery, current: Content | None) -> Variants:
    """It gives `current` itself if that differs only in files of the chart that nothing reads."""
    loader = Loader(keys)
    try:
        content = await _content(inputs, loader, kinds, current)
        is_same = current is not None and await asyncio.to_thread(
            lambda: result_of(current) == result_of(content)
        )
        return await asyncio.to_thread(
            lambda: Variants(PackedContent.of(current if current and is_same else content))
        )
    except KubeError:
        raise
    except MusterError as error:
        raise MusterError(loader.decrypter.scrub(str(error)), reason=error.reason) from None


def result_of(content: Content) -> str:
    """Equal for contents that give every cluster the same."""
    if chart := content.chart:
        values = [msgspec.json.encode(chart.values.settings + chart.values.string_settings)]
        values += [file.data or b"" for file in (*chart.values.files, *chart.values.file_settings)]
        files = dict(charts.used_files(chart.files, values))
        content = replace(
            content, chart=replace(chart, files=files, values=replace(chart.values, from_helm=False))
        )
    return digest(content)


async def _content(inputs: BuildInputs, loader: Loader, kinds: Discovery, current: Content | None) -> Content:
    spec, base = inputs.release.spec, inputs.base
    namespace, create_namespace = spec.default_namespace, spec.create_namespace
    if isinstance(base, Gathered):
        loaded, skips_schema = (
            await loader.load(base),
            bool(spec.source and spec.source.skip_schema_validation),
        )
        if not (loaded.manifests or loaded.chart):
            if current and _may_be_emptied(spec):  # A work needs a manifest, and this one is never deleted.
                return await make_content([], kinds, current.main_namespace, create_namespace=True)
            raise MusterError(f"{base.path or 'the source'} gives no Kubernetes objects")
    else:
        followed = await asyncio.to_thread(base.open)
        loaded, namespace = _moved(followed, namespace)
        create_namespace |= bool(followed.made_namespace)
        skips_schema = bool(followed.chart and followed.chart.skip_schema_validation)

    async def read(path: str) -> bytes:
        if (data := inputs.files.get(path, (loaded.chart or {}).get(path))) is None:
            raise PathMissing(f"the chart has no file {path}")
        return await loader.decrypter.decrypt(path, data)

    written = (
        parse_settings_file(await read(spec.settings_file), spec.settings_file)
        if spec.settings_file
        else Settings(1)
    )
    given = written.values, inputs.settings.values
    values = ChartValues(
        [
            as_stored(file, await read(file.name) if file.data is None else file.data)
            for file in _values_files(spec, inputs.settings)
        ],
        [text for part in given for text in part.settings],
        [text for part in given for text in part.string_settings],
        [file for part in given for file in part.file_settings],
        inputs.settings.values.from_helm,
    )
    chart = None
    if loaded.chart:
        if not skips_schema:
            charts.check_self_contained(loaded.chart)
        built = spec.content.built if spec.content else None
        serial = current.chart.serial if current and current.chart else 0
        chart = ChartInputs(
            loaded.chart, values, skips_schema, serial + bool(built and built.rebuild != spec.rebuild)
        )
    elif values:
        raise MusterError("it has values, but what it delivers is no chart")
    patches = [*inputs.patches, *written.patches, *inputs.settings.patches]
    return await make_content(
        loaded.manifests, kinds, namespace, create_namespace=create_namespace, patches=patches, chart=chart
    )


def _values_files(spec: ReleaseSpec, settings: Settings) -> list[ValuesFile]:
    return [*map(_values_file, spec.values), *settings.values.files]


def _values_file(entry: ValuesSource) -> ValuesFile:
    file = ValuesFile(entry.file, None, entry.cluster_selector, entry.clusters)
    if entry.inline is not None:
        return replace(file, name="inline values", data=yaml.dump(entry.inline).encode())
    origin = "secret" if entry.secret else "configmap" if entry.config_map else ""
    return (
        replace(file, name=f"{origin}/{entry.secret or entry.config_map}", origin=origin) if origin else file
    )


def _moved(followed: Content, namespace: str) -> tuple[Loaded, str]:
    """The followed revision's objects and chart, for that namespace or else for their own."""

    def is_namespace(body: Json, name: str) -> bool:
        return (body["kind"], body["metadata"]["name"]) == ("Namespace", name)

    bodies = [body for body in followed.manifests if not is_namespace(body, followed.made_namespace)]
    used = {body["metadata"]["namespace"] for body in bodies if "namespace" in body["metadata"]}
    own = followed.namespace or followed.made_namespace or (min(used) if len(used) == 1 else "")
    if namespace and namespace != own and used:
        if used != {own} or any(is_namespace(body, own) for body in bodies):
            raise MusterError(
                f"the followed release names its own namespaces, so it cannot move to {namespace}"
            )
        bodies = [
            x | {"metadata": x["metadata"] | {"namespace": namespace}} if "namespace" in x["metadata"] else x
            for x in bodies
        ]
    manifests = [Manifest(body, "the followed release") for body in bodies]
    return Loaded(manifests, followed.chart.files if followed.chart else None), namespace or own
