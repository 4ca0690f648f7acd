"""Reloads a bootstrap kubeconfig when its file changes, so that correcting it needs no restart."""

import asyncio
from contextlib import suppress
from pathlib import Path

from muster import clock
from muster.api.cluster import Driver
from muster.errors import MusterError
from muster.kube import kubeconfig
from muster.kube.kubeconfig import Connection
from muster.pki.identity import same_hub
from muster.runtime import logs

POLL_SECONDS = 2


class BootstrapKubeconfig:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._file_version = self._read_file_version()
        self.connection = kubeconfig.load([path])
        self._changed = asyncio.Condition()

    async def watch(self) -> None:
        while True:
            await clock.sleep(POLL_SECONDS)
            if (version := self._read_file_version()) == self._file_version:
                continue
            self._file_version = version
            try:
                self.connection = kubeconfig.load([self._path])
            except MusterError as error:
                logs.failure("the bootstrap kubeconfig is unusable; keeping the last one", error)
            async with self._changed:
                self._changed.notify_all()

    async def wait_until_changed(self, connection: Connection) -> None:
        async with self._changed:
            await self._changed.wait_for(lambda: self.connection != connection)

    async def wait_until_hub_changed(self, connection: Connection) -> None:
        async with self._changed:
            await self._changed.wait_for(lambda: not same_hub(self.connection, connection))

    async def wait_until_driver_differs(self, driver: Driver) -> None:
        async with self._changed:
            await self._changed.wait_for(lambda: self.connection.driver not in (None, driver))

    def _read_file_version(self) -> object:
        with suppress(OSError):
            status = self._path.stat()
            return status.st_ino, status.st_mtime_ns, status.st_size
        return None
