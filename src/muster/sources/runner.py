"""Runs a program that renders manifests, such as helm or Kustomize, and parses what it prints."""

import re
import subprocess
from collections.abc import Sequence

from muster.errors import MusterError
from muster.manifests.manifest import Manifest
from muster.sources.files import parse_manifests


def run_renderer(name: str, command: Sequence[str]) -> bytes:
    """The program's standard output. It blocks, and raises MusterError with the program's own error message."""
    process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if process.returncode:
        raise MusterError(f"{name} failed: {failure_of(process)[:600]}")
    return process.stdout


def failure_of(process: subprocess.CompletedProcess[bytes]) -> str:
    """The program's error message in one line, without what it has logged before."""
    stderr = process.stderr[-100_000:].decode(errors="replace").partition("Use --debug flag")[0]
    cause = " ".join(re.sub(r"(?is)\A.*?^error: ", "", stderr, count=1, flags=re.M).split())
    return cause or f"exit status {process.returncode}"


def parse_rendered(output: bytes, source: str) -> list[Manifest]:
    """The objects in a renderer's output. An empty render is an error."""
    if not (manifests := parse_manifests(output, f"<{source}>")):
        raise MusterError(f"{source} gives no Kubernetes objects")
    return manifests
