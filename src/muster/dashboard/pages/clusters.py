"""The clusters, and one cluster with its works and add-ons."""

from collections.abc import Mapping
from contextlib import suppress

from muster.admin.membership.acceptance import choose_requests
from muster.api.builtin import SigningRequest
from muster.api.cluster import CLUSTER_LABEL, SET_LABEL, ManagedCluster
from muster.dashboard import markup as m
from muster.dashboard.listing import listing
from muster.dashboard.markup import Content, Element, Page, h
from muster.dashboard.orders import Accept
from muster.dashboard.rows import Row
from muster.dashboard.visit import Visit
from muster.errors import MusterError
from muster.formats import quantity
from muster.pki.requests import NOT_APPROVED, Ineligible, requested_user

MAX_TAGS = 4
MAX_REQUESTS = 20


async def show_all(visit: Visit) -> Page:
    feed = visit.store.clusters

    def cells(row: Row) -> list[Content]:
        own = sorted(_own_labels(row.labels or {}).items())
        more = m.muted(f" +{len(own) - MAX_TAGS}") if len(own) > MAX_TAGS else None
        return [
            m.link(row.name, "clusters", row.name),
            m.badge(row.state),
            *(row.facts or ("", "")),
            [m.tags(dict(own[:MAX_TAGS]), "clusters"), more],
            accept_button(row) or m.message(row.note),
        ]

    header = ["Name", "State", "Kubernetes", "Set", "Labels", ""]
    nothing = m.empty("No cluster has joined yet.", "muster join NAME")
    body = listing(visit, "clusters", feed.rows.values(), header, cells, nothing)
    return m.list_page("Clusters", feed, body)


async def show(visit: Visit, name: str) -> Page:
    store = visit.store
    row = store.clusters.rows.get(name)
    if row is None or row.kept is None:
        return m.missing(store.clusters, name, "Clusters")
    cluster: ManagedCluster = row.kept
    spec, status = cluster.spec, cluster.status
    details: dict[str, Content] = {
        "Kubernetes": status.version.kubernetes,
        "Cluster set": cluster.metadata.labels.get(SET_LABEL),
        "Allocatable": _resources(status.allocatable),
        "API server": ", ".join(each.url for each in spec.managed_cluster_client_configs),
        "Heartbeat": f"every {cluster.lease_seconds} s",
        "Created": m.when(row.created),
    }
    labels = {key: value for key, value in cluster.metadata.labels.items() if key != SET_LABEL}
    claims = {each.name: each.value for each in status.cluster_claims}
    marks: dict[str, Content] = {
        "Labels": m.tags(labels, "clusters") if labels else None,
        "Claims": m.tags(claims) if claims else None,
        "Taints": [
            h("span.tag", f"{x.key}{'=' if x.value else ''}{x.value}:{x.effect}") for x in spec.taints
        ],
    }
    body = [
        m.heading(name, m.badge(row.state), under="Clusters", actions=accept_button(row, denied=True)),
        m.remark(row),
        _requests(visit, cluster),
        m.card("Details", m.facts(details), m.facts(marks, wide=True)),
        _works(visit, name),
        _addons(visit, name),
        m.conditions(status.conditions),
    ]
    return Page(name, body)


def accept_button(row: Row, *, denied: bool = False) -> Element | None:
    if row.state == "Awaiting acceptance" or (denied and row.state == "Denied"):
        return _accept(row.kept)
    return None


def _accept(cluster: ManagedCluster, request: str = "") -> Element:
    # Whoever created the cluster chose its labels, and they decide what placements send it.
    labels = ", ".join(f"{key}={value}" for key, value in sorted(cluster.metadata.labels.items()))
    detail = (
        f"The agent behind the request {request}" if request else "Its agent"
    ) + f" gets access to the hub, and whatever is placed on this cluster. Its labels: {labels or 'none'}."
    order = Accept(cluster.name, cluster.metadata.uid, request)
    text = "Accept this agent" if request else "Accept"
    return m.button(text, f"Accept {cluster.name}?", detail, order, "primary")


def _requests(visit: Visit, cluster: ManagedCluster) -> Content:
    feed = visit.store.requests
    pending = [each for each in feed.objects() if each.metadata.labels.get(CLUSTER_LABEL) == cluster.name]
    if not pending:
        return None if cluster.spec.hub_accepts_client else m.problems(feed)
    try:
        plain = bool(choose_requests(cluster, pending)) and not cluster.spec.hub_accepts_client
    except MusterError:
        plain = False

    def cells(request: SigningRequest) -> list[Content]:
        try:
            agent, cause = requested_user(request).rpartition(":")[2], ""
        except Ineligible as error:
            agent, cause = "", str(error)
        return [
            request.name,
            agent,
            m.message(request.spec.username),
            m.when(request.metadata.creation_timestamp),
            m.message(cause or request.metadata.annotations.get(NOT_APPROVED, "")),
            None if plain or cause else _accept(cluster, request.name),
        ]

    lines = [(each.name, cells(each)) for each in pending[-MAX_REQUESTS:]]
    return m.card(
        "Certificate requests", m.table(["Name", "Agent", "From", "Made", "Waits because", ""], lines)
    )


def _works(visit: Visit, name: str) -> Element:
    def cells(row: Row) -> list[Content]:
        return [m.link(row.name, "works", name, row.name), m.badge(row.state), row.facts, m.message(row.note)]

    rows = [row for row in visit.store.work_rows() if row.namespace == name]
    nothing = m.empty("Nothing is delivered to this cluster.")
    body = listing(visit, "works", rows, ["Name", "State", "Part of", ""], cells, nothing, prefix="works.")
    return m.card("Works", m.with_problems(visit.store.works, body))


def _addons(visit: Visit, name: str) -> Element:
    def cells(row: Row) -> list[Content]:
        return [m.link(row.name, "addons", row.name), m.badge(row.state), row.facts, m.message(row.note)]

    feed = visit.store.addons
    rows = [row for row in feed.rows.values() if row.namespace == name]
    nothing = m.empty("This cluster has no add-ons.")
    body = listing(
        visit, "add-ons", rows, ["Name", "State", "Template", ""], cells, nothing, prefix="addons."
    )
    return m.card("Add-ons", m.with_problems(feed, body))


def _own_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """Without those that the hub keeps."""
    return {key: value for key, value in labels.items() if "open-cluster-management.io/" not in key}


def _resources(amounts: Mapping[str, int | str]) -> str:
    parts = []
    with suppress(quantity.QuantityError, OverflowError):  # An agent can report anything.
        if "cpu" in amounts:
            parts.append(f"{float(quantity.parse(amounts['cpu'])):g} CPUs")
        if "memory" in amounts:
            parts.append(m.size(float(quantity.parse(amounts["memory"]))))
    return ", ".join(parts)
