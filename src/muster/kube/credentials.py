"""Keeps a connection's credential current: token files and certificates rotate, and plugins' tokens expire."""

import asyncio
import os
import ssl
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from muster import clock
from muster.api.meta import Model
from muster.api.times import unix_time
from muster.kube.errors import ConfigError
from muster.kube.kubeconfig import Connection, Plugin, read_file

REREAD_SECONDS = 60
RETRY_SECONDS = 1
EXPIRY_MARGIN_SECONDS = 10
PLUGIN_TIMEOUT_SECONDS = 120  # Long enough for a login in a browser.


@dataclass(frozen=True)
class Credential:
    tls: ssl.SSLContext
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    expires: float


class _PluginStatus(Model):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: str | None = None


class _PluginOutput(Model):
    status: _PluginStatus


class Credentials:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._current: Credential | None = None
        self._tls: tuple[tuple[bytes, bytes], ssl.SSLContext] | None = None
        self._lock = asyncio.Lock()

    async def current(self) -> Credential:
        if self._current is None or clock.now() >= self._current.expires:
            async with self._lock:
                if self._current is None or clock.now() >= self._current.expires:
                    self._current = await self._reload()
        return self._current

    def reject(self, credential: Credential) -> bool:
        """Discards a credential that the server rejected. Returns whether reloading could give a different one."""
        if self._current is credential:
            self._current = None
        connection = self._connection
        return connection.plugin is not None or any(
            isinstance(value, Path) for value in (connection.token, connection.certificate)
        )

    def reconnect(self) -> None:
        """Makes later requests open new connections. When one has died silently, the idle ones in the pool have too."""
        if self._tls:
            self._tls = self._tls[0], _tls_context(self._connection, *self._tls[0])
            self._current = self._current and replace(self._current, tls=self._tls[1])

    async def _reload(self) -> Credential:
        try:
            return await self._load()
        except ConfigError:
            if self._current is None or self._connection.plugin:
                raise
            # Files are rotated one after the other. Keep the last credential until the server rejects it.
            return replace(self._current, expires=clock.now() + RETRY_SECONDS)

    async def _load(self) -> Credential:
        connection = self._connection
        certificate, key = (
            _read_if_path(connection.certificate, "certificate"),
            _read_if_path(connection.key, "key"),
        )
        token = connection.token if isinstance(connection.token, str) else _read_token(connection.token)
        expires = clock.now() + REREAD_SECONDS
        if connection.plugin and not token and not certificate:
            status, expires = await _run_plugin(connection.plugin, connection)
            token = status.token
            certificate, key = status.client_certificate_data.encode(), status.client_key_data.encode()
        token = token.strip()
        if not token.isprintable():
            raise ConfigError(f"the token for {connection.server} must be a single line")
        # Connections are pooled by TLS context, so make a new context only when the identity has changed.
        if self._tls is None or self._tls[0] != (certificate, key):
            self._tls = (certificate, key), _tls_context(connection, certificate, key)
        bearer = (("Authorization", f"Bearer {token}"),) if token else ()
        return Credential(self._tls[1], connection.headers + bearer, expires)


def _read_if_path(value: bytes | Path, what: str) -> bytes:
    if not isinstance(value, Path):
        return value
    content = read_file(value, what)
    if not content.strip():  # Going on without it would make this client anonymous.
        raise ConfigError(f"the {what} {value} is empty")
    return content


def _read_token(path: Path) -> str:
    try:
        return _read_if_path(path, "token file").decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"the token file {path} is not UTF-8 text") from None


def _tls_context(connection: Connection, certificate: bytes, key: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # As in Go, an intermediate may be the trust root.
    try:
        if connection.ca:
            context.load_verify_locations(cadata=connection.ca.decode("ascii", errors="ignore"))
        else:
            context.load_default_certs()
    except (ssl.SSLError, ValueError):
        raise ConfigError(
            f"the certificate authority for {connection.server} is not a PEM certificate"
        ) from None
    if certificate:
        try:
            load_identity(context, certificate + b"\n" + key)
        except ssl.SSLError:
            raise ConfigError(
                f"the client certificate and key for {connection.server} are not a PEM pair"
            ) from None
    return context


def load_identity(context: ssl.SSLContext, pem: bytes) -> None:
    """OpenSSL takes keys only by path. On Linux that path can name memory, so the key never reaches a disk."""
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("identity"), "wb", buffering=0) as memory:
            memory.write(pem)
            context.load_cert_chain(f"/proc/self/fd/{memory.fileno()}", password="")
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(pem)
            context.load_cert_chain(file.name, password="")


async def _run_plugin(plugin: Plugin, connection: Connection) -> tuple[_PluginStatus, float]:
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    spec = {"interactive": interactive} | (
        {"cluster": connection.cluster_entry()} if plugin.provide_cluster_info else {}
    )
    info = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    environment = os.environ | {entry.get("name", ""): entry.get("value", "") for entry in plugin.env}
    description = f"the credential plugin {plugin.command}"
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env=environment | {"KUBERNETES_EXEC_INFO": msgspec.json.encode(info).decode()},
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        raise ConfigError(
            f"cannot run {description}: {error.strerror}. {plugin.install_hint}".strip()
        ) from None
    try:
        async with clock.timeout(PLUGIN_TIMEOUT_SECONDS):
            output, _ = await process.communicate()
    except TimeoutError:
        raise ConfigError(f"{description} timed out after {PLUGIN_TIMEOUT_SECONDS} s") from None
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise ConfigError(f"{description} exited with {process.returncode}")
    try:
        status = msgspec.json.decode(output, type=_PluginOutput).status
        expiry = unix_time(status.expiration_timestamp) if status.expiration_timestamp else float("inf")
    except (msgspec.DecodeError, ValueError):
        raise ConfigError(f"{description} did not print an ExecCredential") from None
    if not status.token and not status.client_certificate_data:
        raise ConfigError(f"{description} printed neither a token nor a certificate")
    return status, expiry - EXPIRY_MARGIN_SECONDS
