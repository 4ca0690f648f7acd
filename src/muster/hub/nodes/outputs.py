"""What the steps of an operation returned, for the controller that made it."""

from muster.api.builtin import SECRETS
from muster.api.node import NAMESPACE
from muster.api.operation import OPERATION_LABEL, TASKS, NodeTask, Operation
from muster.kube.client import Client


async def step_outputs(client: Client, operation: Operation, step: str) -> dict[str, dict[str, str]]:
    """By node, for those on which the step has succeeded. Secret outputs are among them."""
    tasks = await client.list(TASKS, labels=f"{OPERATION_LABEL}={operation.metadata.uid}")
    return {
        task.spec.node: task.status.outputs | await secret_outputs(client, task)
        for task in tasks
        if task.spec.step == step and task.phase == "Succeeded"
    }


async def secret_outputs(client: Client, task: NodeTask) -> dict[str, str]:
    if not task.status.secret_outputs:
        return {}
    secret = await client.get(SECRETS, task.name, NAMESPACE)
    return {key: value.decode() for key, value in secret.data.items()}
