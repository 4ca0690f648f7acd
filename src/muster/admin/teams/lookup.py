"""Finds out whose a namespace is, and which team a credential acts for."""

from collections.abc import Iterable

from muster.api.builtin import NAMESPACES
from muster.api.release import RELEASE_NAMESPACE
from muster.api.team import TEAM_LABEL, TEAM_REQUESTS
from muster.api.work import WORKS
from muster.kube.client import Client
from muster.kube.self_access import self_is_allowed


async def team_of_namespace(hub: Client, namespace: str) -> str:
    """Empty if releases in this hub namespace are no team's."""
    found = await hub.find(NAMESPACES, namespace) if namespace != RELEASE_NAMESPACE else None
    return namespace if found and TEAM_LABEL in found.metadata.labels else ""


async def own_team(hub: Client, namespaces: Iterable[str]) -> str:
    """The first of these that the caller is a member of. Empty for one who may read every work anyway."""
    candidates = [name for name in namespaces if name not in ("", RELEASE_NAMESPACE)]
    if candidates and not await self_is_allowed(hub, "list", WORKS):
        for name in candidates:
            if await self_is_allowed(hub, "create", TEAM_REQUESTS, namespace=name):
                return name
    return ""
