"""What a page's buttons do. An order names what the user was shown, and is refused if that has changed."""

import msgspec

from muster.admin.membership import acceptance
from muster.admin.releases import control
from muster.api.meta import Object
from muster.errors import MusterError
from muster.kube.client import Client


class _Order(msgspec.Struct, tag=str.lower, tag_field="action", forbid_unknown_fields=True):
    name: str
    uid: str


class Accept(_Order):
    request: str = ""


class _OnRelease(_Order):
    namespace: str


class Approve(_OnRelease):
    seen: str


class Confirm(_OnRelease):
    seen: str


class Pause(_OnRelease):
    pass


class Resume(_OnRelease):
    pass


class Rollback(_OnRelease):
    to: int
    newest: int


Order = Accept | Approve | Confirm | Pause | Resume | Rollback


async def carry_out(hub: Client, order: Order) -> str:
    """Returns what to tell the user."""
    name = order.name
    if isinstance(order, Accept):
        _require_same(await acceptance.cluster_named(hub, name), order)
        await acceptance.accept(hub, name, request=order.request, timeout=0)
        return f"{name} is accepted."
    release = await control.get(hub, name, order.namespace)
    _require_same(release, order)
    match order:
        case Approve():
            await control.approve(hub, name, order.namespace, seen=order.seen)
            return f"The stage of {name} is approved."
        case Confirm():
            await control.confirm_removal(hub, name, order.namespace, seen=order.seen)
            return f"The removal of {name} is confirmed."
        case Pause():
            await control.pause(hub, name, order.namespace)
            return f"{name} is paused."
        case Resume():
            await control.resume(hub, name, order.namespace)
            return f"{name} is resumed."
        case Rollback():
            if release.status.revision != order.newest:
                raise MusterError(f"{name} has a newer revision since you looked, so nothing was rolled back")
            await control.rollback(hub, name, order.namespace, to=order.to)
            return f"{name} is going back to revision {order.to}."


def _require_same(obj: Object, order: Order) -> None:
    if obj.metadata.uid != order.uid:
        raise MusterError(f"{order.name} has been replaced since you looked, so nothing was done")
