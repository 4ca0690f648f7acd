"""What moving a ClusterManager and moving a Klusterlet have in common."""

import shlex
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any

from muster.admin.migrate import image
from muster.admin.migrate.move import Move, Terms
from muster.api.builtin import CRDS, SECRETS
from muster.api.cluster import HUB_NAMESPACE
from muster.api.cluster_manager import ClusterManager
from muster.api.conditions import find
from muster.api.klusterlet import Klusterlet
from muster.api.meta import Document
from muster.api.operator import APPLIED, SUPPORTED
from muster.errors import MusterError
from muster.install.objects import DEPLOYMENTS
from muster.install.operators import Side, operator_manifests
from muster.install.pods import LOCAL_IMAGE, ROLE_LABEL
from muster.install.progress import Progress, pod_trouble
from muster.install.setup import install_manifests
from muster.kube.client import Client
from muster.operator.hosting import connection_in
from muster.operator.place import Installed
from muster.operator.review import Review, is_ocm_image
from muster.operator.settings import OperatorSettings

IMAGE_BEFORE = "fleet.muster.dev/image-before"

Described = ClusterManager | Klusterlet


async def described(client: Client, side: Side) -> Sequence[Any]:
    """The operator's objects. OCM may have been installed without one."""
    return await client.list(side.resource) if await client.find(CRDS, side.resource.full_name) else []


def settings_for(terms: Terms) -> OperatorSettings:
    return OperatorSettings(image=terms.image or LOCAL_IMAGE)


async def target_of(home: Client, place: Installed, secret_name: str, stack: AsyncExitStack) -> Client:
    """The cluster that a hosted installation is for, and otherwise the one that it runs on."""
    if not place.hosted:
        return home
    secret = await home.find(SECRETS, secret_name, place.namespace)
    if secret is None:
        raise MusterError(
            f"the Secret {place.namespace}/{secret_name}, with its cluster's kubeconfig, is missing"
        )
    return await stack.enter_async_context(Client(connection_in(secret)))


def judge(move: Move, side: Side, obj: Described, review: Review) -> None:
    """Takes over what Muster's operator would say about the object."""
    what = f"{side.resource.kind} {obj.name}"
    if obj.deleting:
        move.blockers.append(f"{what} is being deleted")
    move.blockers += [f"{what}: {each}" for each in review.invalid + review.refused]
    move.notes += [f"{what}: {each}" for each in review.skipped]


def command_line(arguments: Sequence[str], *without: str) -> str:
    """What the operator would run, less the options that only make sense in its pods."""
    return shlex.join(["muster", *(each for each in arguments if not each.startswith(without))])


def plan_trial(move: Move, client: Client, terms: Terms, side: Side) -> None:
    if terms.image:
        move.step(f"Check that the cluster can run {terms.image}", lambda: image.try_out(client, side, terms))


def plan_operator(
    move: Move, client: Client, terms: Terms, side: Side, runs: dict[str, tuple[str, str]]
) -> None:
    """`runs` gives, for each of the operator's objects, the name and namespace of the Deployment to expect."""

    async def install() -> None:
        for name in runs:
            # An image of a name that is not OCM's would be taken for Muster's.
            obj = await client.get(side.resource.seen_as(Document), name)
            before = obj.json().get("spec", {}).get(side.image_field, "")
            if not is_ocm_image(before) and before != terms.image:
                noted = {IMAGE_BEFORE: obj.metadata.annotations.get(IMAGE_BEFORE, before)}
                patch = {"metadata": {"annotations": noted}, "spec": {side.image_field: terms.image}}
                await client.patch(side.resource, name, "", patch)
        pull_secret = await image.logins(client, terms.pull_secret)
        await install_manifests(client, operator_manifests(side, terms.image, pull_secret=pull_secret))

    async def obstacle() -> str:
        if cause := await _not_running(client, side.operator, HUB_NAMESPACE):
            return cause
        for name, deployment in runs.items():
            obj: Described = await client.get(side.resource, name)
            conditions = obj.status.conditions if obj.status else []
            # Until Muster's operator has reported, the conditions are those that OCM's left behind.
            applied = find(conditions, APPLIED) if find(conditions, SUPPORTED) else None
            if applied is None or applied.status != "True":
                return f"{side.resource.kind} {name} is not applied" + (
                    f": {applied.message}" if applied else ""
                )
            if cause := await _not_running(client, *deployment):
                return cause
        return ""

    move.step(f"Install Muster's operator from {terms.image}", install)
    move.step(f"Wait until it runs the {side.runs}", lambda: terms.wait(obstacle))


async def _not_running(client: Client, name: str, namespace: str) -> str:
    live = await client.find(DEPLOYMENTS, name, namespace)
    if live is None or ROLE_LABEL not in live.metadata.labels:
        return f"the Deployment {namespace}/{name} is not there yet"
    if (progress := Progress.of(live)).done and progress.wanted:
        return ""
    return ": ".join(filter(None, [live.key, str(progress), await pod_trouble(client, live)]))
