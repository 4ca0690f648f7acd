import pytest

from tests.hub.releases.conftest import new_app  # noqa: F401
from tests.teams.teams import TeamRig


@pytest.fixture
def hub_groups():
    return "registration", "placement", "releases", "teams"


@pytest.fixture
async def new_team(running_hub, new_app):  # noqa: F811
    made = []

    def make():
        made.append(TeamRig(new_app()))
        return made[-1]

    yield make
    for team in made:
        await team.forget()


@pytest.fixture
async def team(new_team, member):
    return await new_team().create(member)
