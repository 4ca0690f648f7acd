"""Runs helm's dry run of an install or an upgrade, confined to a fresh folder that holds the chart and its values."""

import asyncio
import os
import re
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import msgspec

from muster.api.reasons import release as reasons
from muster.errors import MusterError
from muster.releases.chart_inputs import ChartInputs
from muster.releases.facts import HelmRelease
from muster.rendering.endpoint import ClusterView, FactsEndpoint
from muster.runtime.metrics import HELM_RUNS
from muster.sources import tools
from muster.sources.runner import failure_of
from muster.sources.sandbox import LimitExceeded, run_confined

MAX_PROCESSES = 4
_ENVIRONMENT = {
    # With this driver helm reads its release from a file, and asks the cluster only what the chart asks.
    "HELM_DRIVER": "memory",
    "HELM_MEMORY_DRIVER_DATA": "releases.json",
    "KUBECONFIG": "kubeconfig.json",
    "HOME": "missing",  # So it has no plugins, and no logins.
    # A render is over before most of its garbage would matter.
    "GOGC": "off",
    "GOMEMLIMIT": "128MiB",
    "GOMAXPROCS": "1",
}


class RenderFailed(MusterError):
    """The same inputs would fail again."""

    reason = reasons.RENDER_FAILED


@dataclass(frozen=True)
class HelmRequest:
    name: str
    namespace: str
    chart: ChartInputs  # With one cluster's values.
    archive: bytes
    revision: int = 1  # 1 is an install.


class Helm:
    """Use with `async with`. Hold a `slot` for each run."""

    def __init__(self) -> None:
        share = min(os.cpu_count() or 1, MAX_PROCESSES)
        # One more than any namespace can take, so that a slow chart never leaves the others none.
        self._slots = asyncio.Semaphore(share + 1)
        self._shares = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(share))
        self._endpoint, self._starting = FactsEndpoint(), asyncio.Lock()
        self._program: Path | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._endpoint.close()

    @asynccontextmanager
    async def slot(self, hub_namespace: str) -> AsyncIterator[None]:
        async with self._shares[hub_namespace], self._slots:
            yield

    async def render(self, request: HelmRequest, view: ClusterView) -> HelmRelease:
        verb = "install" if request.revision == 1 else "upgrade"
        output = await self._run(request, view, [verb, "--dry-run=server", "--output=json"])
        return msgspec.json.decode(output, type=HelmRelease)

    async def crds(self, request: HelmRequest, view: ClusterView) -> bytes:
        """The crds/ of the chart and of its enabled subcharts. The request's archive must have no templates."""
        version = view.version.get("gitVersion")
        return await self._run(
            request, view, ["template", "--include-crds", *([f"--kube-version={version}"] if version else [])]
        )

    async def _run(self, request: HelmRequest, view: ClusterView, arguments: list[str]) -> bytes:
        async with self._starting:
            if self._program is None:
                program = await asyncio.to_thread(tools.pinned, "helm")
                await self._endpoint.start()
                self._program = program
        HELM_RUNS.inc()
        with TemporaryDirectory(prefix="muster-render-") as folder, self._endpoint.serving(view) as server:
            options = _write_inputs(Path(folder), request, server)
            command = [str(self._program), *arguments, *options, "--", request.name, "./chart.tgz"]
            try:
                process = await run_confined(command, Path(folder), _ENVIRONMENT, [self._endpoint.port])
            except LimitExceeded as error:
                raise RenderFailed(str(error)) from None
        if process.returncode:
            cause = re.sub(r"^(INSTALLATION|UPGRADE) FAILED: ", "", failure_of(process))
            raise RenderFailed(f"helm failed: {cause}")
        return process.stdout


def _write_inputs(folder: Path, request: HelmRequest, server: str) -> list[str]:
    """Returns the options that name them."""
    values = request.chart.values
    earlier = {
        "name": request.name,
        "namespace": request.namespace,
        "version": request.revision - 1,
        "info": {"status": "deployed"},
        "chart": {"metadata": {}},
    }
    kubeconfig = {
        "current-context": "cluster",
        "contexts": [{"name": "cluster", "context": {"cluster": "cluster"}}],
        "clusters": [{"name": "cluster", "cluster": {"server": server}}],
    }
    files = {
        "chart.tgz": request.archive,
        "releases.json": msgspec.json.encode([earlier] if request.revision > 1 else []),
        "kubeconfig.json": msgspec.json.encode(kubeconfig),
    }
    options = [f"--namespace={request.namespace}"]
    for number, file in enumerate(values.files, 1):
        files[f"values-{number}.yaml"] = file.data or b""
        options.append(f"--values=values-{number}.yaml")
    options += [f"--set={setting}" for setting in values.settings]
    options += [f"--set-string={setting}" for setting in values.string_settings]
    for number, file in enumerate(values.file_settings, 1):
        if re.search("[=,]", file.name):  # It would name a file of its own choice.
            raise RenderFailed(f"the key {file.name!r} of --set-file has an equals sign or a comma")
        files[f"file-{number}"] = file.data or b""
        options.append(f"--set-file={file.name}=file-{number}")
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return options + ["--skip-schema-validation"] * request.chart.skip_schema_validation
