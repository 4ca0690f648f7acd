"""notifier add, list and remove."""

from typing import TYPE_CHECKING, cast, get_args

from muster.cli.options import Commands, command, names, option, text
from muster.cli.output import Table, note, say
from muster.cli.release.flags import ReleaseNamespaceOptions
from muster.cli.source.flags import key_option, read_key
from muster.errors import UsageError

if TYPE_CHECKING:
    from muster.api.notifier import EventType, NotifierType

TYPES: dict[str, "NotifierType"] = {
    "webhook": "Webhook",
    "slack": "Slack",
    "github": "GitHub",
    "gitlab": "GitLab",
    "gitea": "Gitea",
}


def register(commands: Commands) -> None:
    examples = """
        muster notifier add chat --type slack --url-file slack.url --events Failed,RolledBack,AwaitingApproval
        muster notifier add statuses --type github --source apps --token-file token.txt
    """
    command(commands, "add", add, examples)
    command(commands, "list", list_notifiers, "muster notifier list")
    command(commands, "remove", remove, "muster notifier remove chat")


class NotifierOptions(ReleaseNamespaceOptions):
    name: str = option(metavar="NAME", type=text, help="the notifier's name")


class AddOptions(NotifierOptions):
    type: str = option(
        "--type",
        choices=list(TYPES),
        default="webhook",
        help="the last three set commit statuses (default: webhook)",
    )
    url: str | None = option(
        "--url", type=text, metavar="URL", help="the address, or the root of a Git server's API"
    )
    source: str | None = option(
        "--source", type=text, metavar="NAME", help="only this source and its releases"
    )
    releases: list[str] = option(
        "--releases", type=names, default=[], metavar="A,B", help="only these releases"
    )
    events: list[str] = option("--events", type=names, default=[], metavar="A,B", help="only these events")
    url_file: str | None = key_option("--url-file", "the address, if it is a secret")
    token: str | None = key_option(
        "--token-file", "the Git server's access token, or a key to sign webhooks with"
    )
    ca: str | None = key_option("--ca-file", "the CA of the server's certificate")


async def add(options: AddOptions) -> None:
    """Send what happens to releases and sources from now on: to a webhook, to Slack, or as commit statuses.

    A webhook's address is stored in a Secret, since it is often all that a sender needs.
    """
    from muster.admin.sources import lifecycle
    from muster.api import notifier as api
    from muster.api.cluster import check_label_name
    from muster.api.source import SOURCES
    from muster.cli.connect import hub_client
    from muster.sources.access import Address, text_in
    from muster.sources.forges import usual_api

    check_label_name(options.name, "notifier")
    url = text_in({"": read_key(options.url_file)}, "") if options.url_file else options.url or ""
    is_status = options.type not in ("webhook", "slack")
    if not (options.source and options.token if is_status else url):
        raise UsageError(
            f"--type {options.type} needs {'--source and --token-file' if is_status else '--url or --url-file'}"
        )
    if url and Address.of(url).scheme not in ("http", "https"):
        raise UsageError("the address must start with https:// or http://")
    if unknown := [event for event in options.events if event not in get_args(api.EventType)]:
        raise UsageError(f"there is no event {unknown[0]}; choose from {', '.join(get_args(api.EventType))}")
    keys = {key: read_key(path) for key, path in (("token", options.token), ("ca.crt", options.ca)) if path}
    keys |= {"url": url.encode()} if url else {}
    secret, events = (
        lifecycle.own_secret(api.NOTIFIERS, options.name),
        cast("list[EventType]", options.events),
    )
    spec = api.NotifierSpec(TYPES[options.type], "", secret, options.source or "", options.releases, events)
    async with hub_client(options) as hub:
        if options.source:
            source = await lifecycle.get(hub, SOURCES, options.source, options.release_namespace)
            url = url or usual_api(spec.type, source.spec.url)
        host = Address.of(url).host
        await lifecycle.create(hub, api.NOTIFIERS, options.name, options.release_namespace, spec, keys, host)
    say(f"Added the notifier {options.name}. `muster notifier list` shows whether its messages arrive.")


async def list_notifiers(options: ReleaseNamespaceOptions) -> None:
    """List the notifiers, each with why its last message did not arrive, if it did not."""
    from muster.api.conditions import find
    from muster.api.notifier import NOTIFIERS, READY
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        notifiers = await hub.list(NOTIFIERS, options.release_namespace)
    if not notifiers:
        return note("There are no notifiers; add one with `muster notifier add`.")
    rows = [
        (
            x.name,
            x.spec.type,
            ",".join(x.spec.events) or "all",
            (ready.message or "Ready") if ready else "not seen yet",
        )
        for x in notifiers
        for ready in [find(x.status.conditions, READY)]
    ]
    Table().print([("NAME", "TYPE", "EVENTS", "STATE"), *rows])


async def remove(options: NotifierOptions) -> None:
    """Remove a notifier, and the address and token that it was given."""
    from muster.admin.sources import lifecycle
    from muster.api.notifier import NOTIFIERS
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        await lifecycle.remove(
            hub, NOTIFIERS, await lifecycle.get(hub, NOTIFIERS, options.name, options.release_namespace)
        )
    say(f"Removed the notifier {options.name}.")
