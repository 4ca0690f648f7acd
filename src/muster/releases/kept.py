"""Pure: the objects that a release has left on its clusters."""

from collections.abc import Collection, Iterable

from muster.api.kept import KeptObject, KeptObjects
from muster.api.meta import Json
from muster.api.reasons import kept as reasons
from muster.api.release import ORPHANS_CHECKED, KeptStatus
from muster.manifests.identity import Identity, identity, title
from muster.releases.release_work import ReleaseWork
from muster.works import orphaning, reports
from muster.works.orphaning import Rule


def kept_statuses(lists: Iterable[KeptObjects]) -> list[KeptStatus]:
    entries = {(x.metadata.namespace, kept.identity): kept.reason for x in lists for kept in x.spec.objects}
    return [KeptStatus(cluster, title(which), reason) for (cluster, which), reason in sorted(entries.items())]


def left_unchecked(old: ReleaseWork, staying: Collection[Identity]) -> list[KeptObject]:
    """What OCM's agent will leave behind, and not list, when the work lets go of all but `staying`."""
    conditions = old.work.status.conditions
    if not conditions or any(condition.type == ORPHANS_CHECKED for condition in conditions):
        return []
    fallbacks, left = orphaning.fallbacks_of(old.document), []
    if orphaning.orphans_all(old.work.spec.delete_option):
        return []
    manifests = old.manifests
    # Muster's agent says that it checks only once it has seen such objects. One that has not may be about to.
    if reports.is_from_muster_agent(old.work):
        seen = {
            reports.identity_of(entry.resource_meta) for entry in old.work.status.resource_status.manifests
        }
        manifests = [manifest for manifest in manifests if identity(manifest) in seen]
    for manifest in manifests:
        group, kind, namespace, name = which = identity(manifest)
        plural = old.plurals[group, kind]
        if (
            which not in staying
            and which not in old.absent
            and Rule(group, plural, namespace, name) in fallbacks
        ):
            left.append(unchecked_entry(manifest, plural))
    return left


def unchecked_entry(manifest: Json, plural: str) -> KeptObject:
    (group, kind, namespace, name), version = identity(manifest), manifest["apiVersion"].rpartition("/")[2]
    message = "it may hold data, which this cluster's agent cannot check"
    return KeptObject(version, plural, kind, name, reasons.UNCHECKED, group, namespace, "", message)
