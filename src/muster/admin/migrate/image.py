"""Proves that a cluster can run Muster's image, before anything of OCM's is stopped."""

import json
from contextlib import suppress

from muster.admin.migrate.move import Terms
from muster.api.builtin import NAMESPACES, SECRETS
from muster.api.cluster import HUB_NAMESPACE
from muster.api.meta import Json
from muster.api.operator import PULL_SECRET
from muster.errors import MusterError
from muster.install.objects import PODS, apply_all
from muster.install.operators import Side, operator_manifests
from muster.install.progress import trouble
from muster.kube.client import Client
from muster.kube.errors import Conflict, Forbidden

POD = "muster-image-check"


async def logins(client: Client, given: bytes) -> bytes:
    """OCM keeps its own in the same Secret. They stay, since going back needs them."""
    secret = await client.find(SECRETS, PULL_SECRET, HUB_NAMESPACE)
    return merged_logins(secret.data.get(".dockerconfigjson", b"") if secret else b"", given)


def merged_logins(stored: bytes, given: bytes) -> bytes:
    auths: Json = {}
    for config in stored, given:
        with suppress(ValueError, TypeError, KeyError):
            auths |= json.loads(config)["auths"]
    return json.dumps({"auths": auths}).encode() if auths else b""


async def try_out(client: Client, side: Side, terms: Terms) -> None:
    pull_secret = await logins(client, terms.pull_secret)
    *parts, deployment = operator_manifests(side, terms.image, pull_secret=pull_secret)
    await apply_all(client, [each for each in parts if each["kind"] in (NAMESPACES.kind, SECRETS.kind)])
    spec = deployment["spec"]["template"]["spec"]
    kept = "name", "image", "securityContext", "resources", "terminationMessagePolicy"
    spec = {key: spec[key] for key in ("securityContext", "imagePullSecrets") if key in spec} | {
        "containers": [{key: spec["containers"][0][key] for key in kept} | {"args": ["--version"]}],
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
    }
    made = ""

    async def obstacle() -> str:
        nonlocal made
        pod = await client.find(PODS, POD, HUB_NAMESPACE)
        try:
            if pod is None:
                pod = await client.create(PODS, PODS.body(POD, HUB_NAMESPACE, spec=spec))
                made = pod.metadata.uid
        except (Conflict, Forbidden) as error:  # A new namespace has no account yet.
            return f"no pod can be created: {error}"
        if pod.metadata.uid != made:
            await client.delete(PODS, pod)
            return "the pod of an earlier attempt has not gone"
        status = pod.json().get("status", {})
        if status.get("phase") == "Failed":
            raise MusterError(f"`muster --version` fails in {terms.image}: {_last_words(status)}")
        return "" if status.get("phase") == "Succeeded" else trouble(status) or "its pod has not run yet"

    try:
        await terms.wait(obstacle)
    finally:
        if pod := await client.find(PODS, POD, HUB_NAMESPACE):
            await client.delete(PODS, pod)


def _last_words(status: Json) -> str:
    ended = [each.get("state", {}).get("terminated", {}) for each in status.get("containerStatuses", [])]
    text = (ended[0].get("message") if ended else status.get("message")) or "it says nothing"
    return text.strip().rpartition("\n")[2]
