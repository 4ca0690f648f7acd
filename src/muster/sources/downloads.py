"""Blocking HTTP transfers of large files, with retries and the environment's proxy. It keeps a process small."""

import http.client
import os
import re
import ssl
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeVar

from muster.errors import MusterError
from muster.kube.proxies import environment_proxy

Result = TypeVar("Result")

RETRY_SECONDS: tuple[float, ...] = (1, 3, 9)


class TransferFailed(MusterError):
    def __init__(self, verb: str, url: str, cause: object, *, may_pass: bool = False) -> None:
        super().__init__(f"cannot {verb} {url.partition('?')[0]}: {cause}")  # A query may be a signature.
        self.may_pass = may_pass


def retrying(transfer: Callable[[], Result]) -> Result:
    for seconds in RETRY_SECONDS:
        try:
            return transfer()
        except TransferFailed as error:
            if not error.may_pass:
                raise
            print(f"{error}; trying again in {seconds:g} s", file=sys.stderr, flush=True)
            time.sleep(seconds)
    return transfer()


@contextmanager
def open_url(url: str, ca: str = "") -> Iterator[IO[bytes]]:
    """`ca` replaces the system's CAs."""
    with _send("fetch", url, ca) as response:
        try:
            yield response
        finally:
            if response.isclosed() and response.length:  # `read` takes a cut connection for the end.
                raise TransferFailed("fetch", url, "the connection was cut", may_pass=True)


def put_file(url: str, path: Path, ca: str = "") -> None:
    with path.open("rb") as file, _send("write", url, ca, file):
        pass


@contextmanager
def _send(verb: str, url: str, ca: str, body: IO[bytes] | None = None) -> Iterator[http.client.HTTPResponse]:
    if not re.match("https?://", url):
        raise TransferFailed(verb, url, "it is not an http or https URL")
    request = urllib.request.Request(url, body, method="PUT" if body else "GET")
    if body:
        request.add_header("Content-Length", str(os.fstat(body.fileno()).st_size))
        request.add_header("Content-Type", "application/octet-stream")
    proxy = environment_proxy(url, os.environ)
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({"http": proxy, "https": proxy} if proxy else {}),
        urllib.request.HTTPSHandler(context=ssl.create_default_context(cadata=ca or None)),
    )
    try:
        with opener.open(request, timeout=60) as response:
            yield response
    except urllib.error.HTTPError as error:
        error.close()
        raise TransferFailed(
            verb, url, error, may_pass=error.code in (408, 429) or error.code >= 500
        ) from None
    except (
        urllib.error.URLError,
        http.client.HTTPException,
        ConnectionError,
        TimeoutError,
        ssl.SSLError,
    ) as error:
        cause = getattr(error, "reason", error)
        may_pass = not isinstance(cause, ssl.SSLCertVerificationError)
        raise TransferFailed(verb, url, cause, may_pass=may_pass) from None
