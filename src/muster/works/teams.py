"""Pure: how a work says that it is a team's, and the grant: the work that gives a team its rights on one cluster."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from muster.api.builtin import NAMESPACES, RBAC, ROLE_BINDINGS
from muster.api.meta import Json, Object
from muster.api.team import GRANTED_NAMESPACES, TEAM_LABEL, TEAMS_NAMESPACE, Team
from muster.api.work import CREATE_ONLY, Executor, ExecutorAccount, ExecutorSubject, ManifestWork
from muster.manifests.identity import identity, title
from muster.manifests.kinds import group_kind
from muster.text import listed
from muster.works import layout, orphaning

# Without it, whoever may create a pod may take over its node.
_POD_SECURITY = {"pod-security.kubernetes.io/enforce": "baseline"}
_PLURALS = {(kind.group, kind.kind): kind.plural for kind in (NAMESPACES, ROLE_BINDINGS)}


class TeamScope(NamedTuple):
    name: str
    namespaces: tuple[str, ...]


def executor_for(team: str) -> Executor:
    return Executor(ExecutorSubject("ServiceAccount", ExecutorAccount(team, TEAMS_NAMESPACE)))


def team_of(work: ManifestWork) -> str:
    subject = work.spec.executor.subject if work.spec.executor else None
    account = subject.service_account if subject else None
    return account.name if account and account.namespace == TEAMS_NAMESPACE else ""


def only_needs_namespace(manifest: Json) -> bool:
    """Whether it is a Namespace that only has to exist. The grant makes it, and a team may not change it."""
    metadata = manifest["metadata"]
    is_bare = not metadata.get("labels") and not metadata.get("annotations")
    return group_kind(manifest) == ("", NAMESPACES.kind) and (is_bare or layout.is_create_only(manifest))


def first_outside(team: TeamScope, manifests: Iterable[Json]) -> str:
    """Names a manifest that the cluster would refuse, so that none of the others is applied without it."""
    for manifest in manifests:
        _, _, namespace, name = which = identity(manifest)
        if (name if only_needs_namespace(manifest) else namespace) not in team.namespaces:
            allowed = (
                f"only to the namespaces {listed(team.namespaces)}" if team.namespaces else "to no namespace"
            )
            return f"{title(which)} is outside the team {team.name}, which may deliver {allowed}"
    return ""


def grant_name(team: str) -> str:
    return f"{team}.team"


def granted_team(work: Object) -> list[str]:
    """The team whose grant the work is."""
    team = work.metadata.labels.get(TEAM_LABEL)
    return [team] if team and work.name == grant_name(team) else []


def granted_namespaces(grant: Object | None) -> Sequence[str]:
    if grant is None or grant.deleting:
        return ()
    return tuple(filter(None, grant.metadata.annotations.get(GRANTED_NAMESPACES, "").split(",")))


def grant_spec(team: Team) -> Json:
    """Its namespaces are made where they are missing, and are never changed or deleted."""
    names, labels = list(dict.fromkeys(team.spec.namespaces)), {TEAM_LABEL: team.name}
    metadata = {"labels": _POD_SECURITY, "annotations": {CREATE_ONLY: "true"}}
    bindings = [
        ROLE_BINDINGS.body(
            f"muster-team:{team.name}:{team.spec.role}",  # A binding's role cannot be changed.
            name,
            {"labels": labels},
            roleRef={"apiGroup": RBAC, "kind": "ClusterRole", "name": team.spec.role},
            subjects=[{"kind": "ServiceAccount", "name": team.name, "namespace": TEAMS_NAMESPACE}],
        )
        for name in names
    ]
    manifests = [*(NAMESPACES.body(name, "", metadata) for name in names), *bindings]
    orphans = orphaning.delete_option(orphaning.Rule("", NAMESPACES.plural, "", name) for name in names)
    return {
        "workload": {"manifests": manifests},
        "manifestConfigs": layout.manifest_configs(manifests, _PLURALS),
        "deleteOption": msgspec.to_builtins(orphans),
    }
