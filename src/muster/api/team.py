"""Team: people whose releases reach only some namespaces of some clusters. TeamRequest: how they see those clusters."""

from typing import Annotated, Literal

from msgspec import field

from muster.api.meta import DNS_LABEL, Conditions, Doc, Model, Object, Resource
from muster.api.release import GROUP

# On a hub namespace: its releases act as this team, whether or not the Team exists. Also on all that is made for one.
TEAM_LABEL = f"{GROUP}/team"
# On a team's grant: its namespaces on the cluster, as in "shop,shop-jobs".
GRANTED_NAMESPACES = f"{GROUP}/namespaces"
# A team is the service account of its name in this namespace, on the hub and on every cluster.
TEAMS_NAMESPACE = "muster-teams"
# Administering one of these on a cluster would be administering the cluster, its agent, or a hub.
RESERVED_NAMESPACES = r"^(kube-.*|openshift(-.*)?|open-cluster-management(-.*)?|muster(-.*)?)$"
READY = "Ready"

_Label = Annotated[str, Doc(pattern=DNS_LABEL, maxLength=63)]


class Member(Model):
    """A user or group, as the hub's API server authenticates it."""

    kind: Annotated[Literal["User", "Group"], Doc("What the name is.")]
    name: Annotated[str, Doc("The user's or group's name.", minLength=1, maxLength=512)]


class TeamSpec(Model):
    """What the team may reach, and who is in it."""

    cluster_sets: Annotated[
        list[Annotated[str, Doc(minLength=1, maxLength=253)]],
        Doc("The sets whose clusters it may deliver to.", atomic=True, maxItems=100),
    ] = []
    namespaces: Annotated[
        list[_Label],
        Doc("Its namespaces on those clusters. The first is the default.", atomic=True, maxItems=100),
    ] = []
    members: Annotated[list[Member], Doc("Who may manage its releases.", atomic=True, maxItems=500)] = []
    role: Annotated[str, Doc("The ClusterRole that it has in those namespaces.", minLength=1)] = "admin"


class TeamStatus(Model):
    """Whether the hub has set the team up."""

    conditions: Conditions = []


class Team(Object):
    """Owns the hub namespace of its name. Releases there are applied with the team's rights, and no others."""

    spec: TeamSpec = field(default_factory=TeamSpec)
    status: TeamStatus = field(default_factory=TeamStatus)


class TeamRequestSpec(Model):
    """An HTTP request for the hub's API server."""

    method: Annotated[Literal["GET", "POST", "PUT", "PATCH", "DELETE"], Doc("The method.")]
    path: Annotated[str, Doc("The path, without the query.", maxLength=1024)]
    query: Annotated[dict[str, str], Doc("The query's parameters.")] = {}
    accept: Annotated[str, Doc("The Accept header.", maxLength=256)] = ""
    body: Annotated[bytes, Doc("The body, compressed with zlib.")] = b""


class TeamRequestStatus(Model):
    """The response, without whatever is not the team's."""

    code: Annotated[int, Doc("The HTTP status; 0 until the hub has answered.")] = 0
    body: Annotated[bytes, Doc("The body, compressed with zlib.")] = b""


class TeamRequest(Object):
    """A request that the hub makes for a team's member, for objects that RBAC cannot grant one by one."""

    spec: TeamRequestSpec
    status: TeamRequestStatus = field(default_factory=TeamRequestStatus)


TEAMS = Resource(GROUP, "v1alpha1", "teams", "Team", Team, namespaced=False)
TEAM_REQUESTS = Resource(GROUP, "v1alpha1", "teamrequests", "TeamRequest", TeamRequest)
