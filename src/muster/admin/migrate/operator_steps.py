"""The migration steps that involve an operator, which are the same for a ClusterManager and a Klusterlet."""

import shlex
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any

from muster.admin.migrate import image_check
from muster.admin.migrate.plan import MigrationPlan, MigrationSettings
from muster.api.builtin import CRDS, SECRETS
from muster.api.cluster import HUB_NAMESPACE
from muster.api.cluster_manager import ClusterManager
from muster.api.conditions import find
from muster.api.klusterlet import Klusterlet
from muster.api.meta import Document
from muster.api.operator import APPLIED, SETTINGS_SUPPORTED
from muster.errors import MusterError
from muster.install.hub_setup import install_manifests
from muster.install.location import Location
from muster.install.objects import DEPLOYMENTS
from muster.install.operators import Side, operator_manifests
from muster.install.pods import LOCAL_IMAGE, ROLE_LABEL
from muster.install.progress import DeploymentProgress, describe_pod_problem
from muster.install.secret_kubeconfig import connection_from_secret
from muster.install.settings import PlanSettings
from muster.install.validation import Validation, is_ocm_image
from muster.kube.client import Client

IMAGE_BEFORE = "fleet.muster.dev/image-before"

Owner = ClusterManager | Klusterlet


async def list_owners(client: Client, side: Side) -> Sequence[Any]:
    """The ClusterManagers or Klusterlets. There are none if OCM was installed without an operator."""
    return await client.list(side.resource) if await client.find(CRDS, side.resource.full_name) else []


def plan_settings(settings: MigrationSettings) -> PlanSettings:
    return PlanSettings(image=settings.image or LOCAL_IMAGE)


async def target_cluster(home: Client, location: Location, secret_name: str, stack: AsyncExitStack) -> Client:
    """The cluster that a hosted installation serves, and otherwise the one that it runs on."""
    if not location.hosted:
        return home
    secret = await home.find(SECRETS, secret_name, location.namespace)
    if secret is None:
        raise MusterError(
            f"the Secret {location.namespace}/{secret_name}, with its cluster's kubeconfig, is missing"
        )
    return await stack.enter_async_context(Client(connection_from_secret(secret)))


def add_findings(migration: MigrationPlan, side: Side, owner: Owner, validation: Validation) -> None:
    """Adds what Muster's operator would report about the object to the plan's blockers and notes."""
    what = f"{side.resource.kind} {owner.name}"
    if owner.deleting:
        migration.blockers.append(f"{what} is being deleted")
    migration.blockers += [f"{what}: {finding}" for finding in validation.invalid + validation.unsupported]
    migration.notes += [f"{what}: {finding}" for finding in validation.ignored]


def command_line(arguments: Sequence[str], *without: str) -> str:
    """The command that the operator would run, without the options that only make sense in its pods."""
    return shlex.join(["muster", *(argument for argument in arguments if not argument.startswith(without))])


def plan_image_check(
    migration: MigrationPlan, client: Client, settings: MigrationSettings, side: Side
) -> None:
    if settings.image:
        migration.add_step(
            f"Check that the cluster can run {settings.image}",
            lambda: image_check.check_image_runs(client, side, settings),
        )


def plan_operator(
    migration: MigrationPlan,
    client: Client,
    settings: MigrationSettings,
    side: Side,
    expected: dict[str, tuple[str, str]],
) -> None:
    """Installs the operator and waits. `expected` has the name and namespace of each owner's Deployment."""

    async def install() -> None:
        for name in expected:
            # The operator would treat an image whose name is not one of OCM's as Muster's, and run it.
            owner = await client.get(side.resource.seen_as(Document), name)
            old_image = owner.json().get("spec", {}).get(side.image_field, "")
            if not is_ocm_image(old_image) and old_image != settings.image:
                annotations = {IMAGE_BEFORE: owner.metadata.annotations.get(IMAGE_BEFORE, old_image)}
                patch = {"metadata": {"annotations": annotations}, "spec": {side.image_field: settings.image}}
                await client.patch(side.resource, name, "", patch)
        pull_secret = await image_check.merged_pull_secret(client, settings.pull_secret)
        await install_manifests(client, operator_manifests(side, settings.image, pull_secret=pull_secret))

    async def check() -> str:
        if cause := await _check_running(client, side.operator_name, HUB_NAMESPACE):
            return cause
        for name, deployment in expected.items():
            owner: Owner = await client.get(side.resource, name)
            conditions = owner.status.conditions if owner.status else []
            # Until Muster's operator has reported, the conditions are those that OCM's left behind.
            applied = find(conditions, APPLIED) if find(conditions, SETTINGS_SUPPORTED) else None
            if applied is None or applied.status != "True":
                return f"{side.resource.kind} {name} is not applied" + (
                    f": {applied.message}" if applied else ""
                )
            if cause := await _check_running(client, *deployment):
                return cause
        return ""

    migration.add_step(f"Install Muster's operator from {settings.image}", install)
    migration.add_step(f"Wait until it runs the {side.runs}", lambda: settings.wait(check))


async def _check_running(client: Client, name: str, namespace: str) -> str:
    live = await client.find(DEPLOYMENTS, name, namespace)
    if live is None or ROLE_LABEL not in live.metadata.labels:
        return f"the Deployment {namespace}/{name} does not exist yet"
    if (progress := DeploymentProgress.of(live)).done and progress.wanted:
        return ""
    return ": ".join(filter(None, [live.key, str(progress), await describe_pod_problem(client, live)]))
