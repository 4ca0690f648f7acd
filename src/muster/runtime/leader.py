"""Leader election on a Lease.

Machines' clocks are never compared: a lease has expired when it has not changed for its duration. That is safe
only while time passes at the same rate for every candidate, so deadlines use the system's clock, not `muster.clock`.

A leader that is short of CPU keeps leading. It writes a longer duration into the lease while its renewals are slow.
If one is late all the same, its writes stop, but its work goes on if the lease turns out to be untouched.
"""

import asyncio
import math
import os
import secrets
import socket
import time
from collections import deque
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

MAX_STRETCH = 4  # A lease's duration grows to at most this many times the usual.
REMEMBERED_RENEWALS = 20  # It is back to normal after this many quick ones.
TICK_SECONDS = 0.1
STALL_SECONDS = 0.25  # A timer that is later than this shows that the process was not running.


class NotLeader(KubeError):
    pass


@dataclass(frozen=True)
class LeaseTiming:
    """Writes stop `deadline` after the last renewal, which is well before another candidate's `duration` is up."""

    duration: int = 15
    deadline: float = 10
    period: float = 3

    def deadline_for(self, duration: int) -> float:
        """For how long after its last renewal the holder of a lease with this duration may write."""
        is_stretched = self.duration < duration <= self.duration * MAX_STRETCH
        return self.deadline * duration / self.duration if is_stretched else self.deadline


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
        self._stalled = 0.0  # For how long the process has not run, since the last renewal.
        self._delays: deque[float] = deque([0], maxlen=REMEMBERED_RENEWALS)  # From due to done, for each.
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
        """Gives up when another has the lease, or at the deadline, not counting time in which it could not try."""

        def remaining() -> float:
            return self._valid_until and self._valid_until + self._stalled - _boot_time()

        self._lost = False
        while remaining() > 0:
            if self._held():  # After a slow renewal, the next is due sooner.
                seconds = min(max(self._valid_until - _boot_time(), 0) / 2, self._timing.period)
            else:
                seconds = min(remaining(), self._timing.period / 4)
            due = _boot_time() + seconds
            await self._sleep(seconds)
            if remaining() > 0:
                self._delays.append(_boot_time() - due)
                # One dead connection must leave time to try another.
                limit = min(remaining(), self._timing.deadline * self._stretch() / 2)
                await self._try_acquire(limit, renewing=True)
                self._delays[-1] = _boot_time() - due
        self._lost = True

    def _stretch(self) -> int:
        """The factor for the lease's duration with which recent renewals would take a quarter of the deadline."""
        return min(max(math.ceil(4 * max(self._delays) / self._timing.deadline), 1), MAX_STRETCH)

    async def _sleep(self, seconds: float) -> None:
        due = _boot_time() + seconds
        await asyncio.sleep(seconds)
        if (late := _boot_time() - due) > STALL_SECONDS:
            self._stalled += late

    async def _time_out(self, seconds: float) -> bool:
        """Raises TimeoutError once the process has been running for that long."""
        started = _boot_time() - self._stalled
        while (left := started + self._stalled + seconds - _boot_time()) > 0:
            await self._sleep(min(left, TICK_SECONDS))
        raise TimeoutError

    async def _try_acquire(self, limit: float | None = None, *, renewing: bool = False) -> bool:
        started, stretch = _boot_time(), self._stretch()
        valid_until = started + self._timing.deadline * stretch
        # A shorter duration may reach the server even if no answer reaches us.
        self._valid_until = min(self._valid_until, valid_until)

        async def attempt() -> bool:
            if await self._try_renew(stretch):
                return True
            if not await self._is_available():
                return False
            if renewing and not self._held() and _boot_time() >= self._valid_until:
                return False  # Another may have led meanwhile.
            self._may_hold = True
            await self._write(self._identity, stretch)
            return True

        try:
            if not await race(attempt(), self._time_out(limit or self._timing.deadline * stretch)):
                self._valid_until = 0
                return False
        except Conflict:
            self._lease = None
            return False
        except (KubeError, TimeoutError) as error:
            self._lease = None
            logs.warning("cannot reach the lease", lease=self._name, error=str(error) or "no answer in time")
            return False
        self._valid_until, self._observed = valid_until, None
        self._stalled = min(self._stalled, _boot_time() - started)  # This renewal may have lapsed already.
        return True

    async def _try_renew(self, stretch: int) -> bool:
        """Renews in one request, if nobody else has touched the lease."""
        if self._held():
            with suppress(Conflict, NotFound):
                await self._write(self._identity, stretch)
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
        # Deleting the lease is how a hold with a very long duration is ended.
        if self._lease is None and duration > self._timing.duration * MAX_STRETCH:
            duration = self._timing.duration
        expired = time.monotonic() - self._observed_at >= duration
        return expired or holder in ("", self._identity) or _is_dead(holder)

    async def _write(self, holder: str, stretch: int = 1) -> None:
        now, duration = timestamp(micro=True), self._timing.duration * stretch
        spec = {"holderIdentity": holder, "leaseDurationSeconds": duration, "renewTime": now}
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
