"""Asks the hub's API server who a caller is, and what they may do. Answers are kept for a few seconds."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from aiohttp import web

from muster import clock
from muster.api import gateway
from muster.api.meta import Document, Resource
from muster.errors import MusterError
from muster.kube.access import subject_is_allowed
from muster.kube.client import Client

KEPT_SECONDS = 5
MAX_KEPT = 20_000
MAX_PENDING = 1024  # So that a flood of wrong tokens cannot queue without end.
_TOKEN_REVIEWS = Resource("authentication.k8s.io", "v1", "tokenreviews", "TokenReview", Document, False)
_AUTHENTICATED = "system:authenticated"

Answer = TypeVar("Answer")


class Refusal(MusterError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class User(NamedTuple):
    name: str
    groups: tuple[str, ...]
    uid: str = ""
    extra: tuple[tuple[str, tuple[str, ...]], ...] = ()  # Some authorizers go by these.


class Caller(NamedTuple):
    """What a request says about who makes it."""

    token: str
    certified: User | None
    expires: float  # The certificate.
    impersonation: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, request: web.BaseRequest) -> "Caller":
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        asked = tuple(
            (key.lower(), value)
            for key, value in request.headers.items()
            if key.lower().startswith("impersonate-")
        )
        certified, expires = None, 0
        if certificate := request.get_extra_info("peercert"):
            subject = [pair for part in certificate["subject"] for pair in part]
            groups = [value for key, value in subject if key == "organizationName"]
            if name := dict(subject).get("commonName"):
                certified, expires = (
                    User(name, (*groups, _AUTHENTICATED)),
                    ssl.cert_time_to_seconds(certificate["notAfter"]),
                )
        is_token = scheme.lower() == "bearer" and token.isascii()
        return cls(token.strip() if is_token else "", certified, expires, asked)


class Reviews:
    def __init__(self, hub: Client) -> None:
        self._hub, self._pending = hub, 0
        self._kept: dict[Hashable, tuple[float, asyncio.Future[Any]]] = {}

    async def authenticate(self, caller: Caller) -> User:
        user = caller.certified if clock.now() < caller.expires else None
        if user is None and caller.token:
            user = await self._ask(caller.token, lambda: self._review_token(caller.token))
        if user is None:
            raise Refusal(401, "the hub does not accept this credential")
        return user

    async def impersonated(self, caller: Caller, user: User) -> User:
        """As on the hub, it needs the permission to impersonate each name there."""
        if not caller.impersonation:
            return user
        users, groups = (
            [value for key, value in caller.impersonation if key == f"impersonate-{x}"]
            for x in ("user", "group")
        )
        if len(users) != 1 or len(groups) + 1 != len(caller.impersonation) or users[0].startswith("system:"):
            raise Refusal(403, "the gateway impersonates only one user, who is not of the system, and groups")
        for resource, name in [("users", users[0]), *(("groups", group) for group in groups)]:
            if not await self._allows_named(user, name, verb="impersonate", resource=resource):
                raise Refusal(403, f"{user.name} may not impersonate {name} on the hub")
        return User(users[0], (*groups, _AUTHENTICATED))

    async def may_connect(
        self, user: User, name: str, team: str, resource: str = gateway.ACCESS_RESOURCE
    ) -> bool:
        what = {"verb": gateway.ACCESS_VERB, "group": gateway.ACCESS_GROUP, "resource": resource}
        return await self._allows_named(user, name, namespace=team, **what)

    async def _allows_named(self, user: User, name: str, **what: str) -> bool:
        """One answer for all names serves a search of the whole fleet."""
        return await self._allows(user, what) or await self._allows(user, what | {"name": name})

    async def _allows(self, user: User, what: dict[str, str]) -> bool:
        def ask() -> Awaitable[bool]:
            subject = {"user": user.name, "groups": user.groups, "uid": user.uid, "extra": dict(user.extra)}
            return subject_is_allowed(self._hub, subject, **what)

        return await self._ask((user, *what.items()), ask)

    async def _review_token(self, token: str) -> User | None:
        status = (await self._hub.create(_TOKEN_REVIEWS, {"spec": {"token": token}})).json().get("status", {})
        if not status.get("authenticated"):
            return None
        found = status["user"]
        extra = tuple((key, tuple(values)) for key, values in found.get("extra", {}).items())
        return User(found["username"], tuple(found.get("groups", ())), found.get("uid", ""), extra)

    async def _ask(self, key: Hashable, ask: Callable[[], Awaitable[Answer]]) -> Answer:
        """Callers with the same question share one request."""
        now, kept = clock.monotonic(), self._kept.get(key)
        if kept is None or (kept[0] <= now and kept[1].done()):
            if self._pending >= MAX_PENDING:
                raise Refusal(429, "the gateway is busy")
            self._kept.pop(key, None)
            while self._kept and (len(self._kept) >= MAX_KEPT or next(iter(self._kept.values()))[0] <= now):
                del self._kept[next(iter(self._kept))]
            self._pending += 1
            kept = self._kept[key] = now + KEPT_SECONDS, asyncio.ensure_future(ask())
            kept[1].add_done_callback(lambda done: self._answered(key, done))
        answer: Answer = kept[1].result() if kept[1].done() else await asyncio.shield(kept[1])
        return answer

    def _answered(self, key: Hashable, done: asyncio.Future[Any]) -> None:
        self._pending -= 1
        if done.cancelled() or done.exception():
            self._kept.pop(key, None)
