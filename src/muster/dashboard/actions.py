"""The actions behind the buttons. Each names what the user was shown, and is refused if that has changed."""

import msgspec

from muster.admin.membership import acceptance
from muster.admin.releases import control
from muster.api.meta import Object
from muster.errors import MusterError
from muster.kube.client import Client


class _Action(msgspec.Struct, tag=str.lower, tag_field="action", forbid_unknown_fields=True, frozen=True):
    name: str
    uid: str


class Accept(_Action, frozen=True):
    labels: str  # Their digest.
    request: str = ""


class _ReleaseAction(_Action, frozen=True):
    namespace: str


class Approve(_ReleaseAction, frozen=True):
    seen: str


class ConfirmRemoval(_ReleaseAction, tag="confirm", frozen=True):
    seen: str


class Pause(_ReleaseAction, frozen=True):
    pass


class Resume(_ReleaseAction, frozen=True):
    pass


class Rollback(_ReleaseAction, frozen=True):
    to: int
    newest: int
    paused: bool = False
    replace: bool = False


Action = Accept | Approve | ConfirmRemoval | Pause | Resume | Rollback


async def perform(hub: Client, action: Action) -> str:
    """Returns the message to show to the user."""
    name = action.name
    if isinstance(action, Accept):
        _require_same_uid(await acceptance.get_cluster(hub, name), action)
        await acceptance.accept(hub, name, request=action.request, timeout=0, seen_labels=action.labels)
        return f"{name} is accepted."
    release = await control.get(hub, name, action.namespace)
    _require_same_uid(release, action)
    match action:
        case Approve():
            await control.approve(hub, name, action.namespace, seen=action.seen)
            return f"The {'stage' if action.seen == release.status.approval else 'change'} of {name} is approved."
        case ConfirmRemoval():
            await control.confirm_removal(hub, name, action.namespace, seen=action.seen)
            return f"The removal of {name} is confirmed."
        case Pause():
            await control.pause(hub, name, action.namespace)
            return f"{name} is paused."
        case Resume():
            await control.resume(hub, name, action.namespace)
            return f"{name} is resumed."
        case Rollback():
            if release.status.revision != action.newest:
                raise MusterError(f"{name} has a newer revision since you looked, so nothing was rolled back")
            if release.spec.paused and not action.paused:
                raise MusterError(f"{name} has been paused since you looked, so nothing was rolled back")
            await control.rollback(hub, name, action.namespace, to=action.to, replace=action.replace)
            return f"{name} is rolling back to revision {action.to}."


def _require_same_uid(obj: Object, action: Action) -> None:
    if obj.metadata.uid != action.uid:
        raise MusterError(f"{action.name} has been replaced since you looked, so nothing was done")
