"""Helpers that the checks of a hub and of a managed cluster share."""

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import product

from muster import __version__, clock
from muster.admin.doctor.findings import (
    Finding,
    error,
    name_list,
    warning,
)
from muster.api.builtin import CRDS, SELF_SUBJECT_REVIEWS, Lease
from muster.api.crd import Definition
from muster.api.meta import Document, Json, Object
from muster.api.times import unix_time
from muster.install import versions
from muster.install.objects import DEPLOYMENTS
from muster.install.pods import ROLE_LABEL
from muster.install.process_rbac import Account
from muster.kube.access import subject_is_allowed
from muster.kube.client import Client
from muster.kube.errors import ApiError
from muster.runtime.tasks import map_concurrently

MAX_SKEW_SECONDS = 30
TIMEOUT_SECONDS = 10


async def clock_offset(client: Client) -> float | None:
    """How far the server's clock is ahead of ours, to about a second. None before Kubernetes 1.28."""
    with suppress(ApiError):
        before = clock.now()
        stamp = (
            await client.create(SELF_SUBJECT_REVIEWS, {})
        ).metadata.creation_timestamp  # It is not stored.
        return unix_time(stamp) + 0.5 - (before + clock.now()) / 2 if stamp else None
    return None


def clock_skew_findings(subject: str, other: str, seconds: float) -> Iterator[Finding]:
    if abs(seconds) > MAX_SKEW_SECONDS:
        yield warning(
            f"the clock of {subject} is {abs(seconds):.0f} s {'ahead of' if seconds > 0 else 'behind'} {other}",
            "Run NTP on both; certificates and time limits depend on it.",
        )


def is_renewed(lease: Lease, now: float) -> bool:
    spec = lease.spec
    return bool(spec.holder_identity and spec.renew_time) and (
        now < unix_time(spec.renew_time or "") + spec.lease_duration_seconds + MAX_SKEW_SECONDS
    )


async def crd_findings(client: Client, wanted: Sequence[Definition], fix: str) -> AsyncIterator[Finding]:
    live = {crd.name: crd.metadata.annotations for crd in await client.list(CRDS.seen_as(Object))}
    names = [definition.versions[0].full_name for definition in wanted]
    if missing := [name for name in names if name not in live]:
        yield error(f"CRDs are missing: {name_list(missing)}", fix)
    if newer := [name for name in names if versions.is_newer(live.get(name, {}))]:
        yield warning(
            f"CRDs are from a release after Muster {__version__}: {name_list(newer)}", "Use a newer muster."
        )


async def missing_permissions(client: Client, account: Account, manifests: Iterable[Json]) -> list[str]:
    """The permissions that the roles among these manifests grant, but that the account lacks."""
    permissions = {
        (verb, rule["apiGroups"][0], resource, manifest["metadata"].get("namespace", ""), name)
        for manifest in manifests
        for rule in manifest.get("rules", [])
        for verb, resource, name in product(rule["verbs"], rule["resources"], rule.get("resourceNames", [""]))
    }
    groups = ["system:serviceaccounts", f"system:serviceaccounts:{account.namespace}", "system:authenticated"]

    async def describe_if_denied(permission: tuple[str, str, str, str, str]) -> str:
        verb, group, path, namespace, name = permission
        resource, _, subresource = path.partition("/")
        attributes = {"group": group, "resource": resource, "subresource": subresource, "name": name}
        subject = {"user": account.user, "groups": groups}
        is_allowed = await subject_is_allowed(client, subject, verb=verb, namespace=namespace, **attributes)
        return "" if is_allowed else f"{verb} {path}"

    return sorted(set(await map_concurrently(describe_if_denied, permissions)) - {""})


async def own_deployments(client: Client) -> Sequence[Document]:
    return await client.list(DEPLOYMENTS, labels=ROLE_LABEL)


def stuck_deletion(kind: str, obj: Object, fix: str) -> Finding:
    held = f", held by {', '.join(obj.metadata.finalizers)}" if obj.metadata.finalizers else ""
    return error(f"{kind} {obj.key} has been deleting since {obj.metadata.deletion_timestamp}{held}", fix)
