"""The steps that every installation takes: namespaces, CRDs, and waiting for them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from muster.api import builtin
from muster.api.crd import Definition
from muster.errors import MusterError
from muster.install import conversion, versions
from muster.kube.client import Client
from muster.kube.errors import Conflict
from muster.runtime.tasks import map_concurrently

WAIT_SECONDS = 90


async def ensure_namespace(client: Client, name: str) -> None:
    if await client.find(builtin.NAMESPACES, name) is None:
        with suppress(Conflict):
            await client.create(builtin.NAMESPACES, builtin.NAMESPACES.body(name))


async def install_crds(
    client: Client, definitions: Sequence[Definition], *, upgrade: bool = True
) -> list[str]:
    """Returns, once all are served, the names of those that are newer than ours. They are never written."""
    newer = await map_concurrently(partial(_install_crd, client, upgrade=upgrade), definitions)
    return [name for name in newer if name]


async def _install_crd(client: Client, definition: Definition, upgrade: bool) -> str:
    resource = definition.versions[0]
    live = await client.find(builtin.CRDS, resource.full_name)
    newer = live is not None and versions.is_newer(live.metadata.annotations)
    # Kinds from Kubernetes' own groups may have been installed, at a newer version, by another program.
    if upgrade and not newer and not resource.group.endswith("k8s.io"):
        await client.apply(builtin.CRDS, await conversion.as_served(client, versions.stamped(definition)))
    elif live is None:
        with suppress(Conflict):
            await client.create(builtin.CRDS, versions.stamped(definition))

    async def established() -> bool:
        status = (await client.get(builtin.CRDS, resource.full_name)).json().get("status", {})
        return any(
            x["type"] == "Established" and x["status"] == "True" for x in status.get("conditions") or []
        )

    await until(established, f"the CRD {resource.full_name} is not established")
    return resource.full_name if newer else ""


async def until(holds: Callable[[], Awaitable[bool]], failure: str) -> None:
    try:
        async with asyncio.timeout(WAIT_SECONDS):
            while not await holds():
                await asyncio.sleep(0.15)
    except TimeoutError:
        raise MusterError(f"{failure} after {WAIT_SECONDS} s") from None
