"""Rolls an operator, and then its hubs or agents, to another image."""

from muster.admin.operators import readiness
from muster.admin.operators.deployment import (
    find_operator,
    keep_customizations,
    no_operator_error,
    refuse_if_helm_managed,
)
from muster.admin.operators.waiting import Waiter
from muster.errors import MusterError
from muster.install.hub_setup import install_manifests
from muster.install.operators import Side, operator_manifests
from muster.install.progress import ready_pod_image
from muster.kube.client import Client


async def upgrade_operator(client: Client, side: Side, image: str, waiter: Waiter) -> list[str]:
    """Returns the names of the upgraded ClusterManagers or Klusterlets.

    The operator goes first, since it installs the CRDs and RBAC that the new image needs.
    """
    operator = await find_operator(client, side)
    refuse_if_helm_managed(operator, "helm upgrade")
    if operator is None:
        raise no_operator_error(client, side)
    namespace, old_image = operator.metadata.namespace, await ready_pod_image(client, operator)
    await install_manifests(client, keep_customizations(operator_manifests(side, image, namespace), operator))
    try:
        await readiness.wait_for_operator(client, side, namespace, image, waiter)
    except MusterError as error:
        rollback = f"; to roll back, run `muster upgrade {side.runs} --image {old_image}`"
        hint = "" if old_image in ("", image) else rollback
        raise MusterError(f"{error}\nThe {side.runs} is unchanged{hint}.") from None
    names = [owner.name for owner in await client.list(side.resource) if not owner.deleting]
    for name in names:
        await client.patch(side.resource, name, "", {"spec": {side.image_field: image}})
    for name in names:
        await readiness.wait_for_installation(client, side, name, image, waiter)
    return names
