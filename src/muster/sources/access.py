"""A server's address, and the credentials that belong to that server alone."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from muster.api.builtin import SECRETS, Secret
from muster.api.source import CREDENTIAL_HOST
from muster.errors import MusterError
from muster.kube.client import Client

_PORTS = {"https": 443, "http": 80, "ssh": 22, "oci": 443}
_SCP = re.compile(r"(\w[\w.-]*)@([\w.-]+|\[[0-9a-fA-F:]+\]):(?!//)(\S+)")


class Address(NamedTuple):
    scheme: str
    host: str
    port: int
    path: str

    @classmethod
    def of(cls, url: str) -> Self:
        """Its errors never quote the address, which could hold a password."""
        if scp := _SCP.fullmatch(url):
            url = f"ssh://{scp[1]}@{scp[2]}/{scp[3]}"
        try:
            parts = urlsplit(url)
            host, port = parts.hostname or "", parts.port
        except ValueError:
            raise MusterError("the address is not a valid URL") from None
        if parts.scheme not in _PORTS or not url.startswith(parts.scheme):
            raise MusterError("an address must start with https://, http://, ssh://, oci:// or USER@HOST:")
        if not re.fullmatch(r"[\w:][\w.:-]*", host, re.ASCII) or re.search(r"[\x00-\x20\x7f\\]", url):
            raise MusterError("the address has no valid host, or has a space or a backslash")
        if parts.password is not None or (parts.username and parts.scheme != "ssh"):
            raise MusterError("the address has credentials in it; put them in a Secret")
        if not re.fullmatch(r"\w[\w.-]*", parts.username or "git"):
            raise MusterError("the address has an invalid user name")
        return cls(parts.scheme, host, port or _PORTS[parts.scheme], parts.path)

    @property
    def server(self) -> tuple[str, str, int]:
        return "https" if self.scheme == "oci" else self.scheme, self.host, self.port


@dataclass(frozen=True)
class Access:
    server: tuple[str, str, int] | None = None
    username: str = ""
    password: str = field(default="", repr=False)
    token: str = field(default="", repr=False)
    identity: str = field(default="", repr=False)
    known_hosts: str = ""
    ca: str = ""

    @classmethod
    def of(cls, url: str, secret: Secret | None) -> Self:
        address = Address.of(url)
        if secret is None:
            return cls(address.server)
        if (host := secret.metadata.annotations.get(CREDENTIAL_HOST, address.host)) != address.host:
            raise MusterError(f"the Secret {secret.name} is for {host}, so it is not sent to {address.host}")
        keys = "username", "password", "bearerToken", "identity", "known_hosts", "ca.crt"
        return cls(address.server, *(text_in(secret.data, key) for key in keys))

    def on(self, url: str) -> "Access":
        """No other server gets the credentials, or is trusted by the CA."""
        return self if Address.of(url).server == self.server else Access()

    @property
    def basic(self) -> str:
        pair = f"{self.username or 'git'}:{self.password}"
        return base64.b64encode(pair.encode()).decode() if self.password else ""

    @property
    def authorization(self) -> str:
        header = f"Bearer {self.token}" if self.token else self.basic and f"Basic {self.basic}"
        if not header.isprintable():
            raise MusterError("the token has a line break in it")
        return header

    def scrub(self, text: str) -> str:
        """A server may repeat what it was sent."""
        for secret in filter(None, (self.basic, self.password, self.token)):
            text = text.replace(secret, "***")
        return text


def text_in(data: Mapping[str, bytes], key: str) -> str:
    """Without what an editor or `echo` adds."""
    return data.get(key, b"").decode("utf-8-sig", errors="replace").replace("\r\n", "\n").strip()


async def read_secret(hub: Client, name: str, namespace: str) -> Secret | None:
    """None for an empty name."""
    if name and (secret := await hub.find(SECRETS, name, namespace)):
        return secret
    if name:
        raise MusterError(f"there is no Secret {name} in the namespace {namespace} on the hub")
    return None
