"""A team on the shared hub, with its own set, namespace and credential."""

from contextlib import asynccontextmanager, suppress

from muster.api.cluster import CLUSTERS, SET_LABEL, SETS
from muster.api.team import TEAMS
from muster.cli.common_flags import HubOptions
from muster.cli.connect import hub_client
from muster.kube.errors import NotFound
from tests.cli.support import PARSER
from tests.hub.releases.shipping import App
from tests.support.waiting import eventually, unique


class TeamApp(App):
    """Its commands have the team's kubeconfig and nothing else."""

    def run(self, command, *arguments):
        return self.muster(command, self.name, *arguments)


class TeamRig:
    def __init__(self, admin):
        """`admin` is an App that runs the administrator's commands."""
        self.admin, self.hub, self.name = admin, admin.hub, unique("team")
        self.namespace, self.set = f"{self.name}-apps", f"{self.name}-set"
        self.kubeconfig, self._apps = admin.folder / f"{self.name}.kubeconfig", []

    async def create(self, *members, sets=(), options=()):
        await self.hub.create(SETS, SETS.body(self.set))
        for member in members:
            await self.hub.patch(CLUSTERS, member.name, "", {"metadata": {"labels": {SET_LABEL: self.set}}})
        await self.command(
            "create", "--sets", ",".join([self.set, *sets]), "--namespaces", self.namespace, *options
        )
        await self.write_kubeconfig()
        return self

    async def write_kubeconfig(self):
        self.kubeconfig.write_text((await self.command("kubeconfig")).partition("Valid until")[0])
        # The API server learns of the account and its role from watches.
        await eventually(lambda: self.app().muster("get", "releases"))

    def command(self, verb, *arguments):
        return self.admin.muster("team", verb, self.name, *arguments)

    def app(self):
        self._apps.append(TeamApp(self.hub, self.kubeconfig, self.admin.folder, self.name))
        return self._apps[-1]

    @asynccontextmanager
    async def client(self):
        """As the commands have it."""
        parsed = PARSER.parse_args(["team", "list", f"--kubeconfig={self.kubeconfig}"])
        async with hub_client(HubOptions(parsed)) as client:
            yield client

    async def forget(self):
        for app in self._apps:
            await app.forget()
        with suppress(NotFound):
            await self.hub.request("DELETE", TEAMS.path(self.name))
