"""The checks for what a hub holds back or has left on clusters, and that only a person can resolve."""

from collections.abc import AsyncIterator

from muster.admin.doctor.findings import CheckContext, Finding, name_list, warning
from muster.admin.kept import kept_lists
from muster.api.meta import Object
from muster.api.release import RELEASES
from muster.api.replicaset import REPLICA_SET_LABEL, REPLICA_SETS
from muster.api.work import WORK_SUMMARIES
from muster.kube.errors import NotFound
from muster.releases import stamps
from muster.works.restored import is_held

RESOLVE_HOLDS = (
    "Apply what each should run: `muster apply` for a release, or else an edit of the work, its replica set or its "
    "add-on's template."
)


async def check_works(context: CheckContext) -> AsyncIterator[Finding]:
    works = [work for work in await context.client.list(WORK_SUMMARIES) if not work.deleting]
    if held := [work.key for work in works if is_held(work)]:
        yield warning(
            f"works are held, since their clusters have something newer: {name_list(held)}", RESOLVE_HOLDS
        )
    replica_sets = {"", *(replica_set.label for replica_set in await context.client.list(REPLICA_SETS))}
    try:
        releases = {release.key for release in await context.client.list(RELEASES.seen_as(Object))}
    except NotFound:
        releases = set()
    if ownerless := [
        work.key
        for work in works
        if work.metadata.labels.get(REPLICA_SET_LABEL, "") not in replica_sets
        or (stamps.last_stamp(work) and not releases.issuperset(stamps.owner_of(work)))
    ]:
        yield warning(
            f"works keep running although their release or replica set is gone: {name_list(ownerless)}",
            "Create it again to adopt them, or remove each with `kubectl delete manifestwork NAME -n CLUSTER`.",
        )


async def check_kept(context: CheckContext) -> AsyncIterator[Finding]:
    if kept := [
        f"{entry.kind} {entry.name} on {listing.metadata.namespace}"
        for listing in await kept_lists(context.client)
        for entry in listing.spec.objects
    ]:
        yield warning(
            f"objects were kept instead of deleted: {name_list(kept)}",
            "`kubectl get keptobjects -A` lists them. To delete them, run `muster prune RELEASE --delete-data` "
            "or `muster addon disable NAME --delete-data`.",
        )
