"""Pure: the second work that keeps a plain work's data on a cluster whose agent cannot check for data.

An agent deletes no object that another work also owns. Orphaning rules in the work itself would do as well, but its
writer would take them out again.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

import msgspec

from muster.api.kept import DELETE_DATA
from muster.api.meta import DNS_LABEL, Json, Object
from muster.api.release import GROUP
from muster.api.work import ManifestWork
from muster.manifests.compare import digest
from muster.manifests.identity import Identity, identity
from muster.works import layout, orphaning
from muster.works.configs import configs_for
from muster.works.layout import Plurals
from muster.works.orphaning import Rule

GUARD_OF = f"{GROUP}/guard-of"  # On a guard: the name of the work that it is for.


class Guarded(NamedTuple):
    manifest: Json
    plural: str

    @property
    def is_to_be_deleted(self) -> bool:
        return (self.manifest["metadata"].get("annotations") or {}).get(DELETE_DATA) == "true"

    @property
    def rules(self) -> list[Rule]:
        """Empty if it is no data, or if its deletion has been asked for."""
        group, kind, _, _ = identity(self.manifest)
        return orphaning.fallback_rules(
            [self.manifest], {(group, kind): self.plural}, data=True, containers=False
        )


def app_name(work_name: str) -> str:
    """The name by which `muster prune` knows what was kept."""
    is_usable = len(work_name) <= 63 and re.match(DNS_LABEL, work_name)
    return work_name if is_usable else f"work-{digest(work_name)[:12]}"


def guard_name(work_name: str) -> str:
    return f"{app_name(work_name)}.guard"


def guarded_work(work: Object) -> str:
    """Empty if it is not a guard."""
    name = work.metadata.annotations.get(GUARD_OF, "")
    return name if name and guard_name(name) == work.name else ""


def to_guard(
    work: ManifestWork, manifests: list[Json], plurals: Plurals, held: Collection[Identity]
) -> dict[Identity, Guarded]:
    """What deleting the work would lose. An object that is `held` already stays so, with any new consent."""
    option, found = work.spec.delete_option, {}
    for manifest in manifests:
        group, kind, namespace, name = which = identity(manifest)
        if work.metadata.annotations.get(DELETE_DATA) == "true":
            manifest = layout.annotated(manifest, {DELETE_DATA: "true"})
        entry = Guarded(manifest, plurals[group, kind])
        configs = configs_for(work.spec.manifest_configs, group, entry.plural, namespace, name)
        strategy = next((x.update_strategy.type for x in configs if x.update_strategy), "Update")
        is_orphaned = orphaning.orphans_all(option) or Rule(group, entry.plural, namespace, name) in (
            orphaning.rules_in(option)
        )
        if strategy != "ReadOnly" and not is_orphaned and (entry.rules or which in held):
            found[which] = entry
    return found


def guard_spec(entries: Collection[Guarded], orphaned: Collection[Guarded], executor: Json | None) -> Json:
    """It has the work's executor, since it could otherwise create what the work may not."""
    plurals = {identity(x.manifest)[:2]: x.plural for x in entries}
    rules = [
        Rule(group, x.plural, namespace, name)
        for x in orphaned
        for group, _, namespace, name in [identity(x.manifest)]
    ]
    option = orphaning.delete_option([*rules, *(rule for x in orphaned for rule in x.rules)])
    spec = {
        "workload": {"manifests": [layout.as_stored(x.manifest) for x in entries]},
        "manifestConfigs": [layout.create_only_config((*kind, "*", "*"), plurals) for kind in plurals],
        "deleteOption": msgspec.to_builtins(option),
        "executor": executor,
    }
    return {key: value for key, value in spec.items() if value}
