"""An admission webhook that nobody serves, which makes a real API server answer 500."""

from contextlib import asynccontextmanager

from muster.fleet.ocm import VALIDATING
from muster.kube.errors import ApiError
from muster.local.ports import free_port
from tests.support.waiting import eventually, unique


def dead_webhook(resource, namespace):
    """For writes of the resource in that namespace."""
    rule = {"apiGroups": [resource.group], "apiVersions": ["*"], "resources": [resource.plural]}
    hook = {
        "name": "check.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{free_port()}/"},
        "rules": [rule | {"operations": ["CREATE", "UPDATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    return VALIDATING.body(unique("hook"), webhooks=[hook])


async def until_guarded(client, resource, probe):
    async def is_guarded():
        try:
            await client.create(resource, probe, dryRun="All")
        except ApiError as error:
            return "calling webhook" in str(error)

    await eventually(is_guarded)


@asynccontextmanager
async def failing_writes(client, resource, probe):
    """Writes fail in the namespace of `probe`, which must be a valid object."""
    hook = await client.create(VALIDATING, dead_webhook(resource, probe["metadata"]["namespace"]))
    try:
        await until_guarded(client, resource, probe)
        yield
    finally:
        await client.delete(VALIDATING, hook)
