"""Turns the files of a path in a source into manifests or a chart, whole or not at all.

Muster fetches remote bases and chart dependencies itself. Kustomize and helm then run without the network.
"""

import asyncio
import posixpath
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from muster.errors import MusterError
from muster.formats import yaml
from muster.manifests.manifest import Manifest
from muster.sources import chart, http, tools
from muster.sources.access import Address
from muster.sources.chart_repository import ChartRepository
from muster.sources.files import parse_manifests
from muster.sources.gathering import Gathered, gather
from muster.sources.git import COMMIT, GitRepository
from muster.sources.kustomization import BASE_FIELDS, FILE_NAMES, RemoteBase, load_kustomization, remote_base
from muster.sources.repository import SourceKeys
from muster.sources.runner import failure_of
from muster.sources.sandbox import run_confined
from muster.sources.signatures import Unsigned
from muster.sources.sops import Decrypter
from muster.sources.tree import TreeReader, joined, write_files

MAX_REMOTES = 50
# For kernels without Landlock. Go sends every request but those to loopback through this proxy, which is none.
_OFFLINE = {
    "HOME": "missing",
    "HTTP_PROXY": "http://offline.invalid",
    "HTTPS_PROXY": "http://offline.invalid",
}


class Loaded(NamedTuple):
    manifests: list[Manifest]
    chart: dict[str, bytes] | None = None


class Loader:
    """For one build."""

    def __init__(self, keys: SourceKeys) -> None:
        self._keys, self.decrypter = keys, Decrypter(keys.age)
        self._remotes = self._remote_bytes = 0

    async def load(self, gathered: Gathered) -> Loaded:
        """The result may be empty."""
        if gathered.kind == "archive":
            return Loaded(
                [], await asyncio.to_thread(chart.read_archive, gathered.files[gathered.path], gathered.path)
            )
        if gathered.kind == "chart":
            return Loaded([], await self._package(gathered))
        files = await self.decrypter.decrypt_all(gathered.files)
        if gathered.kind == "kustomization":
            output = await _kustomize(await self._with_bases(files), gathered.path)
            files = {f"<kustomize {gathered.path or '.'}>": output}
        return Loaded(
            await asyncio.to_thread(lambda: [x for path in files for x in parse_manifests(files[path], path)])
        )

    async def _with_bases(self, files: Mapping[str, bytes]) -> dict[str, bytes]:
        """Puts each remote base below the Kustomization that names it."""
        result = dict(files)
        for path in [path for path in files if posixpath.basename(path) in FILE_NAMES]:
            document = load_kustomization(files[path], path)
            for entries in [
                document[field] for field in BASE_FIELDS if isinstance(document.get(field), list)
            ]:
                for index, entry in enumerate(entries):
                    if base := remote_base(entry):
                        fetched, inner = await self._fetch_base(base)
                        place = f".remote-{len(result)}"
                        result |= {joined(posixpath.dirname(path), place, x): fetched[x] for x in fetched}
                        entries[index] = joined(place, inner)
                        result[path] = yaml.dump(document).encode()
        return result

    async def _fetch_base(self, base: RemoteBase) -> tuple[dict[str, bytes], str]:
        access, host = self._keys.access, Address.of(base.url).host
        self._count_remote(f"a remote base on {host}", is_pinned=bool(COMMIT.fullmatch(base.ref)))
        if base.path is None:
            return self._counted({"base.yaml": await http.download(base.url, access)}), "base.yaml"
        repository = GitRepository(base.url)
        try:
            snapshot = await repository.fetch(*await repository.find(base.ref, access), access, ())
            gathered = await gather(TreeReader(snapshot.tree), base.path)
        except MusterError as error:
            raise MusterError(f"the remote base {base.url}: {error}", reason=error.reason) from None
        return await self._with_bases(self._counted(gathered.files)), gathered.path

    async def _package(self, gathered: Gathered) -> dict[str, bytes]:
        """helm packs it, so that .helmignore counts and the chart equals what `apply --chart` would store."""
        files = gathered.files | await self.decrypter.decrypt_all(
            {x: gathered.files[x] for x in filter(chart.helm_reads, gathered.files)}
        )
        for folder in [
            path.removesuffix("Chart.yaml")
            for path in files
            if path.endswith("Chart.yaml") and chart.helm_reads(path)
        ]:
            own = {path.removeprefix(folder): data for path, data in files.items() if path.startswith(folder)}
            for dependency in chart.dependencies_of(own):
                files |= await self._fetch_dependency(dependency, folder)
        program = await asyncio.to_thread(tools.pinned, "helm")
        with TemporaryDirectory(prefix="muster-chart-") as name:
            await asyncio.to_thread(write_files, files, Path(name, "chart"))
            done = await run_confined(
                [str(program), "package", "./chart"], Path(name), _OFFLINE, writable=True
            )
            if done.returncode:
                raise MusterError(f"helm failed: {failure_of(done)[:600]}")
            archive = next(Path(name).glob("*.tgz")).read_bytes()
        return await asyncio.to_thread(chart.read_archive, archive, gathered.path or ".")

    async def _fetch_dependency(self, dependency: chart.Dependency, folder: str) -> dict[str, bytes]:
        what, access = f"the dependency {dependency.name}", self._keys.access
        if not dependency.repository.startswith(("https://", "http://", "oci://")):
            raise MusterError(f"{what} is not in charts/, and its repository is not an address")
        self._count_remote(what, is_pinned=False)
        repository = ChartRepository(dependency.repository)
        try:
            await repository.refresh(access)
            snapshot = await repository.chart(dependency.name, dependency.version, access, ())
            (data,) = await snapshot.tree.read(list(snapshot.tree.entries.values()))
        except MusterError as error:
            raise MusterError(f"{what}: {error}", reason=error.reason) from None
        return self._counted({f"{folder}charts/{dependency.name}-{snapshot.origin.id}.tgz": data})

    def _count_remote(self, what: str, *, is_pinned: bool) -> None:
        if self._keys.trusted and not is_pinned:
            raise Unsigned(f"the source's signature does not cover {what}; put it in the source")
        self._remotes += 1
        if self._remotes > MAX_REMOTES:
            raise http.TooLarge(
                f"it has more than {MAX_REMOTES} remote bases or dependencies, which is the limit"
            )

    def _counted(self, files: dict[str, bytes]) -> dict[str, bytes]:
        self._remote_bytes += sum(map(len, files.values()))
        if self._remote_bytes > http.MAX_BYTES:
            raise http.TooLarge("its remote bases or dependencies are more than 64 MiB, which is the limit")
        return files


async def _kustomize(files: Mapping[str, bytes], path: str) -> bytes:
    program = await asyncio.to_thread(tools.pinned, "kustomize")
    with TemporaryDirectory(prefix="muster-kustomize-") as name:
        await asyncio.to_thread(write_files, files, Path(name, "source"))
        done = await run_confined([str(program), "build", joined("source", path)], Path(name), _OFFLINE)
    if done.returncode:
        raise MusterError(f"kustomize failed: {failure_of(done).replace(f'{name}/source/', '')[:600]}")
    return done.stdout
