"""Finds OCM's Deployments and scales them to zero. They stay, as the way back."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import PurePosixPath

from muster import clock
from muster.admin.migrate.move import Move, Terms
from muster.admin.ocm import live_locks
from muster.api.meta import Document, Object
from muster.install.objects import DEPLOYMENTS, PODS
from muster.install.pods import ROLE_LABEL
from muster.kube.client import Client

REPLICAS_BEFORE = "fleet.muster.dev/replicas-before"
_LOCKS = {"hub": "clustermanager-lock", "klusterlet": "klusterlet-lock"}
# Marks of programs that would scale a Deployment up again.
_KEEPERS = {
    "olm.owner": "OLM",
    "argocd.argoproj.io/instance": "Argo CD",
    "argocd.argoproj.io/tracking-id": "Argo CD",
    "kustomize.toolkit.fluxcd.io/name": "Flux",
    "helm.toolkit.fluxcd.io/name": "Flux",
    "meta.helm.sh/release-name": "Helm's next upgrade",
}


def is_operator(deployment: Document, role: str) -> bool:
    """By what it runs, since its name and namespace are the installer's choice. `role` is hub or klusterlet."""
    for container in deployment.json()["spec"]["template"]["spec"]["containers"]:
        words = [*container.get("command", []), *container.get("args", [])]
        if len(words) > 1 and (PurePosixPath(words[0]).name, words[1]) == ("registration-operator", role):
            return True
    return False


async def operators(client: Client, role: str) -> list[Document]:
    return [each for each in await client.list(DEPLOYMENTS) if is_operator(each, role)]


async def components(client: Client, namespace: str, owner: str, parts: Collection[str]) -> list[Document]:
    """Muster's operator reuses one of the names, so those that it has taken over are left out."""
    names = {f"{owner}-{part}" for part in parts}
    listed = await client.list(DEPLOYMENTS, namespace)
    return [each for each in listed if each.name in names and ROLE_LABEL not in each.metadata.labels]


def plan_stop(move: Move, client: Client, terms: Terms, what: str, found: Sequence[Document]) -> None:
    if not found:
        return
    move.step(
        f"Scale {what} to zero: {', '.join(each.key for each in found)}", partial(_stop, client, terms, found)
    )
    for each in found:
        marks = each.metadata.labels.keys() | each.metadata.annotations.keys()
        for keeper in sorted({name for key, name in _KEEPERS.items() if key in marks}):
            move.notes.append(f"{keeper} would start {each.key} again; set its replicas to 0 there first")


def plan_silence(
    move: Move, client: Client, terms: Terms, namespaces: Collection[str], found: Sequence[Document]
) -> None:
    """This also covers programs that no Deployment runs."""
    if not found:
        move.notes.append("No Deployment here runs OCM's programs. If they run elsewhere, stop them first")

    async def obstacle() -> str:
        held = [lock for each in namespaces for lock in await live_locks(client, each, clock.now())]
        return f"OCM's programs still hold the Leases {', '.join(held)}; stop them" if held else ""

    move.step("Wait until OCM's programs have given up their leases", lambda: terms.wait(obstacle))


def plan_check(move: Move, client: Client, terms: Terms, found: Sequence[Document]) -> None:
    if found:
        move.step("Check that OCM's Deployments are still at zero", lambda: _await_end(client, terms, found))


async def _stop(client: Client, terms: Terms, found: Sequence[Document]) -> None:
    for each in found:
        live = await client.find(DEPLOYMENTS, each.name, each.metadata.namespace)
        if live and ROLE_LABEL not in live.metadata.labels and (replicas := _replicas(live)):
            metadata = {"uid": live.metadata.uid, "annotations": {REPLICAS_BEFORE: str(replicas)}}
            patch = {"metadata": metadata, "spec": {"replicas": 0}}
            await client.patch(DEPLOYMENTS, live.name, live.metadata.namespace, patch)
    await _await_end(client, terms, found)


async def _await_end(client: Client, terms: Terms, found: Sequence[Document]) -> None:
    async def obstacle() -> str:
        for each in found:
            live = await client.find(DEPLOYMENTS, each.name, each.metadata.namespace)
            if live is None or ROLE_LABEL in live.metadata.labels:
                continue
            if _replicas(live):
                return f"something has scaled {live.key} up again"
            # A pod that is ending is no longer counted in the status, but it still acts.
            selector = live.json()["spec"]["selector"].get("matchLabels", {})
            labels = ",".join([*(f"{key}={value}" for key, value in selector.items()), f"!{ROLE_LABEL}"])
            pods = (
                await client.list(PODS.seen_as(Object), live.metadata.namespace, labels=labels)
                if selector
                else []
            )
            if pods or live.json().get("status", {}).get("replicas"):
                return f"the pods of {live.key} have not ended"
            # An operator can outlive its Pod object, and would start again what is stopped next.
            locks = {
                f"{live.metadata.namespace}/{x}" for role, x in _LOCKS.items() if is_operator(live, role)
            }
            if locks and locks & set(await live_locks(client, live.metadata.namespace, clock.now())):
                return f"{live.key} still holds its Lease"
        return ""

    await terms.wait(obstacle)


def _replicas(deployment: Document) -> int:
    return int(deployment.json()["spec"].get("replicas", 1))
