"""Runs the add-on conversion webhook, and keeps the CRDs pointed at it. Every replica does, leader or not.

Replicas share a CA and a loopback port, which a Secret holds, so that a restart changes nothing.
"""

import asyncio
import ipaddress
import re
import socket
from contextlib import suppress
from urllib.parse import urlsplit

from muster import clock
from muster.api.addon import WEBHOOK_SECRET
from muster.api.builtin import SECRETS, Secret
from muster.api.cluster import HUB_NAMESPACE
from muster.api.meta import Json
from muster.errors import MusterError, UsageError
from muster.hub.addons.webhook_server import (
    PortInUse,
    listen,
    serve_with_certificates,
    start_server,
    tls_context,
)
from muster.hub.settings import HubSettings
from muster.install import conversion
from muster.kube.client import Client
from muster.kube.errors import Conflict, KubeError
from muster.kube.kubeconfig import Connection, encode, https_url, is_http_url
from muster.pki import keys
from muster.pki.authority import CertificatePair, issue, new_authority
from muster.runtime import logs
from muster.runtime.backoff import backoff
from muster.runtime.informer import Informer
from muster.runtime.process import retry_until_ready
from muster.runtime.tasks import pause, race

SECRET_FORMAT = b"1"
PATH = "/convert"
SERVICE_PORT = 9443
LOOPBACK = "127.0.0.1"
SHUTDOWN_SECONDS = 5


class ConversionWebhook:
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
            await serve_with_certificates(self._certificates, self._address)
        # A separate client, which may write without the leases.
        async with Client(self._connection) as client:
            if not self._address and not _is_loopback(client.server):
                await retry_until_ready(lambda: _disable_unless_served_by_another(client))
                await asyncio.Future()
            authority, listener = await retry_until_ready(lambda: self._authority_and_listener(client))
            with listener:
                host, target = self._client_config(listener.getsockname()[1])
                identity = issue(authority, "muster-webhook", hosts=[host])
                runner = await start_server(listener, tls_context(identity))
                try:
                    crds = [
                        Informer(client, conversion.CONVERTED_CRDS, name=name)
                        for name in conversion.CRD_NAMES
                    ]
                    target["caBundle"] = encode(authority.certificate)
                    await race(_keep_published(client, crds, target), *(informer.run() for informer in crds))
                finally:
                    await runner.cleanup()
                    with suppress(KubeError, TimeoutError):
                        async with asyncio.timeout(SHUTDOWN_SECONDS):
                            await conversion.disable_beta_if_failing(client)

    def _client_config(self, port: int) -> tuple[str, Json]:
        """Returns the host name for the certificate, and the CRDs' clientConfig."""
        if self._service:
            namespace, name = self._service.split("/")
            service = {"namespace": namespace, "name": name, "port": SERVICE_PORT, "path": PATH}
            return f"{name}.{namespace}.svc", {"service": service}
        url = (self._url or https_url(LOOPBACK, port)).rstrip("/").removesuffix(PATH) + PATH
        return urlsplit(url).hostname or "", {"url": url}

    async def _authority_and_listener(self, client: Client) -> tuple[CertificatePair, socket.socket]:
        secret = await client.find(SECRETS, WEBHOOK_SECRET, HUB_NAMESPACE) or await _create_secret(client)
        data = secret.data
        authority = CertificatePair(data.get("ca.crt", b""), data.get("ca.key", b""))
        if data.get("format") != SECRET_FORMAT or not keys.is_pair(authority.certificate, authority.key):
            raise MusterError(
                f"the Secret {HUB_NAMESPACE}/{WEBHOOK_SECRET} is damaged, or from a newer Muster;"
                " delete it to get a new one"
            )
        if self._address:
            return authority, listen(*self._address)
        if data.get("port", b"").isdigit():
            with suppress(PortInUse):
                return authority, listen(LOOPBACK, int(data["port"]))
        listener = listen(LOOPBACK, 0)
        try:  # Of two replicas that choose at once, one gets a conflict and then uses the other's port.
            await client.update(SECRETS, secret, {"data": {"port": b"%d" % listener.getsockname()[1]}})
        except BaseException:
            listener.close()
            raise
        return authority, listener


def _is_loopback(server: str) -> bool:
    host = urlsplit(server).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


async def _disable_unless_served_by_another(client: Client) -> None:
    """For a hub that the API server cannot call. Another program's working webhook is left in place."""
    crd = await client.get(conversion.CONVERTED_CRDS, conversion.CRD_NAMES[0])
    if not crd.served or not crd.has_webhook or await conversion.probe_error(client):
        await conversion.disable_beta(client)
        logs.warning("add-ons are not served at v1beta1, which OCM's agent needs; pass --webhook-url")


async def _create_secret(client: Client) -> Secret:
    authority = new_authority(WEBHOOK_SECRET)
    data = {"format": SECRET_FORMAT, "ca.crt": authority.certificate, "ca.key": authority.key}
    try:
        return await client.create(SECRETS, SECRETS.body(WEBHOOK_SECRET, HUB_NAMESPACE, data=data))
    except Conflict:
        return await client.get(SECRETS, WEBHOOK_SECRET, HUB_NAMESPACE)


async def _keep_published(
    client: Client, crds: list[Informer[conversion.ConvertedCrd]], target: Json
) -> None:
    changed, failures = asyncio.Event(), 0
    for informer in crds:
        informer.listen(lambda _old, _new: changed.set())
    while True:
        await pause(changed, None)
        try:
            for crd in (crd for informer in crds for crd in informer):
                await conversion.enable_beta(client, crd, target)
            if cause := await _persistent_failure(client):
                await conversion.disable_beta(client)
                raise MusterError(f"the API server cannot reach it; see --webhook-url: {cause}")
            failures = 0
        except MusterError as error:
            failures += 1
            logs.failure("cannot serve add-ons at v1beta1; retrying", error)
            await clock.sleep(backoff(failures, 1, 10 if isinstance(error, KubeError) else 3600))
            changed.set()


async def _persistent_failure(client: Client) -> str:
    """Checks several times, because an API server applies a CRD change shortly after it has accepted it."""
    cause = ""
    for _ in range(5):
        await clock.sleep(1)
        if not (cause := await conversion.probe_error(client)):
            break
    return cause
