"""Finds out whether an agent's credentials work on its hub, with three requests at most for one hub."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from muster.api.builtin import SIGNING_REQUESTS, Secret
from muster.api.cluster import CLUSTERS
from muster.api.conditions import condition
from muster.api.klusterlet import HUB_CONNECTION, IDENTITY_SECRET, HostAlias
from muster.api.meta import Condition, Resource
from muster.api.work import WORKS
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Unauthorized
from muster.kube.kubeconfig import Connection
from muster.kube.own_access import permitted
from muster.operator.hosting import connection_in
from muster.runtime.tasks import gather_all

PATIENCE_SECONDS = 10

Question = tuple[str, Resource[Any], dict[str, str]]
Verdict = tuple[str, str]  # The end of a reason, and a message.


async def judge(
    identity: Secret | None, bootstraps: Mapping[str, Secret | None], cluster: str, alias: HostAlias | None
) -> Condition:
    """A bootstrap credential is needed only while the agent has none of its own, so it may well have expired."""
    own, own_message = await _identity(identity, cluster, alias)
    if not own:
        return condition(HUB_CONNECTION, False, "HubConnectionFunctional", own_message)
    verdicts = await gather_all(*(_bootstrap(name, secret, alias) for name, secret in bootstraps.items()))
    best = next((each for each in verdicts if each[0] == "Functional"), verdicts[0])
    message = ". ".join([*(text for _, text in verdicts), own_message])
    return condition(HUB_CONNECTION, True, f"BootstrapSecret{best[0]},{own}", message)


async def _bootstrap(name: str, secret: Secret | None, alias: HostAlias | None) -> Verdict:
    if secret is None:
        return (
            "Missing",
            f"The Secret {name} does not exist; put `muster token -o kubeconfig` in its key kubeconfig",
        )
    state, detail = await _ask(secret, alias, [("create", SIGNING_REQUESTS, {})])
    if state == "Unauthorized":
        detail += "; get a new one with `muster token`"
    return state or "Functional", f"{name}: {detail}"


async def _identity(secret: Secret | None, cluster: str, alias: HostAlias | None) -> Verdict:
    waiting = f"The agent has no certificate yet; once it has asked, run `muster accept {cluster}` on the hub"
    if secret is None:
        return "HubKubeConfigSecretMissing", waiting
    if not secret.data.get("kubeconfig"):
        return "HubKubeConfigMissing", waiting
    if not secret.data.get("cluster-name"):
        return "ClusterNameMissing", f"{IDENTITY_SECRET} names no cluster"
    questions: list[Question] = [
        ("patch", CLUSTERS, {"name": cluster, "subresource": "status"}),
        ("watch", WORKS, {"namespace": cluster}),
    ]
    state, detail = await _ask(secret, alias, questions)
    return state and f"HubKubeConfig{state}", f"{IDENTITY_SECRET}: {detail}"


async def _ask(secret: Secret, alias: HostAlias | None, questions: list[Question]) -> Verdict:
    try:
        connection = connection_in(secret)
        async with asyncio.timeout(PATIENCE_SECONDS), Client(aliased(connection, alias)) as hub:
            for verb, resource, attributes in questions:
                if not await permitted(hub, verb, resource, **attributes):
                    return "Unauthorized", f"{connection.server} does not let it {verb} {resource.plural}"
    except Unauthorized as error:
        return "Unauthorized", str(error)
    except (MusterError, TimeoutError) as error:
        return "Error", str(error) or "the hub does not answer in time"
    return "", f"it works on {connection.server}"


def aliased(connection: Connection, alias: HostAlias | None) -> Connection:
    """The agent's pod has the alias in its hosts file, and the operator's does not."""
    url = urlsplit(connection.server)
    if alias is None or url.hostname != alias.hostname.lower():
        return connection
    server = url._replace(netloc=f"{alias.ip}:{url.port or 443}").geturl()
    return replace(connection, server=server, tls_server_name=connection.tls_server_name or alias.hostname)
