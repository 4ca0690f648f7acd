"""The clusters, and one cluster with its works and add-ons."""

from collections.abc import Mapping
from contextlib import suppress

from muster.admin.membership.acceptance import choose_requests
from muster.api.builtin import SigningRequest
from muster.api.cluster import CLUSTER_LABEL, JOINED, SET_LABEL, ManagedCluster
from muster.api.conditions import find
from muster.dashboard import markup as m
from muster.dashboard.actions import Accept
from muster.dashboard.elements import Content, Element, Page, h
from muster.dashboard.listing import listing
from muster.dashboard.page_session import PageSession
from muster.dashboard.rows import Row
from muster.errors import MusterError
from muster.formats import quantity
from muster.manifests.compare import digest
from muster.pki.requests import NOT_APPROVED, IneligibleRequest, requested_user

MAX_TAGS = 4
MAX_REQUESTS = 20


async def show_all(session: PageSession) -> Page:
    cache = session.store.clusters

    def cells(row: Row) -> list[Content]:
        labels = sorted(_user_labels(row.labels or {}).items())
        more = m.muted(f" +{len(labels) - MAX_TAGS}") if len(labels) > MAX_TAGS else None
        return [
            m.link(row.name, "clusters", row.name),
            m.badge(row.state),
            *(row.columns or ("", "")),
            [m.tags(dict(labels[:MAX_TAGS]), "clusters"), more],
            accept_button(row) or m.message(row.note),
        ]

    header = ["Name", "State", "Kubernetes", "Set", "Labels", ""]
    if_empty = m.empty("No cluster has joined yet.", "muster join NAME")
    body = listing(session, "clusters", cache.rows.values(), header, cells, if_empty)
    return m.list_page("Clusters", cache, body)


async def show(session: PageSession, name: str) -> Page:
    store = session.store
    row = store.clusters.rows.get(name)
    if row is None or row.data is None:
        return m.not_found_page(store.clusters, name, "Clusters")
    cluster: ManagedCluster = row.data
    spec, status = cluster.spec, cluster.status
    details: dict[str, Content] = {
        "Kubernetes": status.version.kubernetes,
        "Cluster set": cluster.metadata.labels.get(SET_LABEL),
        "Allocatable": _resources(status.allocatable),
        "API server": ", ".join(config.url for config in spec.managed_cluster_client_configs),
        "Heartbeat": f"every {cluster.lease_seconds} s",
        "Created": m.relative_time(row.created),
    }
    labels = {key: value for key, value in cluster.metadata.labels.items() if key != SET_LABEL}
    claims = {claim.name: claim.value for claim in status.cluster_claims}
    tag_lists: dict[str, Content] = {
        "Labels": m.tags(labels, "clusters") if labels else None,
        "Claims": m.tags(claims) if claims else None,
        "Taints": [
            h("span.tag", f"{taint.key}{'=' if taint.value else ''}{taint.value}:{taint.effect}")
            for taint in spec.taints
        ],
    }
    body = [
        m.heading(name, m.badge(row.state), under="Clusters", actions=accept_button(row, denied=True)),
        m.row_notice(row),
        _requests(session, cluster),
        m.card("Details", m.fields(details), m.fields(tag_lists, wide=True)),
        _works(session, name),
        _addons(session, name),
        m.conditions(status.conditions),
    ]
    return Page(name, body)


def accept_button(row: Row, *, denied: bool = False) -> Element | None:
    """One that was refused before it had joined takes `muster accept`."""
    if row.state == "Awaiting acceptance" or (
        denied and row.state == "Denied" and find(row.data.status.conditions, JOINED)
    ):
        return _accept_button(row.data)
    return None


def _accept_button(cluster: ManagedCluster, request: str = "") -> Element:
    # Whoever created the cluster chose its labels, and they decide what placements send it.
    labels = ", ".join(f"{key}={value}" for key, value in sorted(cluster.metadata.labels.items()))
    detail = (
        f"The agent behind the request {request}" if request else "Its agent"
    ) + f" gets access to the hub, and whatever is placed on this cluster. Its labels: {labels or 'none'}."
    action = Accept(cluster.name, cluster.metadata.uid, digest(cluster.metadata.labels), request)
    text = "Accept this agent" if request else "Accept"
    return m.button(text, f"Accept {cluster.name}?", detail, action, "primary")


def _requests(session: PageSession, cluster: ManagedCluster) -> Content:
    cache = session.store.requests
    pending = [
        request for request in cache.objects() if request.metadata.labels.get(CLUSTER_LABEL) == cluster.name
    ]
    if not pending:
        return None if cluster.spec.hub_accepts_client else m.cache_notices(cache)
    # If it is clear which request to approve, the cluster's own button does it. Otherwise each request has one.
    try:
        unambiguous = bool(choose_requests(cluster, pending)) and not cluster.spec.hub_accepts_client
    except MusterError:
        unambiguous = False

    def cells(request: SigningRequest) -> list[Content]:
        try:
            agent, cause = requested_user(request).rpartition(":")[2], ""
        except IneligibleRequest as error:
            agent, cause = "", str(error)
        return [
            request.name,
            agent,
            m.message(request.spec.username),
            m.relative_time(request.metadata.creation_timestamp),
            m.message(cause or request.metadata.annotations.get(NOT_APPROVED, "")),
            None if unambiguous or cause else _accept_button(cluster, request.name),
        ]

    lines = [(request.name, cells(request)) for request in pending[-MAX_REQUESTS:]]
    return m.card(
        "Certificate requests",
        m.table(["Name", "Agent", "From", "Created", "Not approved because", ""], lines),
    )


def _works(session: PageSession, name: str) -> Element:
    def cells(row: Row) -> list[Content]:
        return [
            m.link(row.name, "works", name, row.name),
            m.badge(row.state),
            row.columns,
            m.message(row.note),
        ]

    rows = [row for row in session.store.work_rows() if row.namespace == name]
    if_empty = m.empty("Nothing is delivered to this cluster.")
    body = listing(session, "works", rows, ["Name", "State", "Part of", ""], cells, if_empty, prefix="works.")
    return m.card("Works", m.when_loaded(session.store.works, body))


def _addons(session: PageSession, name: str) -> Element:
    def cells(row: Row) -> list[Content]:
        return [m.link(row.name, "addons", row.name), m.badge(row.state), row.columns, m.message(row.note)]

    cache = session.store.addons
    rows = [row for row in session.store.addon_rows() if row.namespace == name]
    if_empty = m.empty("This cluster has no add-ons.")
    body = listing(
        session, "add-ons", rows, ["Name", "State", "Template", ""], cells, if_empty, prefix="addons."
    )
    return m.card("Add-ons", m.when_loaded(cache, body))


def _user_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """The labels without those that the hub maintains."""
    return {key: value for key, value in labels.items() if "open-cluster-management.io/" not in key}


def _resources(amounts: Mapping[str, int | str]) -> str:
    parts = []
    with suppress(quantity.QuantityError, OverflowError):  # An agent can report anything.
        if "cpu" in amounts:
            parts.append(f"{float(quantity.parse(amounts['cpu'])):g} CPUs")
        if "memory" in amounts:
            parts.append(m.gibibytes(float(quantity.parse(amounts["memory"]))))
    return ", ".join(parts)
