"""Finds OCM's Deployments and scales them to zero. They are kept for a rollback."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import PurePosixPath

from muster import clock
from muster.admin.migrate.plan import MigrationPlan, MigrationSettings
from muster.admin.ocm import active_ocm_leases
from muster.api.meta import Document, Object
from muster.install.objects import DEPLOYMENTS, PODS
from muster.install.pods import ROLE_LABEL
from muster.kube.client import Client

REPLICAS_BEFORE = "fleet.muster.dev/replicas-before"
_OPERATOR_LEASES = {"hub": "clustermanager-lock", "klusterlet": "klusterlet-lock"}
# Labels and annotations of the tools that would scale a Deployment up again.
_MANAGING_TOOLS = {
    "olm.owner": "OLM",
    "argocd.argoproj.io/instance": "Argo CD",
    "argocd.argoproj.io/tracking-id": "Argo CD",
    "kustomize.toolkit.fluxcd.io/name": "Flux",
    "helm.toolkit.fluxcd.io/name": "Flux",
    "meta.helm.sh/release-name": "Helm's next upgrade",
}


def is_operator(deployment: Document, role: str) -> bool:
    """Recognises OCM's operator by its command, since its name and namespace vary. `role` is hub or klusterlet."""
    for container in deployment.json()["spec"]["template"]["spec"]["containers"]:
        command = [*container.get("command", []), *container.get("args", [])]
        if (
            len(command) > 1
            and command[1] == role
            and PurePosixPath(command[0]).name == "registration-operator"
        ):
            return True
    return False


async def find_operators(client: Client, role: str) -> list[Document]:
    return [deployment for deployment in await client.list(DEPLOYMENTS) if is_operator(deployment, role)]


async def find_components(
    client: Client, namespace: str, owner: str, parts: Collection[str]
) -> list[Document]:
    """OCM's Deployments for an owner. Muster's operator reuses one name, so those that it took over are skipped."""
    names = {f"{owner}-{part}" for part in parts}
    deployments = await client.list(DEPLOYMENTS, namespace)
    return [
        deployment
        for deployment in deployments
        if deployment.name in names and ROLE_LABEL not in deployment.metadata.labels
    ]


def plan_scale_down(
    migration: MigrationPlan,
    client: Client,
    settings: MigrationSettings,
    what: str,
    deployments: Sequence[Document],
) -> None:
    if not deployments:
        return
    migration.add_step(
        f"Scale {what} to zero: {', '.join(deployment.key for deployment in deployments)}",
        partial(_scale_down, client, settings, deployments),
    )
    for deployment in deployments:
        keys = deployment.metadata.labels.keys() | deployment.metadata.annotations.keys()
        for tool in sorted({name for key, name in _MANAGING_TOOLS.items() if key in keys}):
            migration.notes.append(
                f"{tool} would start {deployment.key} again; set its replicas to 0 there first"
            )


def plan_wait_for_leases(
    migration: MigrationPlan,
    client: Client,
    settings: MigrationSettings,
    namespaces: Collection[str],
    deployments: Sequence[Document],
) -> None:
    """Waits for OCM's Leases to be released, which also covers processes that no Deployment runs."""
    if not deployments:
        migration.notes.append(
            "No Deployment here runs OCM's programs. If they run elsewhere, stop them first"
        )

    async def check() -> str:
        held = [
            lock
            for namespace in namespaces
            for lock in await active_ocm_leases(client, namespace, clock.now())
        ]
        return f"OCM's programs still hold the Leases {', '.join(held)}; stop them" if held else ""

    migration.add_step("Wait until OCM's programs have released their Leases", lambda: settings.wait(check))


def plan_final_check(
    migration: MigrationPlan, client: Client, settings: MigrationSettings, deployments: Sequence[Document]
) -> None:
    if deployments:
        migration.add_step(
            "Check that OCM's Deployments are still at zero",
            lambda: _wait_until_stopped(client, settings, deployments),
        )


async def _scale_down(client: Client, settings: MigrationSettings, deployments: Sequence[Document]) -> None:
    for deployment in deployments:
        live = await client.find(DEPLOYMENTS, deployment.name, deployment.metadata.namespace)
        if live and ROLE_LABEL not in live.metadata.labels and (replicas := _replicas(live)):
            metadata = {"uid": live.metadata.uid, "annotations": {REPLICAS_BEFORE: str(replicas)}}
            patch = {"metadata": metadata, "spec": {"replicas": 0}}
            await client.patch(DEPLOYMENTS, live.name, live.metadata.namespace, patch)
    await _wait_until_stopped(client, settings, deployments)


async def _wait_until_stopped(
    client: Client, settings: MigrationSettings, deployments: Sequence[Document]
) -> None:
    async def check() -> str:
        for deployment in deployments:
            live = await client.find(DEPLOYMENTS, deployment.name, deployment.metadata.namespace)
            if live is None or ROLE_LABEL in live.metadata.labels:
                continue
            if _replicas(live):
                return f"something has scaled {live.key} up again"
            # A terminating pod is no longer counted in the status, but its process still runs.
            selector = live.json()["spec"]["selector"].get("matchLabels", {})
            labels = ",".join([*(f"{key}={value}" for key, value in selector.items()), f"!{ROLE_LABEL}"])
            pods = (
                await client.list(PODS.seen_as(Object), live.metadata.namespace, labels=labels)
                if selector
                else []
            )
            if pods or live.json().get("status", {}).get("replicas"):
                return f"the pods of {live.key} have not terminated"
            # An operator can outlive its Pod object, and would restart the Deployments that are stopped next.
            locks = {
                f"{live.metadata.namespace}/{lease}"
                for role, lease in _OPERATOR_LEASES.items()
                if is_operator(live, role)
            }
            if locks and locks & set(await active_ocm_leases(client, live.metadata.namespace, clock.now())):
                return f"{live.key} still holds its Lease"
        return ""

    await settings.wait(check)


def _replicas(deployment: Document) -> int:
    return int(deployment.json()["spec"].get("replicas", 1))
