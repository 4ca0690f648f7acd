"""render."""

from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from muster.cli.options import Commands, command, option, text
from muster.cli.output import note, say
from muster.cli.release.flags import RequestOptions
from muster.errors import MusterError

if TYPE_CHECKING:
    from muster.cli.release.request import LocalInputs


def register(commands: Commands) -> None:
    examples = """
        muster render shop --cluster edge1
        muster render shop --cluster edge1 --chart ./chart --set image.tag=2.2
    """
    command(commands, "render", render, examples)


class RenderOptions(RequestOptions):
    cluster: str = option(
        "--cluster", type=text, required=True, metavar="NAME", help="the cluster to render for"
    )
    notes: bool = option("--notes", action="store_true", help="print the chart's notes instead")
    show_secrets: bool = option(
        "--show-secrets", action="store_true", help="do not mask the values of Secrets"
    )
    # The targets do not matter here.
    clusters = selector = placement = count = spread = failover = None
    all_clusters = no_count = no_spread = no_failover = prune = False


def render(options: RenderOptions) -> Coroutine[Any, Any, None]:
    """Print the objects and hooks that a cluster gets of a release.

    That is the render which the hub has stored for the cluster, if there is one. With -f, -k or --chart, it is what
    the cluster would get of those. Nothing is changed.
    """
    from muster.cli.release.request import read_inputs

    has_sources = (
        options.paths or options.kustomize or options.chart or options.gives_values or options.patches
    )
    return _render(options, read_inputs(options) if has_sources else None)


async def _render(options: RenderOptions, inputs: "LocalInputs | None") -> None:
    from muster.admin.releases import control
    from muster.admin.releases.rendered import rendered, revision_for
    from muster.api.cluster import CLUSTERS
    from muster.cli.connect import hub_client
    from muster.cli.release.request import build_request
    from muster.formats import yaml
    from muster.manifests.secrets import masked
    from muster.releases import store
    from muster.releases.variants import Variants

    async with hub_client(options) as hub:
        name, namespace = options.name, options.release_namespace
        if (cluster := await hub.find(CLUSTERS, options.cluster)) is None:
            raise MusterError(f"there is no cluster {options.cluster!r}; see `muster get clusters`")
        if inputs:
            variants, revision = (await build_request(hub, options, inputs)).content, None
        else:
            revision = await revision_for(hub, await control.get(hub, name, namespace), cluster.name)
            variants = Variants(await store.load(hub, name, namespace, revision.digest))
        result = await rendered(hub, name, namespace, variants, cluster, revision)
    content = result.open()
    if variants.chart and not result.is_stored:
        note(f"The hub has not rendered this for {cluster.name}, so any random value will differ.")
    if options.notes:
        return say(content.notes.strip())
    shown = (body if options.show_secrets else masked(body) for body in (*content.objects, *content.hooks))
    say("".join(f"---\n{yaml.dump(body)}" for body in shown).rstrip("\n"))
