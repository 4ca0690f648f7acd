"""The ClusterRoles that are bound in each team's namespace on the hub, and the kinds that the hub relays for teams."""

from typing import Any

from muster.api import builtin, gateway
from muster.api.cluster import CLUSTERS, SET_BINDINGS, SETS
from muster.api.cluster_release import CLUSTER_RELEASES
from muster.api.hook_run import HOOK_RUNS
from muster.api.kept import KEPT
from muster.api.meta import Json, Resource
from muster.api.notifier import NOTIFIERS
from muster.api.placement import DECISIONS, PLACEMENTS, SCORES
from muster.api.query import QUERIES
from muster.api.release import RELEASES
from muster.api.source import SOURCES
from muster.api.team import TEAM_REQUESTS, TEAMS
from muster.api.work import WORKS
from muster.install.cluster_rbac import rule
from muster.install.objects import CONFIG_MAPS

MEMBER_ROLE = "muster:team-member"
HUB_ROLE = "muster:team-hub"
CONNECT_RULE = rule(gateway.ACCESS_GROUP, gateway.ACCESS_RESOURCE, gateway.ACCESS_VERB)

WRITABLE: list[Resource[Any]] = [RELEASES, SOURCES, NOTIFIERS, PLACEMENTS, builtin.SECRETS, CONFIG_MAPS]
READABLE: list[Resource[Any]] = [DECISIONS, SET_BINDINGS, builtin.EVENTS]
# In the clusters' namespaces, where a label says whose each object is.
LABELLED: list[Resource[Any]] = [WORKS, CLUSTER_RELEASES, KEPT, QUERIES, HOOK_RUNS]
RELAYED: list[Resource[Any]] = [*LABELLED, CLUSTERS, SETS, SCORES, builtin.LEASES, TEAMS, DECISIONS]


def roles() -> list[Json]:
    read, write = "get list watch", "get list watch create update patch delete"
    member = [
        *(rule(kind.group, kind.plural, write) for kind in WRITABLE),
        *(rule(kind.group, kind.plural, read) for kind in READABLE),
        rule(TEAM_REQUESTS.group, TEAM_REQUESTS.plural, f"{read} create delete"),
        CONNECT_RULE,  # In a RoleBinding, this lets it act only as this team.
        rule("", "namespaces", "get"),  # In a RoleBinding, this covers its own namespace alone.
    ]
    return [
        builtin.CLUSTER_ROLES.body(MEMBER_ROLE, rules=member),
        builtin.CLUSTER_ROLES.body(HUB_ROLE, rules=[rule("", "secrets configmaps", write)]),
    ]
