"""Makes a real API server fail writes: with 500, by a webhook that nobody serves, or with 403, by a policy."""

from contextlib import asynccontextmanager

from muster.admin.ocm import VALIDATING_WEBHOOKS
from muster.api.builtin import ADMISSION_POLICIES, ADMISSION_POLICY_BINDINGS
from muster.kube.errors import ApiError
from muster.local.ports import free_port
from tests.support.waiting import eventually, unique


def _writes(resource):
    rule = {"apiGroups": [resource.group], "apiVersions": ["*"], "resources": [resource.plural]}
    return [rule | {"operations": ["CREATE", "UPDATE"]}]


def _only(namespace):
    return {"matchLabels": {"kubernetes.io/metadata.name": namespace}}


def dead_webhook(resource, namespace):
    """For writes of the resource in that namespace."""
    hook = {
        "name": "check.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{free_port()}/"},
        "rules": _writes(resource),
        "namespaceSelector": _only(namespace),
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    return VALIDATING_WEBHOOKS.body(unique("hook"), webhooks=[hook])


async def until_guarded(client, resource, probe, saying="calling webhook"):
    async def is_guarded():
        try:
            await client.create(resource, probe, dryRun="All")
        except ApiError as error:
            return saying in str(error)

    await eventually(is_guarded)


@asynccontextmanager
async def failing_writes(client, resource, probe):
    """Writes fail in the namespace of `probe`, which must be a valid object."""
    hook = await client.create(VALIDATING_WEBHOOKS, dead_webhook(resource, probe["metadata"]["namespace"]))
    try:
        await until_guarded(client, resource, probe)
        yield
    finally:
        await client.delete(VALIDATING_WEBHOOKS, hook)


@asynccontextmanager
async def denied_writes(client, resource, probe):
    """As `failing_writes`, but they are forbidden."""
    name = unique("deny")
    spec = {
        "matchConstraints": {
            "resourceRules": _writes(resource),
            "namespaceSelector": _only(probe["metadata"]["namespace"]),
        },
        "validations": [{"expression": "false", "reason": "Forbidden", "message": "not just now"}],
    }
    policy = await client.create(ADMISSION_POLICIES, ADMISSION_POLICIES.body(name, spec=spec))
    body = ADMISSION_POLICY_BINDINGS.body(name, spec={"policyName": name, "validationActions": ["Deny"]})
    binding = await client.create(ADMISSION_POLICY_BINDINGS, body)
    try:
        await until_guarded(client, resource, probe, "not just now")
        yield
    finally:
        await client.delete(ADMISSION_POLICY_BINDINGS, binding)
        await client.delete(ADMISSION_POLICIES, policy)
