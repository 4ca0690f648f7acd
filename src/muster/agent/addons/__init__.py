"""Add-ons on the managed cluster: their hub credentials, and their health by lease."""

import asyncio

from muster.agent.settings import AgentSettings
from muster.api.addon import ADDONS
from muster.api.builtin import SECRETS
from muster.api.work import hub_hash
from muster.runtime.manager import Manager
from muster.runtime.tasks import race

# On a Secret: which hub and cluster it is a credential for. An agent touches only those with its own value.
CREDENTIAL_LABEL = "fleet.muster.dev/addon-credential"


async def run(hub: Manager, cluster: Manager, settings: AgentSettings) -> None:
    addons = hub.informers.of(ADDONS, settings.cluster_name)
    secrets = cluster.informers.of(SECRETS, label=CREDENTIAL_LABEL)
    needed = asyncio.Event()
    addons.listen(lambda _old, _new: needed.set())
    secrets.listen(lambda _old, _new: needed.set())

    async def control() -> None:
        await needed.wait()  # An agent without add-ons loads none of this.
        from muster.agent.addons.credentials import Credentials
        from muster.agent.addons.leases import Leases

        mark = hub_hash(f"{hub.client.server} {settings.cluster_name}")[:32]
        credentials = Credentials(addons, secrets, mark, settings)
        await race(credentials.run(), credentials.requests.run(), Leases(addons, cluster.client).run())

    await race(hub.run(), cluster.run(), control())
