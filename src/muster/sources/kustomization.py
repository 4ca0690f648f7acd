"""Finds the files that a Kustomization in a source uses, and what it takes from other servers."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import parse_qs

from muster.errors import MusterError
from muster.formats import yaml
from muster.sources.tree import TreeReader, joined

FILE_NAMES = "kustomization.yaml", "kustomization.yml", "Kustomization"
BASE_FIELDS = "resources", "bases", "components"
_PLUGIN_FIELDS = "generators", "transformers", "validators"
_FILE_FIELDS = (
    "crds configurations patches patchesStrategicMerge patchesJson6902 replacements configMapGenerator"
    " secretGenerator openapi"
)
_PATH_KEYS = "path", "paths", "env", "envs", "replacements"
_REMOTE = re.compile(r"(git::)?(\w+://|[\w.-]+@[\w.-]+:|github\.com[/:])")


class RemoteBase(NamedTuple):
    url: str
    ref: str = ""
    path: str | None = None  # None for a single file, which is not read with Git.


def kustomization_in(reader: TreeReader, folder: str) -> str | None:
    return next((path for name in FILE_NAMES if reader.is_file(path := posixpath.join(folder, name))), None)


async def gather_kustomization(reader: TreeReader, folder: str) -> dict[str, bytes]:
    """A file that it overlooks is missing when Kustomize runs, and fails the build."""
    files: dict[str, bytes] = {}
    pending, visited = [(folder, False)], set[tuple[str, bool]]()
    while pending:
        if (entry := pending.pop()) in visited:
            continue
        visited.add(entry)
        folder, holds_plugins = entry
        if (path := kustomization_in(reader, folder)) is None:
            raise MusterError(f"{folder or '.'} has no kustomization.yaml")
        files |= await reader.read([path])
        document = load_kustomization(files[path], path)
        wanted, plugins = list[str](), list[str]()
        for field in (*BASE_FIELDS, *_PLUGIN_FIELDS, *_FILE_FIELDS.split()):
            is_plugin = field in _PLUGIN_FIELDS or (holds_plugins and field in BASE_FIELDS)
            for target in _paths(document.get(field), folder, bases=field in BASE_FIELDS):
                if reader.is_folder(target) and field in (*BASE_FIELDS, *_PLUGIN_FIELDS):
                    pending.append((target, is_plugin))
                elif reader.is_file(target):
                    (plugins if is_plugin else wanted).append(target)
                elif field in BASE_FIELDS:
                    raise MusterError(f"{path} names {target}, which does not exist")
        for name, data in (await reader.read(plugins)).items():
            files[name] = data
            documents = [value for _, value in yaml.load_all(data, name)]
            wanted += filter(reader.is_file, _paths(documents, folder))
        files |= await reader.read([name for name in dict.fromkeys(wanted) if name not in files])
    return files


def load_kustomization(data: bytes, path: str) -> dict[str, Any]:
    if not isinstance(document := yaml.load(data, path), dict):
        raise MusterError(f"{path} is empty, or is not a mapping")
    return document


def remote_base(text: object) -> RemoteBase | None:
    """Reads Kustomize's notations, such as https://host/org/repo//path?ref=v1."""
    if not isinstance(text, str) or not _REMOTE.match(text):
        return None
    address, _, query = re.sub(
        r"^github\.com[/:]", "https://github.com/", text.removeprefix("git::")
    ).partition("?")
    options = parse_qs(query)
    ref = (options.get("ref") or options.get("version") or [""])[0]
    if not (parts := re.fullmatch(r"(\w+://[^/]+/|[^:/]+:)(.+)", address)):
        raise MusterError("a remote base has no valid address")
    server, rest = parts.groups()
    if found := re.fullmatch(r"(.+?)//(.*)|(.+?\.git)(?:/(.*))?", rest):
        return RemoteBase(server + (found[1] or found[3]), ref, found[2] or found[4] or "")
    if server.startswith("http") and not ref and rest.endswith((".yaml", ".yml", ".json")):
        return RemoteBase(text)
    segments = rest.split("/")
    return RemoteBase(server + "/".join(segments[:2]), ref, "/".join(segments[2:]))


def _paths(value: Any, folder: str, *, bases: bool = False) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _paths(item, folder, bases=bases)
    elif isinstance(value, dict):
        # A generator's file may be written as KEY=PATH.
        given = value["files"] if isinstance(value.get("files"), list) else []
        files = [text.partition("=")[2] or text for text in map(str, given)]
        yield from _paths([files, *map(value.get, _PATH_KEYS)], folder)
    elif isinstance(value, str) and value and "\n" not in value and not (bases and _REMOTE.match(value)):
        if value.startswith("/") or _REMOTE.match(value):
            raise MusterError(f"a Kustomization in {folder or '.'} names a file outside the source")
        yield joined(folder, value)
