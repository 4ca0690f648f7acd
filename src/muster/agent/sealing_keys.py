"""Maintains the keys that the hub seals this cluster's Secrets to, in a Secret beside the agent's credential.

Watches that Secret. The newest key is published in the cluster's status, upon which the hub seals everything anew.
"""

from collections.abc import Callable, Collection
from contextlib import suppress

from muster import clock
from muster.api.builtin import SECRETS, Secret
from muster.api.klusterlet import SEALING_SECRET
from muster.api.meta import object_key
from muster.pki import keys, sealing
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager

ROTATION_SECONDS = 30 * 86400
RECHECK_SECONDS = 3600  # Timers do not follow the wall clock.
_PREFIX = "created-"  # Followed by the Unix time.


class SealingKeys(Controller):
    name = "sealing-keys"
    workers = 1

    def __init__(self, host: Manager, namespace: str) -> None:
        super().__init__()
        self._namespace = namespace
        self.private: dict[str, bytes] = {}  # By id. It is updated in place.
        self.public = ""
        # The ids that works name. Only the leader knows them, so only it rotates.
        self.in_use: Callable[[], Collection[str] | None] = lambda: None
        self.informer = self.watch(host.informers.of(SECRETS, namespace, name=SEALING_SECRET))
        self.informer.listen(self._read)
        self.queue.add(object_key(SEALING_SECRET, namespace))

    async def reconcile(self, key: str) -> float | None:
        secret, now = self.informer.get(key), int(clock.now())
        stored, new = _readable(secret), f"{_PREFIX}{now}"
        if secret is None:
            await self.informer.create(
                SECRETS.body(SEALING_SECRET, self._namespace, data={new: keys.new_key()})
            )
        elif not stored:
            await self.informer.update(secret, {"data": {new: keys.new_key()}})
        elif now - max(stored) >= ROTATION_SECONDS and (in_use := self.in_use()) is not None:
            unused = [
                f"{_PREFIX}{time}"
                for time, (public, _) in stored.items()
                if time != max(stored) and sealing.key_id(public) not in in_use
            ]
            await self.informer.update(secret, {"data": dict.fromkeys(unused) | {new: keys.new_key()}})
        return RECHECK_SECONDS

    def _read(self, _old: Secret | None, secret: Secret | None) -> None:
        stored = _readable(secret)
        self.private.clear()
        self.private |= {sealing.key_id(public): key for public, key in stored.values()}
        self.public = stored[max(stored)][0] if stored else ""


def _readable(secret: Secret | None) -> dict[int, tuple[str, bytes]]:
    """The public and the private keys, by when they were made."""
    found = {}
    for name, key in secret.data.items() if secret else ():
        with suppress(ValueError, TypeError):
            found[int(name.removeprefix(_PREFIX))] = sealing.public_text(key), key
    return found
