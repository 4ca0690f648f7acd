"""The works of all clusters, and one work with its objects."""

import msgspec

from muster.api.conditions import find
from muster.api.meta import Json
from muster.api.release import RELEASE_LABEL, RELEASE_NAMESPACE, RELEASE_NAMESPACE_LABEL
from muster.api.work import WORKS, ManifestStatus, ManifestWork
from muster.dashboard import markup as m
from muster.dashboard.listing import listing
from muster.dashboard.markup import Content, Element, Page, h
from muster.dashboard.rows import Row
from muster.dashboard.visit import Visit
from muster.formats import yaml
from muster.manifests.secrets import MASK, masked


class _Name(msgspec.Struct):
    name: str = ""
    namespace: str = ""


class _Head(msgspec.Struct):
    kind: str = ""
    metadata: _Name = msgspec.field(default_factory=_Name)


async def show_all(visit: Visit) -> Page:
    def cells(row: Row) -> list[Content]:
        return [
            m.link(row.name, "works", row.namespace, row.name),
            m.link(row.namespace, "clusters", row.namespace),
            m.badge(row.state),
            row.facts,
            m.message(row.note),
        ]

    header = ["Name", "Cluster", "State", "Part of", ""]
    nothing = m.empty("Nothing is delivered yet.", "muster apply NAME -f FILE")
    body = listing(visit, "works", visit.store.work_rows(), header, cells, nothing)
    return m.list_page("Works", visit.store.works, body)


async def show(visit: Visit, cluster: str, name: str) -> Page:
    store = visit.store
    row = next((x for x in store.work_rows() if x.namespace == cluster and x.name == name), None)
    work = await store.fetch(WORKS, row) if row else None
    if row is None or work is None:
        return m.missing(store.works, f"{cluster}/{name}", "Works")
    labels, removal = work.metadata.labels, work.spec.delete_option
    release = labels.get(RELEASE_LABEL, "")
    home = labels.get(RELEASE_NAMESPACE_LABEL, RELEASE_NAMESPACE)
    details: dict[str, Content] = {
        "Cluster": m.link(cluster, "clusters", cluster),
        "Part of": m.link(row.facts[0], "releases", home, release) if release else row.facts,
        "Generation": work.metadata.generation,
        "On deletion": removal.propagation_policy if removal else "Foreground",
        "Created": m.when(row.created),
    }
    body = [
        m.heading(name, m.badge(row.state), under="Works"),
        m.remark(row),
        m.card("Details", m.facts(details)),
        _manifest(visit, work),
        _objects(visit, work),
        m.conditions(work.status.conditions),
    ]
    return Page(f"{name} on {cluster}", body)


def _objects(visit: Visit, work: ManifestWork) -> Element:
    reported = {
        (x.resource_meta.ordinal, x.resource_meta.kind, x.resource_meta.name): x
        for x in work.status.resource_status.manifests
    }
    rows = []
    for at, manifest in enumerate(work.spec.workload.manifests):
        head = msgspec.json.decode(manifest, type=_Head)
        status = reported.get((at, head.kind, head.metadata.name))
        facts = head.kind, head.metadata.namespace
        # The position keeps apart two manifests of one name.
        rows.append(Row(head.metadata.name, *_judged(status), facts, namespace=f"{at:05}", kept=at))

    def cells(row: Row) -> list[Content]:
        name = h("a", row.name or "(no name)", href=visit.but({"manifest": str(row.kept)}))
        return [name, *row.facts, m.badge(row.state), m.message(row.note)]

    header, nothing = ["Name", "Kind", "Namespace", "State", ""], m.empty("It has no manifests.")
    return m.card("Objects", listing(visit, "objects", rows, header, cells, nothing, prefix="objects."))


def _judged(status: ManifestStatus | None) -> tuple[str, str]:
    if status is None:
        return "Unknown", "Its agent has not reported on it"
    for type, bad, state in (
        ("Applied", "False", "Failed"),
        ("Degraded", "True", "Degraded"),
        ("Contested", "True", "Degraded"),
        ("Progressing", "True", "Progressing"),
        ("Available", "False", "Unavailable"),
    ):
        if (found := find(status.conditions, type)) and found.status == bad:
            # A release's rules put the cause of either in Progressing.
            told = find(status.conditions, "Progressing") if type == "Degraded" else None
            return state, (told or found).message
    feedback = masked(msgspec.to_builtins(status)).get("statusFeedback", {}).get("values", [])
    values = [f"{x['name']}={v}" for x in feedback for key, v in x["fieldValue"].items() if key != "type"]
    return "Applied", ", ".join(values)


def _manifest(visit: Visit, work: ManifestWork) -> Element | None:
    at, manifests = visit.number("manifest"), work.spec.workload.manifests
    if at is None or at >= len(manifests):
        return None
    body: Json = masked(msgspec.json.decode(manifests[at]))
    text = yaml.dump(body)
    return m.card(
        "Manifest",
        m.notice("The values of Secrets are hidden, and never reach the browser.") if MASK in text else None,
        h("pre.code", text, tabindex=0, role="region", aria_label="YAML", data_reveal=at),
        beside=h("a", "Close", href=visit.but({"manifest": ""})),
    )
