"""Access control: a token keeps out other users of this machine, and Host and Origin other web sites."""

import re
import secrets
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.typedefs import Middleware

# Any port, since an SSH tunnel may end on another. Other names are refused, against DNS rebinding.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?")
CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_SECURITY_HEADERS = {
    "Content-Security-Policy": CONTENT_SECURITY_POLICY,
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def auth_middleware(token: str) -> Middleware:
    """The token is not kept in a cookie, since a browser would send that to every port of this machine."""

    @web.middleware
    async def check(
        request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        host, origin = request.headers.get("Host", "").lower(), request.headers.get("Origin")
        if not _LOOPBACK_HOST.fullmatch(host):
            raise web.HTTPForbidden(text="The dashboard answers only at 127.0.0.1 and localhost.")
        if origin != f"http://{host}" and (origin is not None or request.method not in ("GET", "HEAD")):
            raise web.HTTPForbidden(text="The dashboard answers only its own page.")
        if request.match_info.route.name != "asset":  # Static files hold no data, and need no token.
            given = (
                request.query.get("token", "")
                if request.path == "/"
                else request.headers.get("Authorization", "").removeprefix("Bearer ")
            )
            if not (given.isascii() and secrets.compare_digest(given, token)):
                raise web.HTTPUnauthorized(
                    text="Open the whole address that `muster dashboard` printed. Its token is new at each start."
                )
        return await handler(request)

    return check


async def add_security_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_SECURITY_HEADERS)
