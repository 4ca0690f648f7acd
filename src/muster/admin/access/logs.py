"""Reads the logs of a release's containers on all its clusters."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import NamedTuple

from muster import clock
from muster.admin.access.gateway import ClusterAccess
from muster.admin.access.release_pods import PODS, Delivered, Pod, objects_of, read_running
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import KubeError
from muster.runtime.tasks import map_concurrently

MAX_FOLLOWED = 100
NEW_PODS_SECONDS = 5
MAX_LINE_BYTES = 64 << 10
SILENCE_SECONDS = 7 * 86400


@dataclass(frozen=True)
class LogRequest:
    container: str = ""
    tail: int | None = None
    since: float = 0
    previous: bool = False
    follow: bool = False
    timestamps: bool = False


class LogSource(NamedTuple):
    cluster: str
    namespace: str
    pod: str
    container: str


async def log_lines(cluster: Client, source: LogSource, request: LogRequest) -> AsyncGenerator[bytes, None]:
    params: dict[str, str | int] = {
        "container": source.container,
        "tailLines": "" if request.tail is None else request.tail,
    }
    params |= {"sinceSeconds": round(request.since) or ""}
    params |= {name: "true" for name in ("previous", "follow", "timestamps") if getattr(request, name)}
    path, rest = PODS.path(source.pod, source.namespace, "log"), b""
    async with aclosing(cluster.transport.chunks(path, params, (), SILENCE_SECONDS)) as chunks:
        async for chunk in chunks:
            *lines, rest = (rest + chunk).split(b"\n")
            if len(rest) > MAX_LINE_BYTES:
                lines, rest = [*lines, rest], b""
            for line in lines:
                yield line
    if rest:
        yield rest


class ReleaseLogs:
    """With `follow`, it runs until it is cancelled, and takes in new pods and restarted containers."""

    def __init__(
        self,
        hub: Client,
        access: ClusterAccess,
        release: tuple[str, str],
        request: LogRequest,
        on_line: Callable[[LogSource, bytes], None],
        on_problem: Callable[[str, str], None],
    ) -> None:
        self._hub, self._access, self._release, self._request = hub, access, release, request
        self._on_line, self._on_problem = on_line, on_problem
        self._runs: set[tuple[LogSource, str, int]] = set()  # Each with its pod's UID and its restart count.
        self._following: set[asyncio.Task[None]] = set()

    async def run(self, clusters: Sequence[Delivered]) -> int:
        """Returns how many containers it has read."""
        try:
            while True:
                found = [
                    x for sources in await map_concurrently(self._new_sources, clusters) for x in sources
                ]
                if not self._request.follow:
                    await map_concurrently(self._read, found)
                    return len(found)
                for done in [task for task in self._following if task.done()]:
                    self._following.discard(done)
                    done.result()
                if len(self._following) + len(found) > MAX_FOLLOWED:
                    raise MusterError(
                        f"it follows at most {MAX_FOLLOWED} containers; narrow them with --clusters or --container"
                    )
                self._following |= {asyncio.create_task(self._read(source)) for source in found}
                await clock.sleep(NEW_PODS_SECONDS)
        finally:
            for task in self._following:
                task.cancel()
            await asyncio.gather(*self._following, return_exceptions=True)

    async def _new_sources(self, delivered: Delivered) -> list[LogSource]:
        try:
            objects = await objects_of(self._hub, *self._release, delivered)
            pods = (await read_running(self._access.client(delivered.cluster), objects)).pods
        except KubeError as error:
            self._on_problem(delivered.cluster, str(error))
            return []
        new = {run for pod in pods for run in self._runs_of(delivered.cluster, pod)} - self._runs
        self._runs |= new
        return sorted(source for source, _, _ in new)

    def _runs_of(self, cluster: str, pod: Pod) -> list[tuple[LogSource, str, int]]:
        """A container that has never started has no log."""
        return [
            (
                LogSource(cluster, pod.metadata.namespace, pod.name, status.name),
                pod.metadata.uid,
                status.restart_count,
            )
            for status in pod.statuses
            if self._request.container in ("", status.name)
            if status.restart_count or not (self._request.previous or "waiting" in status.state)
        ]

    async def _read(self, source: LogSource) -> None:
        try:
            async for line in log_lines(self._access.client(source.cluster), source, self._request):
                self._on_line(source, line)
        except KubeError as error:
            self._on_problem(source.cluster, f"{source.pod}: {error}")
