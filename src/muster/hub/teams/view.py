"""Pure: what a team may see of the hub's objects outside its namespace, and what it may write there."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import msgspec

from muster.api.builtin import LEASES
from muster.api.cluster import CLUSTERS, LEASE_NAME, SETS
from muster.api.cluster_release import CLUSTER_RELEASES
from muster.api.hook_run import HOOK_RUNS, HookRunSpec
from muster.api.kept import KEPT, PruneRequest
from muster.api.meta import Json, Model, Object, ObjectMeta, Resource
from muster.api.placement import DECISIONS, PLACEMENT_LABEL, SCORES
from muster.api.query import ASKER_LABEL, QUERIES, QuerySpec
from muster.api.release import RELEASE_NAMESPACE_LABEL
from muster.api.team import TEAMS
from muster.errors import MusterError
from muster.install.team_rbac import LABELLED
from muster.manifests.compare import digest
from muster.manifests.hooks import TEST
from muster.scheduling.pages import clusters_in
from muster.scheduling.usage import placement_key_of

OTHER_TEAMS = "others"


class Denied(MusterError):
    pass


class _Query(Object):
    spec: QuerySpec


class _Run(Object):
    spec: HookRunSpec


class _Prune(Model, forbid_unknown_fields=True):
    prune: PruneRequest


class _KeptPatch(Model, forbid_unknown_fields=True):
    spec: _Prune


@dataclass(frozen=True)
class TeamView:
    team: str
    sets: Collection[str]  # Those that are bound to it.
    has_cluster: Callable[[str], bool]
    salt: str  # So that nobody can guess which name is behind a hash.

    def selector(self, resource: Resource[Any], given: str) -> str:
        """Only saves reading. `shows` decides."""
        own = f"{RELEASE_NAMESPACE_LABEL}={self.team}" if resource in LABELLED else ""
        return ",".join(filter(None, [given, own]))

    def shows(self, resource: Resource[Any], meta: ObjectMeta) -> bool:
        """What its releases have left on a cluster stays visible after it has lost that cluster."""
        if resource in LABELLED:
            return meta.labels.get(RELEASE_NAMESPACE_LABEL) == self.team
        if resource is CLUSTERS:
            return self.has_cluster(meta.name)
        if resource is SETS:
            return meta.name in self.sets
        if resource is SCORES or (resource is LEASES and meta.name == LEASE_NAME):
            return self.has_cluster(meta.namespace)
        return self.team == (meta.name if resource is TEAMS else resource is DECISIONS and meta.namespace)

    def anonymous_decision(self, text: bytes) -> bytes | None:
        """Another's decision, reduced to the load on the team's clusters, without which a count cannot be predicted."""
        decision = DECISIONS.decode(text)
        if not (clusters := sorted(filter(self.has_cluster, clusters_in([decision])))):
            return None
        labels = {"labels": {PLACEMENT_LABEL: digest(self.salt, placement_key_of(decision))}}
        status = {"decisions": [{"clusterName": name, "reason": ""} for name in clusters]}
        return msgspec.json.encode(
            DECISIONS.body(digest(self.salt, decision.key), OTHER_TEAMS, labels, status=status)
        )

    def created(self, resource: Resource[Any], cluster: str, body: bytes) -> Json:
        """The object to create in place of the one that was sent. Its agent limits it to the team's rights."""
        if resource is QUERIES:
            sent: _Query | _Run = msgspec.json.decode(body, type=_Query)
            name_pattern = r"[0-9a-f]{16}-\d+"
        elif resource is HOOK_RUNS:
            sent = msgspec.json.decode(body, type=_Run)
            # No other release can come to need such a name.
            name_pattern = rf"[^.]+\.in\.{self.team}\.[0-9a-f]+\.{TEST}"
            sent.spec.works = [
                x for x in sent.spec.works if re.fullmatch(rf"[^.]+\.in\.{self.team}(\.part\d+)?", x)
            ]
        else:
            raise Denied(f"a team may not create {resource.plural}")
        if not re.fullmatch(name_pattern, sent.name):
            raise Denied(f"a team may not create a {resource.kind} of that name")
        sent.spec.team = self.team
        labels = {ASKER_LABEL: sent.metadata.labels.get(ASKER_LABEL, ""), RELEASE_NAMESPACE_LABEL: self.team}
        owners = [x for x in sent.metadata.owner_references if x.kind == CLUSTER_RELEASES.kind]
        return resource.body(
            sent.name, cluster, {"labels": labels, "ownerReferences": owners}, spec=sent.spec
        )

    def patch(self, resource: Resource[Any], body: bytes) -> Json:
        if resource is not KEPT:
            raise Denied(f"a team may not change {resource.plural}")
        request = msgspec.json.decode(body, type=_KeptPatch).spec.prune
        # Every field is written, so that nothing stays of an administrator's earlier request.
        fields = {"uids": request.uids, "deleteData": request.delete_data, "everything": request.everything}
        return {"spec": {"prune": fields | {"team": self.team}}}

    def check_deletion(self, resource: Resource[Any], obj: Object) -> None:
        if resource not in (QUERIES, HOOK_RUNS) or ASKER_LABEL not in obj.metadata.labels:
            raise Denied(f"a team may not delete this {resource.kind}")
