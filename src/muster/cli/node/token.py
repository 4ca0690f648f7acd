"""`muster node token`."""

from typing import TYPE_CHECKING

from muster.cli.common_flags import HubOptions
from muster.cli.node.flags import nats_servers_option
from muster.cli.options import Commands, command, option, seconds, text
from muster.cli.output import Table, note, say

if TYPE_CHECKING:
    from muster.kube.client import Client


def register(verbs: Commands) -> None:
    examples = """
        muster node token
        muster node token --ttl 10m --name n1
        muster node token --list
    """
    command(verbs, "token", token, examples)


class TokenOptions(HubOptions):
    ttl: float = option(
        "--ttl", type=seconds, default="24h", metavar="TIME", help="its lifetime (default: 24h)"
    )
    name: str | None = option("--name", type=text, help="let it enrol this node only")
    servers: list[str] | None = nats_servers_option(
        "--server", "NATS as the machine sees it (default: the hub's setting)"
    )
    list_tokens: bool = option(
        "--list", exclusive="action", action="store_true", help="list the tokens that are valid"
    )
    revoke: str | None = option(
        "--revoke", exclusive="action", type=text, metavar="ID", help="revoke that token"
    )


async def token(options: TokenOptions) -> None:
    """Print a token with which machines can join, until it expires."""
    from muster.admin.nodes.tokens import revoke_token
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        if options.revoke:
            await revoke_token(hub, options.revoke)
            say(f"The token {options.revoke} is revoked. Nodes that joined with it stay.")
        elif options.list_tokens:
            await _list_tokens(hub)
        else:
            await _create_token(hub, options)


async def _list_tokens(hub: "Client") -> None:
    from muster.admin.nodes.tokens import valid_tokens
    from muster.api.times import timestamp
    from muster.bus.tokens import token_id

    records = await valid_tokens(hub)
    if rows := [
        [token_id(record.key), timestamp(record.expires), record.node or "any"] for record in records
    ]:
        Table().print([["ID", "EXPIRES", "NODE"], *rows])
    else:
        note("There are no valid tokens.")


async def _create_token(hub: "Client", options: TokenOptions) -> None:
    from muster.admin.nodes.tokens import new_token
    from muster.api.times import timestamp
    from muster.bus.addresses import host_of
    from muster.bus.tokens import token_id

    created, record = await new_token(hub, options.ttl, options.name or "", options.servers or ())
    say(created.pack())
    note(
        f"Token {token_id(record.key)} is valid until {timestamp(record.expires)}. Use it with `muster node join`."
    )
    if all(host_of(server) in ("127.0.0.1", "::1", "localhost") for server in created.servers):
        note("It works on this machine only; for others, start the fleet with --listen and --advertise.")
