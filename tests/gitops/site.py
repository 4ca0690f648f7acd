from muster.api.meta import Document
from muster.api.release import RELEASES
from muster.api.source import FETCH_REQUESTED, SOURCES
from muster.install.objects import CONFIG_MAPS
from tests.support.objects import config_map
from tests.support.waiting import eventually, unique


class Site:
    def __init__(self, member, new_app, repo, namespace):
        self.member, self.hub, self.repo, self.namespace = member, member.hub, repo, namespace
        self.new_app, self.source = new_app, unique("source")
        self.muster = new_app().muster
        self.where = "--clusters", member.name, "-n", namespace

    def maps(self, **versions):
        """ConfigMaps without a namespace."""
        bodies = [config_map(name, "", version=str(version)) for name, version in versions.items()]
        return [body | {"metadata": {"name": body["metadata"]["name"]}} for body in bodies]

    def add(self, *options):
        return self.muster("source", "add", self.source, self.repo.url, "--interval=1h", *options)

    def get(self):
        return self.hub.get(SOURCES, self.source, "muster")

    def fetch(self):
        return self.muster("source", "fetch", self.source)

    async def push(self, files, message="Change it"):
        commit = self.repo.commit(files, message)
        await self.fetch()
        return commit

    async def release(self, path, *options):
        app = self.new_app()
        await app.run(
            "apply", "--source", self.source, "--path", path, *self.where, "--wait-healthy", *options
        )
        return app

    async def versions(self, namespace=None):
        found = await self.member.cluster.list(CONFIG_MAPS.seen_as(Document), namespace or self.namespace)
        return {x.name: x.json()["data"]["version"] for x in found if x.name != "kube-root-ca.crt"}

    async def has(self, namespace=None, **versions):
        """Waits until the namespace has exactly these ConfigMaps."""

        async def check():
            assert await self.versions(namespace) == {
                name: str(version) for name, version in versions.items()
            }
            return True

        await eventually(check)

    async def built(self, app):
        """Waits until the hub has looked at the release again, and returns it."""
        token = unique("token")
        await self.hub.patch(
            RELEASES, app.name, app.namespace, {"metadata": {"annotations": {FETCH_REQUESTED: token}}}
        )

        async def check():
            release = await app.get()
            return (
                release.status.build
                and release.status.build.handled == token
                and release.observed
                and release
            )

        return await eventually(check)
