"""The actions that every node has."""

from typing import Annotated, Any

from msgspec import Meta

from muster.api.meta import Model
from muster.node.actions import Action, ActionFailed, ActionOutputs, ActionRefused
from muster.node.context import ActionContext


class NoParameters(Model, forbid_unknown_fields=True):
    pass


class ExecParameters(Model, forbid_unknown_fields=True):
    command: Annotated[list[str], Meta(min_length=1)]
    stdin: str = ""
    # The output name under which standard output is returned, without its final line break.
    output: str = ""
    secret_output: str = ""


async def noop(context: ActionContext, parameters: NoParameters) -> None:
    """Does nothing, which shows that the node takes tasks."""


async def execute(context: ActionContext, parameters: ExecParameters) -> ActionOutputs:
    if not context.config.allow_exec:
        raise ActionRefused(
            "this node does not run arbitrary commands; set `allowExec: true` in its agent's config"
        )
    secret = bool(parameters.secret_output)
    done = await context.run(
        *parameters.command, input=parameters.stdin, check=False, quiet=secret, streams=not secret
    )
    values, text = {"exitCode": str(done.code)}, done.stdout.removesuffix("\n")
    if not done.ok:
        raise ActionFailed(f"{parameters.command[0]} exited with {done.code}", ActionOutputs(values))
    if secret:
        return ActionOutputs(values, {parameters.secret_output: text})
    return ActionOutputs(
        values | ({parameters.output: context.redactor.redact(text)} if parameters.output else {})
    )


ACTIONS: dict[str, Action[Any]] = {
    "noop": Action(NoParameters, noop),
    "exec": Action(ExecParameters, execute),
}
