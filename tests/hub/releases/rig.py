"""A release on clusters whose agents the test plays."""

from muster.api.cluster import AVAILABLE, CLUSTERS, UNREACHABLE_TAINT
from muster.api.conditions import condition, merged
from muster.api.times import timestamp
from muster.api.work import WORKS
from muster.hub.releases.action_starter import FIRST_HEARTBEAT_SECONDS
from muster.runtime.tasks import gather_all
from tests.hub.replicasets.fleet import conditions, version_of
from tests.support.objects import config_map
from tests.support.waiting import eventually


class Rig:
    def __init__(self, fleet, app, clock):
        self.fleet, self.app, self.hub, self.clock = fleet, app, fleet.client, clock

    async def join(self, count, **labels):
        return await self.fleet.join(count, labels | {"fleet": self.fleet.prefix})

    async def join_with_version(self, count):
        """Clusters that a chart can be rendered for."""
        clusters, status = await self.join(count), {"status": {"version": {"kubernetes": "v1.34.3"}}}
        await gather_all(*(self.hub.patch(CLUSTERS, name, "", status, "status") for name in clusters))
        self.clock.advance(FIRST_HEARTBEAT_SECONDS)
        return clusters

    def apply(self, version, *arguments, where=None):
        where = ["-l", f"fleet={self.fleet.prefix}"] if where is None else where
        return self.app.apply(
            [config_map("app", "default", version=version)], *where, "--no-wait", *arguments
        )

    async def has(self, versions):
        """Waits until exactly these clusters have works, at these versions."""

        async def check():
            works = await self.app.works()
            found = {cluster: version_of(each[0]) for cluster, each in works.items() if each}
            assert found == versions, f"{found} is not {versions}"
            return True

        await eventually(check)

    async def is_left_on(self, versions):
        """`has`, for a removal, which waits to see whether more clusters follow."""

        async def check():
            return (await self.app.works()).keys() == versions.keys()

        await self.clock.advance_until(check, 1)
        await self.has(versions)

    async def report(self, *clusters, reason="ResourcesHealthy", message="", lag=0):
        """As Muster's agent would."""

        async def report(cluster):
            work = await self.hub.get(WORKS, (await self.app.works())[cluster][0].name, cluster)
            said = conditions(
                work.metadata.generation - lag, Applied=True, Progressing=reason != "ResourcesHealthy"
            )
            said[1] |= {"reason": reason, "message": message}
            await self.hub.patch(WORKS, work.name, cluster, {"status": {"conditions": said}}, "status")

        await gather_all(*map(report, clusters))

    def fail(self, cluster):
        return self.report(cluster, reason="ResourcesDegraded", message="Deployment shop/web: it crashed")

    async def ship(self, clusters, *arguments, **options):
        """A first revision that has succeeded."""
        await self.apply("1", *arguments, **options)
        await self.has(dict.fromkeys(clusters, "1"))
        await self.report(*clusters)
        await self.app.says("Healthy")

    async def cut_off(self, cluster):
        live = await self.hub.get(CLUSTERS, cluster)
        lost = merged(live.status.conditions, condition(AVAILABLE, None, "Silent", "its agent is silent"))
        await self.hub.patch(CLUSTERS, cluster, "", {"status": {"conditions": lost}}, "status")
        taint = {
            "key": UNREACHABLE_TAINT,
            "effect": "NoSelect",
            "timeAdded": timestamp(self.clock.now() - 60),
        }
        await self.hub.patch(CLUSTERS, cluster, "", {"spec": {"taints": [taint]}})

    async def restart(self):
        await self.fleet.stop()
        self.fleet.start("placement", "releases")
