"""Reads a NodeTask's secret outputs, which are stored in a Secret of the task's name."""

from muster.api.builtin import SECRETS
from muster.api.node import NAMESPACE
from muster.api.operation import NodeTask
from muster.kube.client import Client


async def secret_outputs(client: Client, task: NodeTask) -> dict[str, str]:
    if not task.status.secret_outputs:
        return {}
    secret = await client.get(SECRETS, task.name, NAMESPACE)
    return {key: value.decode() for key, value in secret.data.items()}
