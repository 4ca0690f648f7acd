"""The manual's examples, applied as it says."""

import asyncio
from pathlib import Path

from muster.api.placement import GROUP_NAME_LABEL
from muster.scheduling.pages import clusters_in
from tests.hub.placement.sites import Site, scheduler

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "examples" / "placement"


async def test_examples(hub, hub_plane, kubectl_path, background, tmp_path):
    async def kubectl(*arguments):
        options = f"--kubeconfig={hub_plane.kubeconfig}", f"--cache-dir={tmp_path}"
        process = await asyncio.create_subprocess_exec(kubectl_path, *options, *arguments)
        assert await process.wait() == 0

    background.start(scheduler(hub_plane))
    site = Site(hub, "shop")
    await kubectl("apply", "-f", EXAMPLES / "setup.yaml")
    try:
        await kubectl("apply", "-f", EXAMPLES)
        await site.settles_on(["paris", "berlin", "ohio"], "production")
        await site.settles_on(["berlin", "ohio"], "regions")
        await site.settles_on(["paris", "berlin", "ohio", "lab"], "waves")
        waves = await site.decisions("waves")
        assert [(x.metadata.labels[GROUP_NAME_LABEL], site.short(clusters_in([x]))) for x in waves] == [
            ("canary", ["paris"]),
            ("", ["berlin", "lab"]),
            ("", ["ohio"]),
        ]
    finally:
        await kubectl("delete", "--wait=false", "--ignore-not-found", "-f", EXAMPLES)


def test_the_manual_quotes_an_example_as_it_is():
    assert (EXAMPLES / "production.yaml").read_text() in (ROOT / "docs" / "placement.md").read_text()
