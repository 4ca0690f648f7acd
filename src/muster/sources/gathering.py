"""Finds out what a path in a source is, and reads the files that it needs. No program runs, so this is quick."""

import hashlib
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from muster.errors import MusterError
from muster.manifests.compare import digest
from muster.sources.chart import MAX_DEPTH, dependencies_of
from muster.sources.files import SUFFIXES
from muster.sources.kustomization import FILE_NAMES, gather_kustomization, kustomization_in
from muster.sources.tree import PathMissing, TreeReader, joined


@dataclass(frozen=True)
class Gathered:
    kind: Literal["manifests", "kustomization", "chart", "archive"]
    path: str
    files: dict[str, bytes]  # By their paths in the source, or for a chart by those in its folder.

    @property
    def digest(self) -> str:
        return digest(
            self.kind, self.path, [(path, hashlib.sha256(x).digest()) for path, x in self.files.items()]
        )


async def gather(reader: TreeReader, path: str) -> Gathered:
    if reader.is_file(path := joined(path)):
        folder, name = posixpath.split(path)
        if name not in (*FILE_NAMES, "Chart.yaml"):
            return Gathered(
                "archive" if path.endswith(".tgz") else "manifests", path, await reader.read([path])
            )
        path = folder
    if not reader.is_folder(path):
        raise PathMissing(f"there is no {path}")
    if kustomization_in(reader, path):
        return Gathered("kustomization", path, await gather_kustomization(reader, path))
    if reader.is_file(joined(path, "Chart.yaml")):
        return Gathered("chart", path, await _gather_chart(reader, path))
    found = await reader.files_in(path, lambda name: not name.startswith("."))
    if nested := next((x for x in found if posixpath.basename(x) in (*FILE_NAMES, "Chart.yaml")), None):
        raise MusterError(
            f"{path or '.'} is read as plain manifests, but has {nested}; name that file's folder"
        )
    return Gathered("manifests", path, await reader.read([x for x in found if x.lower().endswith(SUFFIXES)]))


async def _gather_chart(reader: TreeReader, folder: str, above: Sequence[str] = ()) -> dict[str, bytes]:
    """With the dependencies that are elsewhere in the source."""
    if len(above) > MAX_DEPTH:
        raise MusterError(f"{above[0] or '.'} has more than {MAX_DEPTH} levels of subcharts")
    if not reader.is_file(joined(folder, "Chart.yaml")):
        raise MusterError(f"{above[-1] or '.'} depends on {folder}, where there is no chart")
    found = await reader.read(await reader.files_in(folder, lambda name: not name.startswith(".git")))
    files = {path.removeprefix(folder).lstrip("/"): data for path, data in found.items()}
    for dependency in dependencies_of(files):
        if dependency.repository.startswith("file://"):
            place = joined(folder, dependency.repository.removeprefix("file://"))
            subchart = await _gather_chart(reader, place, (*above, folder))
            files |= {f"charts/{dependency.name}/{path}": data for path, data in subchart.items()}
    return files
