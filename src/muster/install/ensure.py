"""Creates namespaces and CRDs, and waits for an installation step to take effect."""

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
    """Installs CRDs and waits until they are served. Returns the names of newer ones, which are left unchanged."""
    newer = await map_concurrently(partial(_install_crd, client, upgrade=upgrade), definitions)
    return [name for name in newer if name]


async def _install_crd(client: Client, definition: Definition, upgrade: bool) -> str:
    resource = definition.versions[0]
    live = await client.find(builtin.CRDS, resource.full_name)
    newer = live is not None and versions.is_newer(live.metadata.annotations)
    # Kinds from Kubernetes' own groups may have been installed, at a newer version, by another program.
    if upgrade and not newer and not resource.group.endswith("k8s.io"):
        await client.apply(
            builtin.CRDS, await conversion.keep_served_state(client, versions.annotated_manifest(definition))
        )
    elif live is None:
        with suppress(Conflict):
            await client.create(builtin.CRDS, versions.annotated_manifest(definition))

    async def established() -> bool:
        status = (await client.get(builtin.CRDS, resource.full_name)).json().get("status", {})
        return any(
            (condition["type"], condition["status"]) == ("Established", "True")
            for condition in status.get("conditions") or []
        )

    await wait_until(established, f"the CRD {resource.full_name} is not established")
    return resource.full_name if newer else ""


async def wait_until(check: Callable[[], Awaitable[bool]], failure: str) -> None:
    """Polls until the check passes. On the event loop's clock, since it waits for a real API server."""
    try:
        async with asyncio.timeout(WAIT_SECONDS):
            while not await check():
                await asyncio.sleep(0.15)
    except TimeoutError:
        raise MusterError(f"{failure} after {WAIT_SECONDS} s") from None
