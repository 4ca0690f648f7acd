"""The checks that apply to both a hub and a managed cluster."""

import asyncio
import os
import ssl
from collections.abc import AsyncIterator
from contextlib import suppress
from urllib.parse import urlsplit

from muster.admin.doctor.common import TIMEOUT_SECONDS, clock_skew_findings, own_deployments
from muster.admin.doctor.findings import (
    Check,
    CheckContext,
    Finding,
    certificate_findings,
    error,
    warning,
)
from muster.install.progress import DeploymentProgress, describe_pod_problem
from muster.kube.client import Client
from muster.kube.credentials import Credentials
from muster.kube.errors import ApiError, StorageFull
from muster.kube.proxies import environment_proxy
from muster.kube.storage import check_writable

_ROTATE_CA = "Rotate the cluster's CA. On a hub, agents then need new bootstrap kubeconfigs."
STORAGE, PROCESSES = "storage", "processes"


def checks() -> list[tuple[str, Check]]:
    return [
        (STORAGE, _check_storage),
        ("clock", _check_clock),
        ("certificates", _check_certificates),
        (PROCESSES, _check_deployments),
    ]


async def _check_storage(context: CheckContext) -> AsyncIterator[Finding]:
    try:
        await check_writable(context.client)
    except StorageFull:
        yield error(
            "etcd has reached its storage quota, and refuses every write",
            "Run `etcdctl compact REVISION` and `etcdctl defrag`, or raise --quota-backend-bytes; then"
            " `etcdctl alarm disarm`. On a local fleet, `muster down` and `muster up` do that.",
        )
    except ApiError as failure:
        yield warning(
            f"a test write failed: {failure}", "Check the API server's log, its etcd and its webhooks."
        )


async def _check_clock(context: CheckContext) -> AsyncIterator[Finding]:
    for finding in clock_skew_findings("the API server", "this machine's", context.offset or 0):
        yield finding


async def _check_deployments(context: CheckContext) -> AsyncIterator[Finding]:
    for deployment in await own_deployments(context.client):
        progress = DeploymentProgress.of(deployment)
        if progress.wanted and not progress.done:
            cause = await describe_pod_problem(context.client, deployment)
            yield (warning if progress.available else error)(
                f"Deployment {deployment.key}: {progress}" + (f" ({cause})" if cause else ""),
                f"See `kubectl -n {deployment.metadata.namespace} logs deployment/{deployment.name}`.",
            )


async def _check_certificates(context: CheckContext) -> AsyncIterator[Finding]:
    connection = context.client.transport.connection
    client_certificate = (
        connection.certificate
        if isinstance(connection.certificate, bytes)
        else connection.certificate.read_bytes()
    )
    # A bundle keeps old CAs for a while, so only its longest-lived CA counts.
    authorities = [
        list(certificate_findings("the server's CA", pem, context.now, _ROTATE_CA))
        for pem in _pem_certificates(connection.ca)
    ]
    findings = min(authorities, key=len, default=[])
    if client_certificate:
        findings += certificate_findings(
            "your own certificate", client_certificate, context.now, "Get a new kubeconfig."
        )
    if served := await _served_certificate(context.client):
        fix = "Renew it: `kubeadm certs renew` on a kubeadm cluster, or restart a local fleet."
        findings += certificate_findings("the API server's certificate", served, context.now, fix)
    for finding in findings:
        yield finding


def _pem_certificates(pem: bytes) -> list[bytes]:
    start = b"-----BEGIN CERTIFICATE-----"
    return [start + block for block in pem.split(start)[1:]]


async def _served_certificate(client: Client) -> bytes:
    """The API server's serving certificate. Empty if the server is reached through a proxy."""
    connection = client.transport.connection
    if connection.proxy_url or environment_proxy(connection.server, os.environ):
        return b""
    url, tls = urlsplit(connection.server), (await Credentials(connection).current()).tls
    with suppress(OSError):
        async with asyncio.timeout(TIMEOUT_SECONDS):
            name = connection.tls_server_name or url.hostname
            _, writer = await asyncio.open_connection(
                url.hostname, url.port or 443, ssl=tls, server_hostname=name
            )
        certificate = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
        writer.transport.abort()
        return ssl.DER_cert_to_PEM_cert(certificate).encode()
    return b""
