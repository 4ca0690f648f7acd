"""Checks that suit any API server, and the means that the checks of both sides share."""

import asyncio
import os
import ssl
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import product
from urllib.parse import urlsplit

from muster import __version__, clock
from muster.admin.doctor.findings import Check, Finding, Patient, error, expiry, some, warning
from muster.api.builtin import CRDS, Lease
from muster.api.crd import Definition
from muster.api.meta import Document, Json, Object, Resource
from muster.api.times import unix_time
from muster.install import versions
from muster.install.objects import DEPLOYMENTS
from muster.install.pods import ROLE_LABEL
from muster.install.progress import Progress, pod_trouble
from muster.install.roles import Account
from muster.kube.access import allowed
from muster.kube.client import Client
from muster.kube.credentials import Credentials
from muster.kube.errors import ApiError
from muster.kube.transport import environment_proxy
from muster.runtime.tasks import map_concurrently

MAX_SKEW_SECONDS = 30
ANSWER_SECONDS = 10
_WHO_AM_I = Resource("authentication.k8s.io", "v1", "selfsubjectreviews", "SelfSubjectReview", Object, False)


def common_checks() -> list[tuple[str, Check]]:
    return [("clock", _clock), ("certificates", _server_certificates), ("processes", _pods)]


async def clock_offset(client: Client) -> float | None:
    """How far the server's clock is ahead of ours, to about a second. None before Kubernetes 1.28."""
    with suppress(ApiError):
        before = clock.now()
        stamp = (await client.create(_WHO_AM_I, {})).metadata.creation_timestamp  # It is not stored.
        return unix_time(stamp) + 0.5 - (before + clock.now()) / 2 if stamp else None
    return None


def skew(one: str, other: str, seconds: float) -> Iterator[Finding]:
    if abs(seconds) > MAX_SKEW_SECONDS:
        yield warning(
            f"the clock of {one} is {abs(seconds):.0f} s {'ahead of' if seconds > 0 else 'behind'} {other}",
            "Run NTP on both; certificates and time limits depend on it.",
        )


def is_renewed(lease: Lease, now: float) -> bool:
    spec = lease.spec
    return bool(spec.holder_identity and spec.renew_time) and (
        now < unix_time(spec.renew_time or "") + spec.lease_duration_seconds + MAX_SKEW_SECONDS
    )


async def definitions(client: Client, wanted: Sequence[Definition], cure: str) -> AsyncIterator[Finding]:
    live = {crd.name: crd.metadata.annotations for crd in await client.list(CRDS.seen_as(Object))}
    names = [definition.versions[0].full_name for definition in wanted]
    if missing := [name for name in names if name not in live]:
        yield error(f"CRDs are missing: {some(missing)}", cure)
    if newer := [name for name in names if versions.is_newer(live.get(name, {}))]:
        yield warning(
            f"CRDs are from a release after Muster {__version__}: {some(newer)}", "Use a newer muster."
        )


async def denied_to(client: Client, account: Account, manifests: Iterable[Json]) -> list[str]:
    """What the roles among these manifests would allow, and the account may not do."""
    asked = {
        (verb, rule["apiGroups"][0], resource, manifest["metadata"].get("namespace", ""), name)
        for manifest in manifests
        for rule in manifest.get("rules", [])
        for verb, resource, name in product(rule["verbs"], rule["resources"], rule.get("resourceNames", [""]))
    }
    groups = ["system:serviceaccounts", f"system:serviceaccounts:{account.namespace}", "system:authenticated"]

    async def refusal(question: tuple[str, str, str, str, str]) -> str:
        verb, group, path, namespace, name = question
        resource, _, subresource = path.partition("/")
        attributes = {"group": group, "resource": resource, "subresource": subresource, "name": name}
        subject = {"user": account.user, "groups": groups}
        may = await allowed(client, subject, verb=verb, namespace=namespace, **attributes)
        return "" if may else f"{verb} {path}"

    return sorted(set(await map_concurrently(refusal, asked)) - {""})


async def own_deployments(client: Client) -> Sequence[Document]:
    return await client.list(DEPLOYMENTS, labels=ROLE_LABEL)


def stuck(kind: str, obj: Object, cure: str) -> Finding:
    held = f", held by {', '.join(obj.metadata.finalizers)}" if obj.metadata.finalizers else ""
    return error(f"{kind} {obj.key} has been deleting since {obj.metadata.deletion_timestamp}{held}", cure)


async def _clock(patient: Patient) -> AsyncIterator[Finding]:
    for finding in skew("the API server", "this machine's", patient.offset or 0):
        yield finding


async def _pods(patient: Patient) -> AsyncIterator[Finding]:
    for deployment in await own_deployments(patient.client):
        progress = Progress.of(deployment)
        if progress.wanted and not progress.done:
            cause = await pod_trouble(patient.client, deployment)
            yield (warning if progress.available else error)(
                f"Deployment {deployment.key}: {progress}" + (f" ({cause})" if cause else ""),
                f"See `kubectl -n {deployment.metadata.namespace} logs deployment/{deployment.name}`.",
            )


async def _server_certificates(patient: Patient) -> AsyncIterator[Finding]:
    connection = patient.client.transport.connection
    own = (
        connection.certificate
        if isinstance(connection.certificate, bytes)
        else connection.certificate.read_bytes()
    )
    # A bundle keeps old CAs for a while, so it is its longest-lived one that counts.
    authorities = [
        list(expiry("the server's CA", pem, patient.now, _NEW_CA)) for pem in _blocks(connection.ca)
    ]
    found = min(authorities, key=len, default=[])
    if own:
        found += expiry("your own certificate", own, patient.now, "Get a new kubeconfig.")
    if served := await _served_certificate(patient.client):
        cure = "Renew it: `kubeadm certs renew` on a kubeadm cluster, or restart a local fleet."
        found += expiry("the API server's certificate", served, patient.now, cure)
    for finding in found:
        yield finding


_NEW_CA = "Rotate the cluster's CA. On a hub, agents then need new bootstrap kubeconfigs."


def _blocks(pem: bytes) -> list[bytes]:
    start = b"-----BEGIN CERTIFICATE-----"
    return [start + each for each in pem.split(start)[1:]]


async def _served_certificate(client: Client) -> bytes:
    """Empty if the server is reached through a proxy."""
    connection = client.transport.connection
    if connection.proxy_url or environment_proxy(connection.server, os.environ):
        return b""
    url, tls = urlsplit(connection.server), (await Credentials(connection).current()).tls
    with suppress(OSError):
        async with asyncio.timeout(ANSWER_SECONDS):
            name = connection.tls_server_name or url.hostname
            _, writer = await asyncio.open_connection(
                url.hostname, url.port or 443, ssl=tls, server_hostname=name
            )
        certificate = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
        writer.transport.abort()
        return ssl.DER_cert_to_PEM_cert(certificate).encode()
    return b""
