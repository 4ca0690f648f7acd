"""Serves add-on version conversion, and keeps the CRDs pointed at it. Every replica does, leader or not.

Replicas share a CA and a loopback port, which a Secret holds, so that a restart changes nothing.
"""

import asyncio
import errno
import ipaddress
import re
import socket
import ssl
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from aiohttp import web

from muster import clock
from muster.api.builtin import SECRETS, Secret
from muster.api.cluster import HUB_NAMESPACE
from muster.api.meta import Json
from muster.errors import MusterError, UsageError
from muster.hub.addons.versions import convert
from muster.hub.settings import HubSettings
from muster.install import conversion
from muster.kube.client import Client
from muster.kube.credentials import load_identity
from muster.kube.errors import Conflict, KubeError
from muster.kube.kubeconfig import Connection, encode, https_url, is_http_url, read_file
from muster.pki import keys
from muster.pki.authority import Pair, issue, new_authority
from muster.runtime import logs, metrics
from muster.runtime.backoff import backoff
from muster.runtime.informer import Informer
from muster.runtime.process import retry_until_ready
from muster.runtime.tasks import pause, race

SECRET = "muster-addon-webhook"
FORMAT = b"1"
PATH = "/convert"
SERVICE_PORT = 9443
LOOPBACK = "127.0.0.1"
PARTING_SECONDS = 5
RELOAD_SECONDS = 5
_MAX_REVIEW_BYTES = 256 << 20  # A review can hold a whole list.


class Webhook:
    def __init__(self, connection: Connection, settings: HubSettings) -> None:
        self._connection, self._address = connection, settings.webhook_address
        self._url, self._service = settings.webhook_url, settings.webhook_service
        self._certificates = settings.webhook_certificates
        if self._url and not (self._url.startswith("https://") and is_http_url(self._url)):
            raise UsageError(f"--webhook-url must be an https URL, not {self._url!r}")
        if self._service and not re.fullmatch("[a-z0-9-]+/[a-z0-9-]+", self._service):
            raise UsageError(f"--webhook-service must be NAMESPACE/NAME, not {self._service!r}")
        if bool(self._url or self._service or self._certificates) != bool(self._address):
            raise UsageError("--webhook-address goes together with --webhook-url, -service or -certificates")

    async def run(self) -> None:
        if self._address and self._certificates:
            await _serve_from(self._certificates, self._address)
        async with Client(self._connection) as client:  # Its own, which may write without the leases.
            if not self._address and not _is_loopback(client.server):
                await retry_until_ready(lambda: _do_without(client))
                await asyncio.Future()
            authority, listener = await retry_until_ready(lambda: self._claim(client))
            with listener:
                host, target = self._target(listener.getsockname()[1])
                identity = issue(authority, "muster-webhook", hosts=[host])
                runner = await _serve(listener, _context(identity))
                try:
                    crds = [Informer(client, conversion.SWITCHES, name=name) for name in conversion.CONVERTED]
                    target["caBundle"] = encode(authority.certificate)
                    await race(_keep_published(client, crds, target), *(each.run() for each in crds))
                finally:
                    await runner.cleanup()
                    with suppress(KubeError, TimeoutError):
                        async with asyncio.timeout(PARTING_SECONDS):
                            await conversion.withdraw_if_unanswered(client)

    def _target(self, port: int) -> tuple[str, Json]:
        """The name that the certificate needs, and what tells the API server where to call."""
        if self._service:
            namespace, name = self._service.split("/")
            service = {"namespace": namespace, "name": name, "port": SERVICE_PORT, "path": PATH}
            return f"{name}.{namespace}.svc", {"service": service}
        url = (self._url or https_url(LOOPBACK, port)).rstrip("/").removesuffix(PATH) + PATH
        return urlsplit(url).hostname or "", {"url": url}

    async def _claim(self, client: Client) -> tuple[Pair, socket.socket]:
        secret = await client.find(SECRETS, SECRET, HUB_NAMESPACE) or await _new_secret(client)
        data = secret.data
        authority = Pair(data.get("ca.crt", b""), data.get("ca.key", b""))
        if data.get("format") != FORMAT or not keys.is_pair(authority.certificate, authority.key):
            raise MusterError(
                f"the Secret {HUB_NAMESPACE}/{SECRET} is damaged, or from a newer Muster; delete it to get a new one"
            )
        if self._address:
            return authority, _listen(*self._address)
        if data.get("port", b"").isdigit():
            with suppress(_PortTaken):
                return authority, _listen(LOOPBACK, int(data["port"]))
        listener = _listen(LOOPBACK, 0)
        try:  # Of two replicas that choose at once, one is refused and then takes the other's port.
            await client.update(SECRETS, secret, {"data": {"port": b"%d" % listener.getsockname()[1]}})
        except BaseException:
            listener.close()
            raise
        return authority, listener


class _PortTaken(MusterError):
    pass


def _is_loopback(server: str) -> bool:
    host = urlsplit(server).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


async def _do_without(client: Client) -> None:
    """Another program's webhook is left to it."""
    crd = await client.get(conversion.SWITCHES, conversion.CONVERTED[0])
    if not crd.served or not crd.has_webhook or await conversion.failure(client):
        await conversion.withdraw(client)
        logs.warning("add-ons are not served at v1beta1, which OCM's agent needs; pass --webhook-url")


async def _new_secret(client: Client) -> Secret:
    authority = new_authority(SECRET)
    data = {"format": FORMAT, "ca.crt": authority.certificate, "ca.key": authority.key}
    try:
        return await client.create(SECRETS, SECRETS.body(SECRET, HUB_NAMESPACE, data=data))
    except Conflict:
        return await client.get(SECRETS, SECRET, HUB_NAMESPACE)


def _listen(host: str, port: int) -> socket.socket:
    """Replicas on one machine share the port. The kernel allows that only among one user's processes."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, reuse_port=True)
    except OSError as error:
        kind = _PortTaken if error.errno == errno.EADDRINUSE else MusterError
        raise kind(f"the conversion webhook cannot listen on {host}:{port}: {error.strerror}") from None


def _context(identity: Pair) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    load_identity(context, identity.certificate + identity.key)
    return context


async def _serve_from(folder: Path, address: tuple[str, int]) -> None:
    """With a certificate that someone else renews. New connections get the new one."""

    def read() -> Pair:
        pair = Pair(*(read_file(folder / name, "webhook's file") for name in ("tls.crt", "tls.key")))
        if not keys.is_pair(pair.certificate, pair.key):
            raise MusterError(f"tls.crt and tls.key in {folder} are not a certificate and its key")
        return pair

    context = _context(served := read())
    with _listen(*address) as listener:
        runner = await _serve(listener, context)
        try:
            while True:
                await clock.sleep(RELOAD_SECONDS)
                with suppress(MusterError):  # They may have been read half way through their replacement.
                    if (found := read()) != served:
                        load_identity(context, found.certificate + found.key)
                        served = found
        finally:
            await runner.cleanup()


async def _serve(listener: socket.socket, context: ssl.SSLContext) -> web.AppRunner:
    app = web.Application(client_max_size=_MAX_REVIEW_BYTES)
    app.add_routes([web.post("/{path:.*}", _answer)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    await web.SockSite(runner, listener, ssl_context=context).start()
    return runner


class _Question(msgspec.Struct):
    uid: str
    objects: list[Json]
    version: str = msgspec.field(name="desiredAPIVersion")


class _Review(msgspec.Struct):
    request: _Question


def review(body: bytes) -> Json:
    """The answer to a ConversionReview."""
    question = msgspec.json.decode(body, type=_Review).request
    response: Json = {"uid": question.uid, "result": {"status": "Success"}}
    try:
        response["convertedObjects"] = [convert(each, question.version) for each in question.objects]
        metrics.CONVERSIONS.inc(len(question.objects))
    except MusterError as error:
        response["result"] = {"status": "Failure", "message": str(error)}
    return {"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "response": response}


async def _answer(request: web.Request) -> web.Response:
    try:
        return web.json_response(body=msgspec.json.encode(review(await request.read())))
    except msgspec.DecodeError as error:
        return web.Response(status=400, text=f"this is not a ConversionReview: {error}\n")


async def _keep_published(client: Client, crds: list[Informer[conversion.Switch]], target: Json) -> None:
    changed, failures = asyncio.Event(), 0
    for informer in crds:
        informer.listen(lambda _old, _new: changed.set())
    while True:
        await pause(changed, None)
        try:
            for crd in (each for informer in crds for each in informer):
                await conversion.publish(client, crd, target)
            if cause := await _lasting_failure(client):
                await conversion.withdraw(client)
                raise MusterError(f"the API server cannot reach it; see --webhook-url: {cause}")
            failures = 0
        except MusterError as error:
            failures += 1
            logs.failure("cannot serve add-ons at v1beta1; retrying", error)
            await clock.sleep(backoff(failures, 1, 10 if isinstance(error, KubeError) else 3600))
            changed.set()


async def _lasting_failure(client: Client) -> str:
    """An API server takes up a changed CRD a moment after it has answered."""
    cause = ""
    for _ in range(5):
        await clock.sleep(1)
        if not (cause := await conversion.failure(client)):
            break
    return cause
