"""Evaluates the jq expressions of `ignoreFields` in a child process with limits on time, memory and files."""

import asyncio
import contextlib
import hashlib
import importlib.util
import json
import math
import signal
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from muster.api.meta import Json
from muster.errors import MusterError
from muster.formats.jsonpath import Location

JQ_SECONDS = 1.0
# Only a backstop: the child times itself, so that a slow start on a busy machine does not count as jq's time.
_JQ_PROCESS_SECONDS = 20
_JQ_CACHE_SIZE = 256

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


async def jq_paths(manifest: Json, expressions: Sequence[str]) -> list[Location]:
    """The fields of the manifest that the expressions select."""
    module = importlib.util.find_spec("jq")
    if module is None or module.origin is None:
        raise IgnoreFieldError("jq expressions need the Python package jq; install it beside the agent")
    request = json.dumps([str(Path(module.origin).parent), JQ_SECONDS, expressions, manifest]).encode()
    # Cached, because every repair of an object evaluates the same expressions.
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
        raise IgnoreFieldError(f"the process for jq did not finish in {_JQ_PROCESS_SECONDS} s") from None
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
            selected = _parse_jq_output(line)
        elif status == -signal.SIGALRM:
            selected = f"it was stopped at the limit of {JQ_SECONDS:g} s"
        else:
            selected = f"jq ended with status {status}, perhaps at its memory limit of 256 MiB"
        if isinstance(selected, str):
            raise IgnoreFieldError(f"jq expression {quoted(expression)}: {selected}")
        for steps in selected:
            yield from _follow_jq_path(manifest, steps)


def _parse_jq_output(line: bytes) -> list[list[Any]] | str:
    try:
        selected = json.loads(line)
    except (ValueError, RecursionError):
        selected = [None]
    if isinstance(selected, str):
        return selected.partition("\n")[0].removeprefix("jq: error: ").partition(" at <top-level>")[0]
    if not all(isinstance(steps, list) and steps for steps in selected):
        return "it must select fields within the object"
    return list(selected)


def _follow_jq_path(manifest: Json, steps: list[Any]) -> list[Location]:
    """jq's paths may name absent fields, count from the end of a list, or take slices of it."""
    value: Any = manifest
    path: Location = ()
    window: range | None = None
    for step in steps:
        if isinstance(value, list):
            window = range(len(value)) if window is None else window
            if isinstance(step, dict):
                window = window[_as_index(step.get("start")) : _as_index(step.get("end"))]
                continue
            index = _as_index(step)
            step = window[index] if index is not None and -len(window) <= index < len(window) else None
        if not has_child(value, step):
            return []
        value, path, window = value[step], (*path, step), None
    return [path] if window is None else [(*path, index) for index in window]


def _as_index(number: Any) -> int | None:
    return int(number) if isinstance(number, int | float) and abs(number) < math.inf else None


def quoted(text: str) -> str:
    """A selector as error messages show it."""
    return json.dumps(text if len(text) <= 100 else text[:100] + "...")


def has_child(value: Any, key: Any) -> bool:
    if isinstance(value, list):
        return isinstance(key, int) and 0 <= key < len(value)
    return isinstance(value, dict) and isinstance(key, str) and key in value
