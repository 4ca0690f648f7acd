"""The examples in the docs, applied as described there."""

import asyncio
from pathlib import Path

from muster.api.placement import GROUP_NAME_LABEL
from muster.scheduling.pages import clusters_in
from tests.hub.placement.sites import PlacementSite, run_scheduler

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "examples" / "placement"


async def test_examples(hub, hub_plane, kubectl_path, background, tmp_path):
    async def kubectl(*arguments):
        options = f"--kubeconfig={hub_plane.kubeconfig}", f"--cache-dir={tmp_path}"
        process = await asyncio.create_subprocess_exec(kubectl_path, *options, *arguments)
        assert await process.wait() == 0

    background.start(run_scheduler(hub_plane))
    site = PlacementSite(hub, "shop")
    await kubectl("apply", "-f", EXAMPLES / "setup.yaml")
    try:
        await kubectl("apply", "-f", EXAMPLES)
        await site.settles_on(["paris", "berlin", "ohio"], "production")
        await site.settles_on(["berlin", "ohio"], "regions")
        await site.settles_on(["paris", "berlin", "ohio", "lab"], "waves")
        waves = await site.decisions("waves")
        assert [
            (wave.metadata.labels[GROUP_NAME_LABEL], site.short(clusters_in([wave]))) for wave in waves
        ] == [
            ("canary", ["paris"]),
            ("", ["berlin", "lab"]),
            ("", ["ohio"]),
        ]
    finally:
        await kubectl("delete", "--wait=false", "--ignore-not-found", "-f", EXAMPLES)


def test_the_docs_quote_an_example_exactly():
    assert (EXAMPLES / "production.yaml").read_text() in (
        ROOT / "docs" / "guides" / "placement.md"
    ).read_text()
