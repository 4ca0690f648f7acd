"""`muster store add`, `list` and `remove`."""

from pathlib import Path

from muster.cli.common_flags import HubOptions, yes_option
from muster.cli.options import Commands, command, count, option, path, text
from muster.cli.output import Table, confirm, note, say
from muster.cli.store.flags import BucketOptions


def register(verbs: Commands) -> None:
    examples = """
        muster store add offsite s3://backups/muster --region eu-west-1 --key offsite.key
        muster store add offsite s3://backups --endpoint https://s3.example.com --key offsite.key --every 1h --keep 48
    """
    command(verbs, "add", add, examples)
    command(verbs, "list", list_stores, "muster store list")
    command(verbs, "remove", remove, "muster store remove offsite")


class AddOptions(BucketOptions):
    name: str = option(type=text, metavar="NAME", help="the store")
    url: str = option(type=text, metavar="URL", help="s3://BUCKET or s3://BUCKET/PREFIX")
    key: Path = option(
        "--key", type=path, required=True, metavar="FILE", help="its age key; written if the file is missing"
    )
    every: str | None = option(
        "--every", type=text, metavar="TIME", help="back the hub up this often, or `never` (default: 6h)"
    )
    keep: int | None = option(
        "--keep", type=count, metavar="N", help="how many of those to keep (default: 28)"
    )


async def add(options: AddOptions) -> None:
    """Add a bucket for backups, and back the hub up to it from now on. Repeat it to change a store.

    The credential comes from $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY, and is tried before anything is saved.
    """
    from muster.admin.backup.stores import add_store
    from muster.cli.connect import hub_client

    schedule = {
        name: value for name, value in (("every", options.every), ("keep", options.keep)) if value is not None
    }
    async with hub_client(options) as hub:
        is_written = await add_store(
            hub, options.name, options.given_spec(options.url) | {"hub": schedule}, options.key
        )
    say(
        f"{options.url} works, and is the store {options.name}. `muster store list` shows the hub's last backup."
    )
    if is_written:
        note(f"Keep {options.key} away from the hub. If the hub is lost, nothing else opens these backups.")


async def list_stores(options: HubOptions) -> None:
    """List the stores, and the state of the hub's backups in each."""
    from muster.api.backup_store import BACKED_UP, BACKUP_STORES
    from muster.api.conditions import find
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        stores = await hub.list(BACKUP_STORES)
    rows = []
    for store in stores:
        state = find(store.status.conditions, BACKED_UP)
        problem = state.message if state and state.status == "False" else ""
        rows.append(
            [
                store.name,
                store.spec.url,
                store.spec.hub.every,
                state.reason if state else "-",
                store.status.last_backup_time or "-",
                problem,
            ]
        )
    if rows:
        Table().print([["NAME", "URL", "EVERY", "STATUS", "LAST-BACKUP", "MESSAGE"], *rows])
    else:
        note("There are no stores; see `muster store add`.")


class RemoveOptions(HubOptions):
    name: str = option(type=text, metavar="NAME", help="the store")
    yes: bool = yes_option()


async def remove(options: RemoveOptions) -> None:
    """Stop using a store. Its backups stay in the bucket."""
    from muster.admin.backup.stores import get_store, remove_store
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        store = await get_store(hub, options.name)
        if not options.yes:
            confirm(f"The hub forgets the key of {store.name}. Only your key file then opens its backups.")
        await remove_store(hub, store)
    say(f"{store.name} is removed. Its backups stay in {store.spec.url}.")
