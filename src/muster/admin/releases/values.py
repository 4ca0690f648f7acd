"""Reads the values of a chart that are kept elsewhere: at a URL, in an object on the hub, or in helm's own records."""

import asyncio
import urllib.request
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from muster.api.cluster import ManagedCluster
from muster.api.query import FACTS, FactsQuestion, QuerySpec
from muster.errors import MusterError
from muster.formats import yaml
from muster.formats.packing import unpack
from muster.kube.client import Client
from muster.releases.asker import Asker, NoAnswer
from muster.releases.chart_inputs import ChartValues, ValuesFile
from muster.releases.facts import ClusterFacts
from muster.releases.placeholders import PLACEHOLDER_PREFIX
from muster.releases.values import as_stored, read_object
from muster.runtime.tasks import map_concurrently, race

URL_SECONDS = 30


async def read_values(hub: Client, namespace: str, values: ChartValues) -> ChartValues:
    """The values as a revision stores them: all read, checked, and without the names of their files."""

    async def read(file: ValuesFile) -> ValuesFile:
        return as_stored(
            file, await read_object(hub, namespace, file) if file.origin else await contents_of(file)
        )

    return replace(values, files=[await read(file) for file in values.files])


async def contents_of(file: ValuesFile) -> bytes:
    return await asyncio.to_thread(_from_url, file.name) if file.data is None else file.data


async def with_helm_values(
    hub: Client, team: str, name: str, namespace: str, clusters: Sequence[ManagedCluster], kept: ChartValues
) -> ChartValues:
    """Adds the values that helm has on each cluster, as `helm upgrade` would keep them.

    The hub refuses to take over on a cluster that gives no answer here and turns out to have values.
    """
    asker, found = Asker(hub, team), dict[str, list[str]]()
    known = {cluster for file in kept.files for cluster in file.clusters}

    async def ask(cluster: ManagedCluster) -> None:
        with suppress(NoAnswer):
            await asker.require_agent(cluster, FACTS)
            answer = await asker.ask(
                cluster.name, QuerySpec(facts=FactsQuestion(name, namespace, helm_contents=True))
            )
            record = unpack(answer.facts, ClusterFacts, "the agent's answer").helm
            if record and record.deployed and record.deployed.config:
                text = yaml.dump(record.deployed.config).replace(PLACEHOLDER_PREFIX, f"${PLACEHOLDER_PREFIX}")
                found.setdefault(text, []).append(cluster.name)

    async def ask_all() -> None:
        await map_concurrently(ask, [cluster for cluster in clusters if cluster.name not in known], 64)

    await race(ask_all(), asker.run())
    files = [
        ValuesFile("helm's values", text.encode(), clusters=sorted(names))
        for text, names in sorted(found.items())
    ]
    return ChartValues([*kept.files, *files], from_helm=True)


def _from_url(url: str) -> bytes:
    if not url.startswith(("http://", "https://")):
        raise MusterError(f"{url}: only http and https URLs are read; pipe it in and name -")
    try:
        with urllib.request.urlopen(url, timeout=URL_SECONDS) as response:
            return bytes(response.read(yaml.MAX_BYTES + 1))
    except (OSError, ValueError) as error:
        raise MusterError(f"{url.partition('?')[0]}: cannot read: {error}") from None
