"""The logins of a shared dashboard. A browser has only a random cookie, and no token of the provider's."""

import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from aiohttp import web

from muster import clock
from muster.dashboard.oidc import Attempt, Person, Provider
from muster.errors import MusterError
from muster.runtime import logs

LOGIN_SECONDS = 3600  # Then the provider is asked again, which bounds how long a removed user stays in.
ATTEMPT_SECONDS = 600
MAX_LOGINS_EACH = 10
_COOKIE, _ATTEMPT_COOKIE = "__Host-muster", "__Host-muster-login"
_PUBLIC = "asset", "login", "callback", "goodbye"


@dataclass
class Login:
    person: Person
    ends: float
    team: str | None = None  # The one chosen. None until there has been a choice.

    @property
    def has_ended(self) -> bool:
        return clock.now() >= self.ends


LOGIN = web.RequestKey("login", Login)


class Logins:
    def __init__(self, provider: Provider, url: str) -> None:
        self._provider, self._origin, self._by_cookie = (
            provider,
            url.lower().removesuffix(":443"),
            dict[str, Login](),
        )

    def add_to(self, app: web.Application) -> None:
        app.middlewares.append(self._check)
        app.router.add_get("/login", self._begin, name="login")
        app.router.add_get("/callback", self._finish, name="callback")
        app.router.add_get("/goodbye", _goodbye, name="goodbye")
        app.router.add_post("/api/logout", self._end)

    @web.middleware
    async def _check(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        origin = request.headers.get("Origin")
        if origin != self._origin and (origin is not None or request.method not in ("GET", "HEAD")):
            raise web.HTTPForbidden(text=f"The dashboard answers only its own page, at {self._origin}.")
        if request.path != "/" and request.match_info.route.name not in _PUBLIC:  # The page holds no data.
            login = self._by_cookie.get(request.cookies.get(_COOKIE, ""))
            if login is None or login.has_ended:
                raise web.HTTPUnauthorized(text="Your login has ended.", headers={"Location": "/login"})
            # Another site can make a browser navigate here with the cookie, but cannot add this header.
            if "Authorization" not in request.headers:
                raise web.HTTPForbidden(text="The dashboard answers only its own page.")
            request[LOGIN] = login
        return await handler(request)

    async def _begin(self, _: web.Request) -> web.Response:
        attempt = Attempt.new()
        try:
            response = _redirect(await self._provider.login_address(attempt))
        except MusterError as error:
            return web.Response(status=502, text=f"Logging in is not possible now: {error}.")
        _set_cookie(response, _ATTEMPT_COOKIE, ".".join(attempt), ATTEMPT_SECONDS)
        return response

    async def _finish(self, request: web.Request) -> web.Response:
        parts = request.cookies.get(_ATTEMPT_COOKIE, "").split(".")
        try:
            if len(parts) != 3 or not parts[0] or parts[0] != request.query.get("state"):
                raise MusterError("it was not begun in this browser, or took too long")
            if "code" not in request.query:
                raise MusterError(f"the provider says {request.query.get('error', 'no')[:100]}")
            person = await self._provider.finish(Attempt(*parts), request.query["code"])
        except MusterError as error:
            return web.Response(
                status=403, text=f"The login has failed: {error}. Try again at {self._origin}."
            )
        own = [cookie for cookie, login in self._by_cookie.items() if login.person.user == person.user]
        for cookie in own[: -MAX_LOGINS_EACH + 1]:
            self._by_cookie[cookie].ends = 0
        self._by_cookie = {cookie: login for cookie, login in self._by_cookie.items() if not login.has_ended}
        self._by_cookie[cookie := secrets.token_urlsafe(32)] = Login(person, clock.now() + LOGIN_SECONDS)
        logs.info("logged in", user=person.user, groups=person.groups)
        response = _redirect("/")
        _set_cookie(response, _COOKIE, cookie, LOGIN_SECONDS)
        _set_cookie(response, _ATTEMPT_COOKIE, "", 0)
        return response

    async def _end(self, request: web.Request) -> web.Response:
        request[LOGIN].ends = 0
        _set_cookie(response := web.Response(), _COOKIE, "", 0)
        return response


async def _goodbye(_: web.Request) -> web.Response:
    text = '<!doctype html><html lang="en"><title>Muster</title><p>You are logged out. <a href="/login">Log in</a>'
    return web.Response(text=text, content_type="text/html")


def _redirect(address: str) -> web.Response:
    return web.Response(status=302, headers={"Location": address})


def _set_cookie(response: web.Response, name: str, value: str, seconds: int) -> None:
    response.set_cookie(name, value, max_age=seconds, secure=True, httponly=True, samesite="Lax")
