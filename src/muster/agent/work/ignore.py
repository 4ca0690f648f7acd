"""Finds the fields that `ignoreFields` names, and gives them their live values before an apply.

Applying the live value, instead of leaving the field out, keeps a field that only the agent owns from
being removed, and lets every other field still be repaired.
"""

import asyncio
import contextlib
import copy
import hashlib
import importlib.util
import json
import math
import re
import signal
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from muster.api.work import IgnoreField
from muster.errors import MusterError
from muster.formats.jsonpath import JsonPathError, Location, compile_path

Json = dict[str, Any]

JQ_SECONDS = 1.0
# Only a backstop: the child times itself, so that a slow start on a busy machine is not held against jq.
_JQ_PROCESS_SECONDS = 20
_JQ_CACHE_SIZE = 256
_IDENTITY = {("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace")}
_ABSENT: Any = object()

# Prints a line of JSON for each expression: its paths, or its error. Once the limits are set, it can open
# no file, and the alarm ends it even inside jq's C code, and even if the agent has died.
_JQ_CHILD = """
import json, os, resource, signal, sys
folder, seconds, expressions, manifest = json.load(sys.stdin.buffer)
sys.path.append(folder)
import jq
os.environ.clear()
resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_DATA, (256 << 20, 256 << 20))
signal.signal(signal.SIGALRM, signal.SIG_DFL)
signal.setitimer(signal.ITIMER_REAL, seconds)
room = 1 << 20
for expression in expressions:
    try:
        line = json.dumps(jq.compile("path(" + expression + "\\n)").input_value(manifest).all())
    except ValueError as error:
        line = json.dumps(str(error)[:300])
    room -= len(line)
    print(line if room > 0 else '"it selects more than the limit of 1 MiB of paths"', flush=True)
"""
_jq_cache: dict[bytes, list[Location]] = {}


class IgnoreFieldError(MusterError):
    """A JSON pointer or jq expression that cannot be used."""


async def ignored_paths(manifest: Json, entry: IgnoreField) -> list[Location]:
    """The fields of the manifest that the entry names, each once. Naming an absent field is no error."""
    found: list[Location] = []
    for text in entry.json_paths:
        # OCM skips a JSONPath that fails, and works written for it may rely on that.
        with contextlib.suppress(JsonPathError):
            found += compile_path(text).locate(manifest)
    for pointer in entry.json_pointers:
        found += _follow_pointer(manifest, pointer)
    if entry.jq_path_expressions:
        found += await _follow_jq(manifest, entry.jq_path_expressions)
    return list(dict.fromkeys(found))


def keep_live(manifest: Json, live: Json, paths: Iterable[Location]) -> Json:
    """A copy of the manifest in which each path has its live value, or is gone if it has none.

    List items with a `name` are paired with live items by name, and others by position.
    """
    result = copy.deepcopy(manifest)
    _keep(result, live, list(_spare_identity(manifest, paths)))
    return result


def _spare_identity(manifest: Json, paths: Iterable[Location]) -> Iterator[Location]:
    for path in paths:
        if path in ((), ("metadata",)):
            # Taken field by field, which also keeps out what the server adds, such as managedFields.
            fields = manifest.get("metadata", {}) if path else manifest
            yield from _spare_identity(manifest, [(*path, key) for key in fields])
        elif path not in _IDENTITY:
            yield path


def _keep(target: Any, live: Any, paths: list[Location]) -> None:
    tails: dict[Any, list[Location]] = {}
    for path in paths:
        if _has(target, path[0]):
            tails.setdefault(path[0], []).append(path[1:])
    if not tails:
        return
    if isinstance(target, list):
        live = _pair_items(target, live if isinstance(live, list) else [])
    # Backwards, so that removing a list item does not move those still to come.
    for key in sorted(tails, reverse=True):
        value = live.get(key, _ABSENT) if isinstance(live, dict) else _ABSENT
        if () not in tails[key]:
            # A list item that is new, such as an added container, is made whole, as a new object is.
            if value is not _ABSENT or not isinstance(target, list):
                _keep(target[key], value, tails[key])
        elif value is _ABSENT:
            del target[key]
        else:
            target[key] = copy.deepcopy(value)


def _pair_items(wanted: list[Any], live: list[Any]) -> dict[int, Any]:
    """The live counterpart of each wanted item that has one, by the wanted item's index."""
    named = dict(zip(_names(live), live, strict=True))
    paired = {}
    for index, name in enumerate(_names(wanted)):
        if name is not None:
            paired[index] = named.get(name, _ABSENT)
        elif index < len(live):
            paired[index] = live[index]
    return paired


def _names(items: list[Any]) -> Iterator[tuple[str, int] | None]:
    """Each item's name, numbered because names can repeat, as those of volumeMounts do."""
    seen: Counter[str] = Counter()
    for item in items:
        if isinstance(item, dict) and isinstance(name := item.get("name"), str):
            seen[name] += 1
            yield name, seen[name]
        else:
            yield None


def _has(value: Any, key: Any) -> bool:
    if isinstance(value, list):
        return isinstance(key, int) and 0 <= key < len(value)
    return isinstance(value, dict) and isinstance(key, str) and key in value


def _follow_pointer(manifest: Json, pointer: str) -> list[Location]:
    if not pointer.startswith("/") or re.search("~(?![01])", pointer):
        raise IgnoreFieldError(
            f"JSON pointer {_shown(pointer)}: it must start with /, and spell / in a key as ~1 and ~ as ~0"
        )
    value: Any = manifest
    path: list[str | int] = []
    for token in pointer.split("/")[1:]:
        key: str | int = token.replace("~1", "/").replace("~0", "~")
        if isinstance(value, list):
            if not re.fullmatch("-|0|[1-9][0-9]{0,17}", token):
                raise IgnoreFieldError(f"JSON pointer {_shown(pointer)}: {_shown(token)} is not a list index")
            key = len(value) if token == "-" else int(token)
        if not _has(value, key):
            return []
        value = value[key]
        path.append(key)
    return [tuple(path)]


async def _follow_jq(manifest: Json, expressions: Sequence[str]) -> list[Location]:
    module = importlib.util.find_spec("jq")
    if module is None or module.origin is None:
        raise IgnoreFieldError("jq expressions need the Python package jq; install it beside the agent")
    request = json.dumps([str(Path(module.origin).parent), JQ_SECONDS, expressions, manifest]).encode()
    # Every repair of an object asks again, and need not wait for another process.
    key = hashlib.sha256(request).digest()
    paths = _jq_cache.pop(key, None)
    if paths is None:
        paths = list(_read_jq(manifest, expressions, *await _run_jq(request)))
    _jq_cache[key] = paths
    if len(_jq_cache) > _JQ_CACHE_SIZE:
        del _jq_cache[next(iter(_jq_cache))]
    return paths


async def _run_jq(request: bytes) -> tuple[bytes, int | None]:
    pipe = asyncio.subprocess.PIPE
    try:
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-S", "-c", _JQ_CHILD),
            stdin=pipe,
            stdout=pipe,
            stderr=asyncio.subprocess.DEVNULL,
            env={},
            cwd="/",
        )
    except OSError as error:
        raise IgnoreFieldError(f"cannot start a process for jq: {error}") from error
    try:
        async with asyncio.timeout(_JQ_PROCESS_SECONDS):
            output, _ = await child.communicate(request)
    except TimeoutError:
        raise IgnoreFieldError(f"the process for jq gave no answer in {_JQ_PROCESS_SECONDS} s") from None
    finally:
        if child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                child.kill()
            await child.wait()
    return output, child.returncode


def _read_jq(
    manifest: Json, expressions: Sequence[str], output: bytes, status: int | None
) -> Iterator[Location]:
    lines = iter(output.split(b"\n")[:-1])
    for expression in expressions:
        if line := next(lines, None):
            answer = _parse_jq_answer(line)
        elif status == -signal.SIGALRM:
            answer = f"it was stopped at the limit of {JQ_SECONDS:g} s"
        else:
            answer = f"jq ended with status {status}, perhaps at its memory limit of 256 MiB"
        if isinstance(answer, str):
            raise IgnoreFieldError(f"jq expression {_shown(expression)}: {answer}")
        for steps in answer:
            yield from _follow_jq_path(manifest, steps)


def _parse_jq_answer(line: bytes) -> list[list[Any]] | str:
    try:
        answer = json.loads(line)
    except (ValueError, RecursionError):
        answer = [None]
    if isinstance(answer, str):
        return answer.partition("\n")[0].removeprefix("jq: error: ").partition(" at <top-level>")[0]
    if not all(isinstance(steps, list) and steps for steps in answer):
        return "it must select fields within the object"
    return list(answer)


def _follow_jq_path(manifest: Json, steps: list[Any]) -> list[Location]:
    """jq's paths may name absent fields, count from the end of a list, or take slices of it."""
    value: Any = manifest
    path: Location = ()
    window: range | None = None
    for step in steps:
        if isinstance(value, list):
            window = range(len(value)) if window is None else window
            if isinstance(step, dict):
                window = window[_whole(step.get("start")) : _whole(step.get("end"))]
                continue
            index = _whole(step)
            step = window[index] if index is not None and -len(window) <= index < len(window) else None
        if not _has(value, step):
            return []
        value, path, window = value[step], (*path, step), None
    return [path] if window is None else [(*path, index) for index in window]


def _whole(number: Any) -> int | None:
    return int(number) if isinstance(number, int | float) and abs(number) < math.inf else None


def _shown(text: str) -> str:
    return json.dumps(text if len(text) <= 100 else text[:100] + "...")
