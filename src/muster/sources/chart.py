"""A chart as a flat set of files, with its subcharts unpacked. Equal charts are equal, however they were packed."""

import io
import json
import re
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from muster.errors import MusterError
from muster.formats import yaml
from muster.sources import tools, versions
from muster.sources.runner import run_renderer

ChartFiles = Mapping[str, bytes]  # By their paths below the chart's folder.

MAX_BYTES = 64 * 1024 * 1024
MAX_FILES, MAX_DEPTH = 20_000, 10
_CHART = r"(charts/[^/]+/)*"
_PACKED_SUBCHART = re.compile(rf"{_CHART}charts/[^/]+\.tgz")
_TEMPLATE, _CRD, VALUES_FILE = (
    re.compile(_CHART + rest) for rest in ("templates/.*", "crds/.*", r"values\.yaml")
)
_STANDARD_SCHEMA = re.compile(r"https?://json-schema\.org/(draft-0[467]/|draft/20(19-09|20-12)/)?schema#?")
_USES_API_VERSIONS = re.compile(rb"APIVersions|\.Capabilities\b(?!\.(KubeVersion|HelmVersion))")
_READ_BY_HELM = re.compile(
    _CHART + r"(templates/.*|crds/.*|Chart\.yaml|requirements\.yaml|values\.yaml|values\.schema\.json)"
)


class Dependency(NamedTuple):
    name: str
    version: str
    repository: str


def fetch_chart(chart: str, version: str | None) -> dict[str, bytes]:
    """Reads a folder or an archive, or pulls the chart with the user's own helm settings. It blocks."""
    if Path(chart).is_file():
        return read_archive(Path(chart).read_bytes(), chart)
    with TemporaryDirectory(prefix="muster-chart-") as folder:
        verb = (
            ["package"] if Path(chart).is_dir() else ["pull", *([f"--version={version}"] if version else [])]
        )
        if verb != ["package"] and chart.startswith((".", "/")):
            raise MusterError(f"there is no chart at {chart}")
        run_renderer("helm", [str(tools.installed("helm")), *verb, f"--destination={folder}", "--", chart])
        return read_archive(next(Path(folder).glob("*.tgz")).read_bytes(), chart)


def read_archive(data: bytes, source: str) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    size = count = 0

    def unpack(data: bytes, prefix: str, depth: int) -> None:
        nonlocal size, count
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:gz") as archive:
            for member in archive:
                size, count = size + member.size, count + 1
                if size > MAX_BYTES or count > MAX_FILES or depth > MAX_DEPTH:
                    raise MusterError(
                        f"{source} passes a limit: 64 MiB unpacked, {MAX_FILES:,} files,"
                        f" or {MAX_DEPTH} levels of subcharts"
                    )
                path = member.name.replace("\\", "/").partition("/")[2]
                if member.isfile() and (file := archive.extractfile(member)):
                    if _PACKED_SUBCHART.fullmatch(path):
                        unpack(file.read(), f"{prefix}{path.removesuffix('.tgz')}/", depth + 1)
                    else:
                        files[prefix + path] = file.read()

    try:
        unpack(data, "", 0)
    except (tarfile.TarError, zlib.error, EOFError, OSError) as error:
        raise MusterError(f"{source} is not a chart's archive: {error}") from None
    if "Chart.yaml" not in files:
        raise MusterError(f"{source} is not a chart: it has no Chart.yaml")
    return files


def write_archive(files: ChartFiles) -> bytes:
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz", compresslevel=1) as archive:
        for path, content in files.items():
            member = tarfile.TarInfo(f"chart/{path}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def describe(files: ChartFiles) -> str:
    metadata = yaml.load(files["Chart.yaml"], "Chart.yaml")
    if not isinstance(metadata, dict):
        raise MusterError("Chart.yaml must be a mapping")
    return f"{metadata.get('name')} {metadata.get('version')}"


def dependencies_of(files: ChartFiles) -> list[Dependency]:
    """Those that are not in its charts/, at the versions of Chart.lock where that has them."""

    def listed(name: str) -> list[Dependency]:
        try:
            entries = (yaml.load(files[name], name) or {}).get("dependencies") if name in files else None
            return [Dependency(*(str(x.get(key) or "") for key in Dependency._fields)) for x in entries or ()]
        except (AttributeError, TypeError):
            raise MusterError(f"{name} must be a mapping, with a list of dependencies") from None

    def is_there(name: str) -> bool:
        pattern = re.compile(rf"charts/{re.escape(name)}(-v?\d[^/]*)?(/Chart\.yaml|\.tgz)")
        return any(map(pattern.fullmatch, files))

    locked = listed("Chart.lock") or listed("requirements.lock")
    wanted = []
    for entry in listed("Chart.yaml") or listed("requirements.yaml"):
        if not re.fullmatch(r"\w[\w.-]*", entry.name):
            raise MusterError(f"Chart.yaml has a dependency with the invalid name {entry.name!r}")
        if not is_there(entry.name):
            same = [x.version for x in locked if (x.name, x.repository) == (entry.name, entry.repository)]
            pinned = None if entry.repository.startswith("file://") else versions.highest(same, entry.version)
            wanted.append(entry._replace(version=pinned or entry.version))
    return list(dict.fromkeys(wanted))


def helm_reads(path: str) -> bool:
    """Any other file of a chart counts only if a template asks for it."""
    return bool(_READ_BY_HELM.fullmatch(path))


def used_files(files: ChartFiles, values: Iterable[bytes]) -> ChartFiles:
    """Without those that cannot change a render, such as a README or another environment's values."""
    read = {path: data for path, data in files.items() if helm_reads(path)}
    return files if any(b"Files" in data for data in (*read.values(), *values)) else read


def crd_paths(files: ChartFiles) -> list[str]:
    return list(filter(_CRD.fullmatch, files))


def without_templates(files: ChartFiles) -> dict[str, bytes]:
    return {path: content for path, content in files.items() if not _TEMPLATE.fullmatch(path)}


def uses_api_versions(text: bytes) -> bool:
    """Whether a template, or values that go through `tpl`, may ask which kinds the cluster serves."""
    return bool(_USES_API_VERSIONS.search(text))


def check_self_contained(files: ChartFiles) -> None:
    """Raises for the one thing by which a chart can make helm read a file or an address: a schema's reference."""
    for path, content in files.items():
        # helm cleans a path, so one that it would change could hide a schema or an archive from this check.
        if "\\" in path or {"", ".", ".."} & set(path.split("/")) or _PACKED_SUBCHART.fullmatch(path):
            raise MusterError(f"the chart has a file with the invalid path {path!r}")
        if path.rpartition("/")[2] == "values.schema.json" and content.strip():
            try:
                reference = next(_outside_references([json.loads(content)]), None)
            except (ValueError, RecursionError) as error:
                raise MusterError(f"the chart's {path} is not valid JSON: {error}") from None
            if reference is not None:
                raise MusterError(
                    f"the chart's {path} refers to {reference[:100]!r}, and a render reads nothing outside its chart;"
                    " pass --skip-schema-validation"
                )


def _outside_references(schema: Any) -> Iterator[str]:
    for key, value in schema.items() if isinstance(schema, dict) else enumerate(schema):
        if isinstance(value, dict | list):
            yield from _outside_references(value)
        elif isinstance(value, str) and (
            (key in ("$ref", "$dynamicRef", "$recursiveRef") and not value.startswith(("#", "urn:")))
            or (key == "$schema" and not _STANDARD_SCHEMA.fullmatch(value))
        ):
            yield value
