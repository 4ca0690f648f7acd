"""Add-ons on the managed cluster: their hub credentials, and their health by Lease."""

import asyncio

from muster.agent.settings import AgentSettings
from muster.api.addon import ADDONS, CREDENTIAL_LABEL
from muster.api.builtin import SECRETS
from muster.api.work import hub_hash
from muster.runtime.manager import Manager
from muster.runtime.tasks import race


async def run(hub: Manager, cluster: Manager, settings: AgentSettings) -> None:
    addons = hub.informers.of(ADDONS, settings.cluster_name)
    secrets = cluster.informers.of(SECRETS, label=CREDENTIAL_LABEL)
    needed = asyncio.Event()
    addons.listen(lambda _old, _new: needed.set())
    secrets.listen(lambda _old, _new: needed.set())

    async def run_controllers() -> None:
        await needed.wait()  # An agent without add-ons never imports these modules.
        from muster.agent.addons.credentials import CredentialController
        from muster.agent.addons.leases import LeaseController

        label_value = hub_hash(f"{hub.client.server} {settings.cluster_name}")[:32]
        credentials = CredentialController(addons, secrets, label_value, settings)
        await race(
            credentials.run(), credentials.requests.run(), LeaseController(addons, cluster.client).run()
        )

    await race(hub.run(), cluster.run(), run_controllers())
