"""The works of all clusters, and one work with its objects."""

from functools import partial

import msgspec
from msgspec.structs import replace

from muster.api.conditions import find
from muster.api.meta import Json
from muster.api.release import RELEASE_LABEL, RELEASE_NAMESPACE, RELEASE_NAMESPACE_LABEL
from muster.api.work import WORKS, ManifestStatus, ManifestWork, WorkStatus
from muster.dashboard import markup as m
from muster.dashboard.elements import Content, Element, Page, h
from muster.dashboard.listing import listing
from muster.dashboard.page_session import PageSession
from muster.dashboard.rows import Row
from muster.formats import yaml
from muster.manifests.secrets import MASK, masked, masked_message
from muster.works.piece_reader import find_whole
from muster.works.reports import retained_ordinals

_RETAINED = "Retained", "The revision has dropped it; it stays until the revision is healthy"


class _ManifestMetadata(msgspec.Struct):
    name: str = ""
    namespace: str = ""


class _ManifestHead(msgspec.Struct):
    kind: str = ""
    metadata: _ManifestMetadata = msgspec.field(default_factory=_ManifestMetadata)


async def show_all(session: PageSession) -> Page:
    def cells(row: Row) -> list[Content]:
        return [
            m.link(row.name, "works", row.namespace, row.name),
            m.link(row.namespace, "clusters", row.namespace),
            m.badge(row.state),
            row.columns,
            m.message(row.note),
        ]

    header = ["Name", "Cluster", "State", "Part of", ""]
    if_empty = m.empty("Nothing is delivered yet.", "muster apply NAME -f FILE")
    body = listing(session, "works", session.store.work_rows(), header, cells, if_empty)
    return m.list_page("Works", session.store.works, body)


async def show(session: PageSession, cluster: str, name: str) -> Page:
    store = session.store
    row = next((row for row in store.work_rows() if row.namespace == cluster and row.name == name), None)
    read = partial(find_whole, store.client, name, cluster)
    work = await store.memoize((WORKS, row.key), row.version, read) if row else None
    if row is None or work is None:
        return m.not_found_page(store.works, f"{cluster}/{name}", "Works")
    # A message can quote a Secret's value, which only the manifests tell from other text.
    manifests = [msgspec.json.decode(manifest) for manifest in work.spec.workload.manifests]
    shown = masked({"manifests": manifests, "status": msgspec.to_builtins(work.status)})
    work = replace(work, status=msgspec.convert(shown["status"], WorkStatus))
    row = replace(row, note=row.note and masked_message(row.note, manifests))
    labels, delete_option = work.metadata.labels, work.spec.delete_option
    release = labels.get(RELEASE_LABEL, "")
    release_namespace = labels.get(RELEASE_NAMESPACE_LABEL, RELEASE_NAMESPACE)
    details: dict[str, Content] = {
        "Cluster": m.link(cluster, "clusters", cluster),
        "Part of": m.link(row.columns[0], "releases", release_namespace, release) if release else row.columns,
        "Generation": work.metadata.generation,
        "On deletion": delete_option.propagation_policy if delete_option else "Foreground",
        "Created": m.relative_time(row.created),
    }
    body = [
        m.heading(name, m.badge(row.state), under="Works"),
        m.row_notice(row),
        m.card("Details", m.fields(details)),
        _manifest(session, shown["manifests"]),
        _objects(session, work),
        m.conditions(work.status.conditions),
    ]
    return Page(f"{name} on {cluster}", body)


def _objects(session: PageSession, work: ManifestWork) -> Element:
    reported = {
        (entry.resource_meta.ordinal, entry.resource_meta.kind, entry.resource_meta.name): entry
        for entry in work.status.resource_status.manifests
    }
    retained, rows = retained_ordinals(work), []
    for index, manifest in enumerate(work.spec.workload.manifests):
        head = msgspec.json.decode(manifest, type=_ManifestHead)
        status = reported.get((index, head.kind, head.metadata.name))
        columns = head.kind, head.metadata.namespace
        state = _RETAINED if index in retained else _manifest_state(status)
        # The position keeps apart two manifests of one name.
        rows.append(Row(head.metadata.name, *state, columns, namespace=f"{index:05}", data=index))

    def cells(row: Row) -> list[Content]:
        name = h("a", row.name or "(no name)", href=session.address_with({"manifest": str(row.data)}))
        return [name, *row.columns, m.badge(row.state), m.message(row.note)]

    header, if_empty = ["Name", "Kind", "Namespace", "State", ""], m.empty("It has no manifests.")
    return m.card("Objects", listing(session, "objects", rows, header, cells, if_empty, prefix="objects."))


def _manifest_state(status: ManifestStatus | None) -> tuple[str, str]:
    if status is None:
        return "Unknown", "Its agent has not reported on it"
    for type, bad_status, state in (
        ("Applied", "False", "Failed"),
        ("Degraded", "True", "Degraded"),
        ("Contested", "True", "Degraded"),
        ("Progressing", "True", "Progressing"),
        ("Available", "False", "Unavailable"),
    ):
        if (found := find(status.conditions, type)) and found.status == bad_status:
            # A release's rules put the cause of either in Progressing.
            progressing = find(status.conditions, "Progressing") if type == "Degraded" else None
            return state, (progressing or found).message
    feedback = msgspec.to_builtins(status).get("statusFeedback", {}).get("values", [])
    values = [
        f"{entry['name']}={value}"
        for entry in feedback
        for key, value in entry["fieldValue"].items()
        if key != "type"
    ]
    return "Applied", ", ".join(values)


def _manifest(session: PageSession, manifests: list[Json]) -> Element | None:
    index = session.int_parameter("manifest")
    if index is None or index >= len(manifests):
        return None
    text = yaml.dump(manifests[index])
    return m.card(
        "Manifest",
        m.notice("The values of Secrets are hidden, and never reach the browser.") if MASK in text else None,
        h("pre.code", text, tabindex=0, role="region", aria_label="YAML", data_reveal=index),
        beside=h("a", "Close", href=session.address_with({"manifest": ""})),
    )
