"""Checks that a cluster can run Muster's image, before any of OCM's components is stopped."""

import json
from contextlib import suppress

from muster.admin.migrate.plan import MigrationSettings
from muster.api.builtin import NAMESPACES, SECRETS
from muster.api.cluster import HUB_NAMESPACE
from muster.api.meta import Json
from muster.api.operator import PULL_SECRET
from muster.errors import MusterError
from muster.install.objects import PODS, apply_all
from muster.install.operators import Side, operator_manifests
from muster.install.progress import problem_in
from muster.kube.client import Client
from muster.kube.errors import Conflict, Forbidden

POD = "muster-image-check"


async def merged_pull_secret(client: Client, given: bytes) -> bytes:
    """The given registry logins, merged with OCM's from the same Secret, which a rollback needs."""
    secret = await client.find(SECRETS, PULL_SECRET, HUB_NAMESPACE)
    return merged_logins(secret.data.get(".dockerconfigjson", b"") if secret else b"", given)


def merged_logins(stored: bytes, given: bytes) -> bytes:
    auths: Json = {}
    for config in stored, given:
        with suppress(ValueError, TypeError, KeyError):
            auths |= json.loads(config)["auths"]
    return json.dumps({"auths": auths}).encode() if auths else b""


async def check_image_runs(client: Client, side: Side, settings: MigrationSettings) -> None:
    """Runs `muster --version` in a pod with the operator's security settings."""
    pull_secret = await merged_pull_secret(client, settings.pull_secret)
    *parts, deployment = operator_manifests(side, settings.image, pull_secret=pull_secret)
    await apply_all(
        client, [manifest for manifest in parts if manifest["kind"] in (NAMESPACES.kind, SECRETS.kind)]
    )
    spec = deployment["spec"]["template"]["spec"]
    kept = "name", "image", "securityContext", "resources", "terminationMessagePolicy"
    spec = {key: spec[key] for key in ("securityContext", "imagePullSecrets") if key in spec} | {
        "containers": [{key: spec["containers"][0][key] for key in kept} | {"args": ["--version"]}],
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
    }
    created_uid = ""

    async def check() -> str:
        nonlocal created_uid
        pod = await client.find(PODS, POD, HUB_NAMESPACE)
        try:
            if pod is None:
                pod = await client.create(PODS, PODS.body(POD, HUB_NAMESPACE, spec=spec))
                created_uid = pod.metadata.uid
        except (Conflict, Forbidden) as error:  # A new namespace has no service account yet.
            return f"no pod can be created: {error}"
        if pod.metadata.uid != created_uid:
            await client.delete(PODS, pod)
            return "the pod of an earlier attempt still exists"
        status = pod.json().get("status", {})
        if status.get("phase") == "Failed":
            raise MusterError(f"`muster --version` fails in {settings.image}: {_last_log_line(status)}")
        return (
            "" if status.get("phase") == "Succeeded" else str(problem_in(status) or "its pod has not run yet")
        )

    try:
        await settings.wait(check)
    finally:
        if pod := await client.find(PODS, POD, HUB_NAMESPACE):
            await client.delete(PODS, pod)


def _last_log_line(status: Json) -> str:
    terminated = [
        container.get("state", {}).get("terminated", {}) for container in status.get("containerStatuses", [])
    ]
    text = (terminated[0].get("message") if terminated else status.get("message")) or "no output"
    return text.strip().rpartition("\n")[2]
