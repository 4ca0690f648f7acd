"""The HTTPS server that answers ConversionReviews for the add-on kinds."""

import errno
import socket
import ssl
from contextlib import suppress
from pathlib import Path

import msgspec
from aiohttp import web

from muster import clock
from muster.api.meta import Json
from muster.errors import MusterError
from muster.hub.addons.versions import convert
from muster.kube.credentials import load_identity
from muster.kube.kubeconfig import read_file
from muster.pki import keys
from muster.pki.authority import CertificatePair
from muster.runtime import metrics

RELOAD_SECONDS = 5
_MAX_REVIEW_BYTES = 256 << 20  # A review can hold a whole list.


class PortInUse(MusterError):
    pass


def listen(host: str, port: int) -> socket.socket:
    """Replicas on one machine share the port. The kernel allows that only among one user's processes."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, reuse_port=True)
    except OSError as error:
        kind = PortInUse if error.errno == errno.EADDRINUSE else MusterError
        raise kind(f"the conversion webhook cannot listen on {host}:{port}: {error.strerror}") from None


def tls_context(identity: CertificatePair) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    load_identity(context, identity.certificate + identity.key)
    return context


async def serve_with_certificates(folder: Path, address: tuple[str, int]) -> None:
    """Serves until cancelled, with a certificate that something else renews. New connections get the renewed one."""

    def read() -> CertificatePair:
        pair = CertificatePair(
            *(read_file(folder / name, "webhook's file") for name in ("tls.crt", "tls.key"))
        )
        if not keys.is_pair(pair.certificate, pair.key):
            raise MusterError(f"tls.crt and tls.key in {folder} are not a certificate and its key")
        return pair

    context = tls_context(served := read())
    with listen(*address) as listener:
        runner = await start_server(listener, context)
        try:
            while True:
                await clock.sleep(RELOAD_SECONDS)
                with suppress(MusterError):  # The files may be halfway through being replaced.
                    if (found := read()) != served:
                        load_identity(context, found.certificate + found.key)
                        served = found
        finally:
            await runner.cleanup()


async def start_server(listener: socket.socket, context: ssl.SSLContext) -> web.AppRunner:
    app = web.Application(client_max_size=_MAX_REVIEW_BYTES)
    app.add_routes([web.post("/{path:.*}", _handle)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    await web.SockSite(runner, listener, ssl_context=context).start()
    return runner


class _ReviewRequest(msgspec.Struct):
    uid: str
    objects: list[Json]
    version: str = msgspec.field(name="desiredAPIVersion")


class _Review(msgspec.Struct):
    request: _ReviewRequest


def answer_review(body: bytes) -> Json:
    request = msgspec.json.decode(body, type=_Review).request
    response: Json = {"uid": request.uid, "result": {"status": "Success"}}
    try:
        response["convertedObjects"] = [convert(obj, request.version) for obj in request.objects]
        metrics.CONVERSIONS.inc(len(request.objects))
    except MusterError as error:
        response["result"] = {"status": "Failure", "message": str(error)}
    return {"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "response": response}


async def _handle(request: web.Request) -> web.Response:
    try:
        return web.json_response(body=msgspec.json.encode(answer_review(await request.read())))
    except msgspec.DecodeError as error:
        return web.Response(status=400, text=f"this is not a ConversionReview: {error}\n")
