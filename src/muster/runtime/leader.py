"""Leader election on a Lease.

Machines' clocks are never compared: a lease has expired when it has not changed for its duration. That is safe
only while time passes at the same rate for every candidate, so deadlines use the system's clock, not `muster.clock`.
"""

import asyncio
import os
import secrets
import socket
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from muster.api.builtin import LEASES, Lease
from muster.api.times import timestamp
from muster.kube.client import Client
from muster.kube.errors import Conflict, KubeError, NotFound
from muster.runtime import logs, metrics
from muster.runtime.informer import Informer
from muster.runtime.tasks import pause, race


class NotLeader(KubeError):
    pass


@dataclass(frozen=True)
class LeaseTiming:
    """Writes stop `deadline` after the last renewal, which is well before another candidate's `duration` is up."""

    duration: int = 15
    deadline: float = 10
    period: float = 3


class Election:
    def __init__(self, client: Client, name: str, namespace: str, timing: LeaseTiming | None = None) -> None:
        """The client must not have `guard` as its write guard."""
        self._client, self._name, self._namespace = client, name, namespace
        self._timing = timing or LeaseTiming()
        self._identity = f"{socket.gethostname()}_{secrets.token_hex(3)}_{_pid_scope()}_{os.getpid()}"
        self._lease: Lease | None = None  # As last read or written; None if it must be read again.
        self._observed: Lease | None = None  # As last seen while not ours, unchanged since `_observed_at`.
        self._observed_at = 0.0
        self._may_hold = self._lost = False
        self._valid_until = 0.0
        self._released = asyncio.Event()

    def guard(self) -> None:
        """A client's write guard. It works even if the process was frozen and has not noticed losing the lease."""
        if _boot_time() >= self._valid_until:
            raise NotLeader(f"this process no longer holds the lease {self._name}")

    async def lead(
        self, work: Callable[[], Coroutine[Any, Any, None]], later: Sequence["Election"] = ()
    ) -> None:
        """Runs `work()` whenever this process holds the lease, and cancels it when the lease is lost.

        If the work ends by itself, so does this. `later` are the elections that the work goes on to enter. Their
        leases are watched meanwhile, so that those of a dead holder all expire together, not one after another.
        """
        gauge = metrics.LEADER.labels(self._name)
        try:
            while True:
                if not await self._try_acquire():
                    if self._observed:
                        logs.info("standing by", lease=self._name, holder=self._observed.spec.holder_identity)
                    watches = (election._watch_lease() for election in (self, *later))
                    await race(self._wait_to_acquire(), *watches)
                logs.info("became leader", lease=self._name)
                gauge.set(1)
                await race(work(), self._renew_until_lost())
                if not self._lost:
                    return
                gauge.set(0)
                logs.warning("lost leadership", lease=self._name)
        finally:
            gauge.set(0)
            await self._release()

    async def _wait_to_acquire(self) -> None:
        while True:
            await pause(self._released, self._timing.period / 2)
            if await self._try_acquire():
                return

    async def _watch_lease(self) -> None:
        """Speeds up a takeover. Whether the lease is free is still always read from the server."""

        def changed(_old: Lease | None, lease: Lease | None) -> None:
            self._record_observed(lease)
            if lease is not None and not lease.spec.holder_identity:
                self._released.set()

        leases = Informer(self._client, LEASES, self._namespace, name=self._name)
        leases.listen(changed)
        await leases.run()

    def _record_observed(self, lease: Lease | None) -> None:
        if lease is not None and lease != self._observed:
            self._observed, self._observed_at = lease, time.monotonic()

    async def _renew_until_lost(self) -> None:
        self._lost = False
        while (remaining := self._valid_until - _boot_time()) > 0:
            await asyncio.sleep(min(remaining, self._timing.period / (1 if self._held() else 4)))
            if (remaining := self._valid_until - _boot_time()) > 0:
                # One dead connection must leave time to try another.
                await self._try_acquire(min(remaining, self._timing.deadline / 2))
        self._lost = True

    async def _try_acquire(self, limit: float | None = None) -> bool:
        started = _boot_time()
        try:
            async with asyncio.timeout(self._timing.deadline if limit is None else limit):
                if not await self._try_renew():
                    if not await self._is_available():
                        self._valid_until = 0
                        return False
                    self._may_hold = True
                    await self._write(self._identity)
        except Conflict:
            self._lease = None
            return False
        except (KubeError, TimeoutError) as error:
            self._lease = None
            logs.warning("cannot reach the lease", lease=self._name, error=str(error) or "no answer in time")
            return False
        self._valid_until, self._observed = started + self._timing.deadline, None
        return True

    async def _try_renew(self) -> bool:
        """Renews in one request, if nobody else has touched the lease."""
        if self._held():
            with suppress(Conflict, NotFound):
                await self._write(self._identity)
                return True
        return False

    def _held(self) -> bool:
        return self._lease is not None and self._lease.spec.holder_identity == self._identity

    async def _is_available(self) -> bool:
        self._lease = await self._client.find(LEASES, self._name, self._namespace)
        self._record_observed(self._lease)
        # If the lease was deleted, its last holder does not know that yet and gets its full duration.
        if self._observed is None:
            return True
        holder = self._observed.spec.holder_identity
        duration = self._observed.spec.lease_duration_seconds
        if self._lease is None:  # Deleting the lease is how a hold with a very long duration is ended.
            duration = min(duration, self._timing.duration)
        expired = time.monotonic() - self._observed_at >= duration
        return expired or holder in ("", self._identity) or _is_dead(holder)

    async def _write(self, holder: str) -> None:
        now = timestamp(micro=True)
        spec = {"holderIdentity": holder, "leaseDurationSeconds": self._timing.duration, "renewTime": now}
        if self._lease is None:
            self._lease = await self._client.create(
                LEASES, LEASES.body(self._name, self._namespace, spec=spec)
            )
            return
        if not self._held():
            spec |= {"acquireTime": now, "leaseTransitions": self._lease.spec.lease_transitions + 1}
        self._lease = await self._client.update(LEASES, self._lease, {"spec": spec})

    async def _release(self) -> None:
        self._valid_until = 0
        try:
            async with asyncio.timeout(2):
                # A cancelled renewal may still be applied, so read the lease again and tolerate a conflict.
                while self._may_hold:
                    self._lease = await self._client.find(LEASES, self._name, self._namespace)
                    with suppress(Conflict):
                        if self._held():
                            await self._write("")
                        self._may_hold = False
        except (KubeError, TimeoutError):
            logs.info("the lease is left to expire", lease=self._name)


def _boot_time() -> float:
    """A monotonic time that keeps running while the machine is suspended, as other candidates' clocks do."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def _pid_scope() -> str:
    """Identifies where our process IDs are valid: this boot of this kernel, and this PID namespace."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}-{Path('/proc/self/ns/pid').stat().st_ino}"
    except OSError:
        return secrets.token_hex(16)


def _is_dead(holder: str) -> bool:
    """Whether the holder was a process on this host that has exited, so that a restart need not wait for the lease."""
    rest, _, pid = holder.rpartition("_")
    # Machines cloned while running share a boot id, so the host name counts too.
    same_host = rest.startswith(f"{socket.gethostname()}_") and rest.endswith(f"_{_pid_scope()}")
    if not same_host or not pid.isdecimal():
        return False
    try:
        os.kill(int(pid), 0)
        # A killed process keeps its id until its parent reaps it.
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] == b"Z"
    except (OSError, OverflowError) as error:
        return isinstance(error, ProcessLookupError)
