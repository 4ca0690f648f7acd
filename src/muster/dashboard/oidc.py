"""Logs a user in at an OpenID Connect provider, by the authorization code flow with PKCE."""

import base64
import hashlib
import secrets
from dataclasses import dataclass, field
from typing import NamedTuple, Self, TypeVar, cast
from urllib.parse import quote_plus, urlencode

import msgspec
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet, KeySetSerialization

from muster.api.meta import Json
from muster.errors import MusterError, UsageError
from muster.sources import http
from muster.sources.access import Access, Address

_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_MAX_BYTES, _SECONDS = 1 << 20, 20

Decoded = TypeVar("Decoded")


@dataclass(frozen=True, kw_only=True)
class OidcSettings:
    issuer: str
    client_id: str
    client_secret: str = field(repr=False)
    ca: str = ""
    scopes: tuple[str, ...] = "email", "profile"
    user_claim: str = "email"
    groups_claim: str = "groups"
    prefix: str = "oidc:"

    def __post_init__(self) -> None:
        if Address.of(self.issuer).scheme != "https":
            raise UsageError("the OIDC issuer must be an https address")


class Person(NamedTuple):
    """As the hub's RBAC names them."""

    user: str
    groups: tuple[str, ...]


class Attempt(NamedTuple):
    """The secrets of one login. Only the browser that began it has them."""

    state: str
    nonce: str
    verifier: str

    @classmethod
    def new(cls) -> Self:
        return cls(*(secrets.token_urlsafe(32) for _ in range(3)))


class _Endpoints(msgspec.Struct):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str = ""
    scopes_supported: list[str] = []


class _Tokens(msgspec.Struct):
    id_token: str
    access_token: str = ""


class Provider:
    """It reads the provider's settings and keys for each login, so their rotation needs no care."""

    def __init__(self, settings: OidcSettings, redirect_uri: str) -> None:
        self._settings, self._redirect_uri = settings, redirect_uri

    async def login_address(self, attempt: Attempt) -> str:
        endpoints = await self._endpoints()
        challenge = base64.urlsafe_b64encode(hashlib.sha256(attempt.verifier.encode()).digest()).rstrip(b"=")
        scopes = ["openid", *self._settings.scopes, *({"groups"} & set(endpoints.scopes_supported))]
        query = {
            "response_type": "code",
            "client_id": self._settings.client_id,
            "redirect_uri": self._redirect_uri,
            "scope": " ".join(dict.fromkeys(scopes)),
            "state": attempt.state,
            "nonce": attempt.nonce,
            "code_challenge": challenge.decode(),
            "code_challenge_method": "S256",
        }
        address = endpoints.authorization_endpoint
        return f"{address}{'&' if '?' in address else '?'}{urlencode(query)}"

    async def finish(self, attempt: Attempt, code: str) -> Person:
        settings, endpoints = self._settings, await self._endpoints()
        form = {"grant_type": "authorization_code", "code": code, "redirect_uri": self._redirect_uri}
        client = base64.b64encode(
            f"{quote_plus(settings.client_id)}:{quote_plus(settings.client_secret)}".encode()
        )
        body = urlencode(form | {"code_verifier": attempt.verifier}).encode()
        tokens = await self._read(endpoints.token_endpoint, _Tokens, f"Basic {client.decode()}", body)
        claims = verified_claims(
            tokens.id_token,
            cast(KeySetSerialization, await self._read(endpoints.jwks_uri, Json)),
            settings,
            attempt.nonce,
        )
        if endpoints.userinfo_endpoint and not {settings.user_claim, settings.groups_claim} <= claims.keys():
            more = await self._read(endpoints.userinfo_endpoint, Json, f"Bearer {tokens.access_token}")
            claims = (more if more.get("sub") == claims["sub"] else {}) | claims
        return person_of(claims, settings)

    async def _endpoints(self) -> _Endpoints:
        issuer = self._settings.issuer
        found = await self._read(f"{issuer.rstrip('/')}/.well-known/openid-configuration", _Endpoints)
        if found.issuer != issuer:
            raise MusterError(f"the provider calls itself {found.issuer}, and not {issuer}")
        return found

    async def _read(
        self, url: str, model: type[Decoded], authorization: str = "", form: bytes | None = None
    ) -> Decoded:
        if Address.of(url).scheme != "https":
            raise MusterError("the provider names an address without TLS")
        headers = {"Authorization": authorization} if authorization else {}
        headers |= {"Content-Type": "application/x-www-form-urlencoded"} if form else {}
        access = Access(Address.of(url).server, ca=self._settings.ca)
        response = await http.request(
            url, access, headers=headers, body=form, limit=_MAX_BYTES, seconds=_SECONDS
        )
        http.require_ok(response, url)
        try:
            return msgspec.json.decode(response.body, type=model)
        except msgspec.DecodeError as error:
            raise MusterError(f"the provider's answer is unreadable: {error}") from None


def verified_claims(token: str, keys: KeySetSerialization, settings: OidcSettings, nonce: str) -> Json:
    expected = jwt.JWTClaimsRegistry(
        leeway=60,
        iss={"essential": True, "value": settings.issuer},
        aud={"essential": True, "value": settings.client_id},
        azp={"value": settings.client_id},
        nonce={"essential": True, "value": nonce},
        sub={"essential": True},
        exp={"essential": True},
    )
    try:
        claims = jwt.decode(token, KeySet.import_key_set(keys), _ALGORITHMS).claims
        expected.validate(claims)
    except (JoseError, ValueError, KeyError) as error:
        raise MusterError(f"the provider's token is not valid: {error}") from None
    return claims


def person_of(claims: Json, settings: OidcSettings) -> Person:
    """The provider cannot name a user or a group of the system, even without a prefix."""
    name, groups = claims.get(settings.user_claim), claims.get(settings.groups_claim) or []

    def is_usable(text: object) -> bool:
        is_line = isinstance(text, str) and text.isprintable() and text == text.strip() != ""
        return is_line and not f"{settings.prefix}{text}".startswith("system:")

    if not is_usable(name):
        raise MusterError(f"the provider gives no usable claim {settings.user_claim}")
    if settings.user_claim == "email" and claims.get("email_verified", True) not in (True, "true"):
        raise MusterError("your e-mail address is not verified")
    usable = filter(is_usable, groups if isinstance(groups, list) else [groups])
    return Person(f"{settings.prefix}{name}", tuple(sorted({settings.prefix + group for group in usable})))
