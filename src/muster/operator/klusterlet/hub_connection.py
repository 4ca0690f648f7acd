"""Probes whether an agent's credentials work on its hub. That takes at most three requests for one hub."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from muster.api.builtin import SIGNING_REQUESTS, Secret
from muster.api.cluster import CLUSTERS
from muster.api.conditions import condition
from muster.api.klusterlet import HUB_CONNECTION_DEGRADED, IDENTITY_SECRET, HostAlias
from muster.api.meta import Condition, Resource
from muster.api.reasons import operator as reasons
from muster.api.work import WORKS
from muster.errors import MusterError
from muster.install.secret_kubeconfig import connection_from_secret
from muster.kube.client import Client
from muster.kube.errors import Unauthorized
from muster.kube.kubeconfig import Connection
from muster.kube.self_access import self_is_allowed
from muster.runtime.tasks import gather_all

TIMEOUT_SECONDS = 10

_Permission = tuple[str, Resource[Any], dict[str, str]]  # A verb, a resource, and further attributes.


class _CredentialState(NamedTuple):
    reason: str
    message: str


class _Reasons(NamedTuple):
    functional: str
    unauthorized: str
    error: str


_BOOTSTRAP_REASONS = _Reasons(
    reasons.BOOTSTRAP_SECRET_FUNCTIONAL, reasons.BOOTSTRAP_SECRET_UNAUTHORIZED, reasons.BOOTSTRAP_SECRET_ERROR
)
_IDENTITY_REASONS = _Reasons(
    reasons.HUB_CONNECTION_FUNCTIONAL, reasons.HUB_KUBECONFIG_UNAUTHORIZED, reasons.HUB_KUBECONFIG_ERROR
)


async def probe(
    identity: Secret | None, bootstraps: Mapping[str, Secret | None], cluster: str, alias: HostAlias | None
) -> Condition:
    """Returns the HubConnectionDegraded condition.

    The bootstrap credentials are probed only if the agent's own does not work. Otherwise they may safely expire.
    """
    own = await _probe_identity(identity, cluster, alias)
    if own.reason == reasons.HUB_CONNECTION_FUNCTIONAL:
        return condition(HUB_CONNECTION_DEGRADED, False, own.reason, own.message)
    states = await gather_all(*(_probe_bootstrap(name, secret, alias) for name, secret in bootstraps.items()))
    best = next((state for state in states if state.reason == reasons.BOOTSTRAP_SECRET_FUNCTIONAL), states[0])
    message = ". ".join(state.message for state in [*states, own])
    return condition(HUB_CONNECTION_DEGRADED, True, f"{best.reason},{own.reason}", message)


async def _probe_bootstrap(name: str, secret: Secret | None, alias: HostAlias | None) -> _CredentialState:
    if secret is None:
        message = f"The Secret {name} does not exist; put `muster token -o kubeconfig` in its key kubeconfig"
        return _CredentialState(reasons.BOOTSTRAP_SECRET_MISSING, message)
    reason, detail = await _check_access(
        secret, alias, [("create", SIGNING_REQUESTS, {})], _BOOTSTRAP_REASONS
    )
    if reason == reasons.BOOTSTRAP_SECRET_UNAUTHORIZED:
        detail += "; get a new one with `muster token`"
    return _CredentialState(reason, f"{name}: {detail}")


async def _probe_identity(secret: Secret | None, cluster: str, alias: HostAlias | None) -> _CredentialState:
    waiting = f"The agent has no credential yet; once it has asked, run `muster accept {cluster}` on the hub"
    if secret is None:
        return _CredentialState(reasons.HUB_KUBECONFIG_SECRET_MISSING, waiting)
    if not secret.data.get("kubeconfig"):
        return _CredentialState(reasons.HUB_KUBECONFIG_MISSING, waiting)
    if not secret.data.get("cluster-name"):
        return _CredentialState(reasons.CLUSTER_NAME_MISSING, f"{IDENTITY_SECRET} names no cluster")
    permissions: list[_Permission] = [
        ("patch", CLUSTERS, {"name": cluster, "subresource": "status"}),
        ("watch", WORKS, {"namespace": cluster}),
    ]
    reason, detail = await _check_access(secret, alias, permissions, _IDENTITY_REASONS)
    return _CredentialState(reason, f"{IDENTITY_SECRET}: {detail}")


async def _check_access(
    secret: Secret, alias: HostAlias | None, permissions: list[_Permission], reason_for: _Reasons
) -> _CredentialState:
    try:
        connection = connection_from_secret(secret)
        async with asyncio.timeout(TIMEOUT_SECONDS), Client(with_host_alias(connection, alias)) as hub:
            for verb, resource, attributes in permissions:
                if not await self_is_allowed(hub, verb, resource, **attributes):
                    message = f"{connection.server} does not let it {verb} {resource.plural}"
                    return _CredentialState(reason_for.unauthorized, message)
    except Unauthorized as error:
        return _CredentialState(reason_for.unauthorized, str(error))
    except (MusterError, TimeoutError) as error:
        return _CredentialState(reason_for.error, str(error) or "the hub does not answer in time")
    return _CredentialState(reason_for.functional, f"it works on {connection.server}")


def with_host_alias(connection: Connection, alias: HostAlias | None) -> Connection:
    """Applies the alias to a connection. The agent's pod has it in its hosts file, but the operator's does not."""
    url = urlsplit(connection.server)
    if alias is None or url.hostname != alias.hostname.lower():
        return connection
    server = url._replace(netloc=f"{alias.ip}:{url.port or 443}").geturl()
    return replace(connection, server=server, tls_server_name=connection.tls_server_name or alias.hostname)
