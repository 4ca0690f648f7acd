"""The actions that every node has."""

from typing import Annotated, Any

from msgspec import Meta

from muster.api.meta import Model
from muster.node.actions import Action, Failed, Outputs, Refused
from muster.node.context import Context


class Nothing(Model, forbid_unknown_fields=True):
    pass


class Command(Model, forbid_unknown_fields=True):
    command: Annotated[list[str], Meta(min_length=1)]
    stdin: str = ""
    # The name under which standard output is returned, less its final line break.
    output: str = ""
    secret_output: str = ""


async def noop(context: Context, parameters: Nothing) -> None:
    """Shows that the node takes tasks."""


async def execute(context: Context, parameters: Command) -> Outputs:
    if not context.config.allow_exec:
        raise Refused(
            "this node does not run arbitrary commands; set `allowExec: true` in its agent's config"
        )
    secret = bool(parameters.secret_output)
    done = await context.run(
        *parameters.command, input=parameters.stdin, check=False, quiet=secret, streams=not secret
    )
    values, text = {"exitCode": str(done.code)}, done.stdout.removesuffix("\n")
    if not done.ok:
        raise Failed(f"{parameters.command[0]} exited with {done.code}", Outputs(values))
    if secret:
        return Outputs(values, {parameters.secret_output: text})
    return Outputs(values | ({parameters.output: context.redactor.clean(text)} if parameters.output else {}))


ACTIONS: dict[str, Action[Any]] = {"noop": Action(Nothing, noop), "exec": Action(Command, execute)}
