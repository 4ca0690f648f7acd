"""Prepares a managed cluster. It is separate from the hub's setup so that an agent need not load the hub's models."""

from muster.api import cluster, inventory, work
from muster.api.crd import Column, Definition
from muster.api.klusterlet import KLUSTERLETS
from muster.install.ensure import ensure_namespace, install_crds
from muster.kube.client import Client

# The API server accepts a CRD in a k8s.io group only with this annotation.
_UNAPPROVED = {"api-approved.kubernetes.io": "unapproved, a compatible schema maintained by Muster"}
_VALUE = [Column("Value", ".spec.value")]

CRDS = [
    Definition(
        [work.APPLIED_WORKS],
        columns=[
            Column("Work", ".spec.manifestWorkName"),
            Column("Evicting", ".status.evictionStartTime", "date"),
        ],
    ),
    Definition([cluster.CLAIMS], columns=_VALUE),
    Definition([inventory.PROPERTIES], columns=_VALUE, annotations=_UNAPPROVED),
    Definition([KLUSTERLETS], columns=[Column("Cluster", ".spec.clusterName")]),
]


async def install_cluster(client: Client, namespace: str, home: Client | None = None) -> None:
    """Creates an agent's CRDs and namespace if they are missing. A hosted agent's namespace is on `home`."""
    await ensure_namespace(home or client, namespace)
    await install_crds(client, CRDS, upgrade=False)
