"""The CRDs of a hub and of a managed cluster."""

from muster.api import (
    addon,
    addon_beta,
    addon_config,
    cluster,
    inventory,
    kubeadm,
    node,
    operation,
    placement,
    work,
)
from muster.api.backup_store import BACKED_UP, BACKUP_STORES
from muster.api.cluster_manager import CLUSTER_MANAGERS
from muster.api.cluster_release import CLUSTER_RELEASES
from muster.api.content import PIECES
from muster.api.crd import Column, Definition, condition_column
from muster.api.hook_run import HOOK_RUNS
from muster.api.join_request import JOIN_REQUESTS
from muster.api.kept import KEPT
from muster.api.notifier import NOTIFIERS
from muster.api.query import QUERIES
from muster.api.release import RELEASES
from muster.api.replicaset import REPLICA_SETS
from muster.api.source import SOURCES
from muster.api.team import TEAM_REQUESTS, TEAMS
from muster.install import cluster_setup

HUB = [
    Definition(
        [cluster.CLUSTERS],
        ["mcl", "mcls"],
        [
            Column("Accepted", ".spec.hubAcceptsClient", "boolean"),
            condition_column("Joined", cluster.JOINED),
            condition_column("Available", cluster.AVAILABLE),
            Column("Set", ".metadata.labels." + cluster.SET_LABEL.replace(".", r"\.")),
            Column("Version", ".status.version.kubernetes"),
            Column("CPU", ".status.allocatable.cpu", wide=True),
            Column("Memory", ".status.allocatable.memory", wide=True),
            Column("URL", ".spec.managedClusterClientConfigs[*].url", wide=True),
        ],
    ),
    Definition([cluster.SETS], ["mclset", "mclsets"], [condition_column("Empty", "ClusterSetEmpty")]),
    Definition(
        [cluster.SET_BINDINGS], ["mclsetbinding", "mclsetbindings"], [condition_column("Bound", "Bound")]
    ),
    Definition(
        [work.WORKS],
        columns=[
            *(condition_column(type, type) for type in ("Applied", "Available", "Progressing", "Degraded")),
            condition_column("Message", "Applied", "message", wide=True),
        ],
    ),
    Definition(
        [REPLICA_SETS],
        ["mwrs"],
        [
            Column("Desired", ".status.summary.desiredTotal", "integer"),
            Column("Updated", ".status.summary.updated", "integer"),
            Column("Available", ".status.summary.available", "integer"),
            condition_column("Rollout", "PlacementRolledOut", "reason"),
        ],
    ),
    Definition(
        [RELEASES],
        columns=[
            Column("Phase", ".status.phase"),
            Column("Revision", ".status.targetRevision", "integer"),
            Column("Clusters", ".status.counts.total", "integer"),
            Column("Healthy", ".status.counts.healthy", "integer"),
            Column("Failed", ".status.counts.failed", "integer"),
            Column("Paused", ".status.counts.paused", "integer", wide=True),
            Column("Kept", ".status.keptTotal", "integer"),
            Column("Message", ".status.message", wide=True),
        ],
    ),
    Definition(
        [SOURCES],
        columns=[
            Column("URL", ".spec.url"),
            Column("Ref", ".status.origin.ref"),
            condition_column("Ready", "Ready"),
            condition_column("Synced", "Synced"),
            condition_column("Message", "Ready", "message", wide=True),
        ],
    ),
    Definition([NOTIFIERS], columns=[Column("Type", ".spec.type"), condition_column("Ready", "Ready")]),
    Definition(
        [KEPT],
        ["kept"],
        [Column("First object", ".spec.objects[0].name"), Column("Reason", ".spec.objects[0].reason")],
    ),
    Definition(
        [CLUSTER_RELEASES],
        columns=[
            Column("Revision", ".spec.action.revision", "integer"),
            Column("Action", ".spec.action.type"),
            Column("Pending", ".spec.action.pending[0]"),
            Column("Failure", ".spec.action.reason"),
        ],
    ),
    Definition([HOOK_RUNS], columns=[Column("Event", ".spec.event"), Column("Phase", ".status.phase")]),
    Definition(
        [JOIN_REQUESTS], columns=[Column("Cluster", ".spec.clusterName"), Column("Agent", ".spec.agent")]
    ),
    Definition(
        [TEAMS],
        columns=[
            Column("Sets", ".spec.clusterSets"),
            Column("Namespaces", ".spec.namespaces"),
            condition_column("Ready", "Ready"),
        ],
    ),
    Definition([TEAM_REQUESTS], columns=[Column("Method", ".spec.method"), Column("Path", ".spec.path")]),
    Definition([PIECES]),
    Definition([QUERIES], columns=[Column("Phase", ".status.phase")]),
    Definition(
        [placement.PLACEMENTS],
        columns=[
            condition_column("Satisfied", "PlacementSatisfied"),
            condition_column("Reason", "PlacementSatisfied", "reason"),
            Column("Selected", ".status.numberOfSelectedClusters", "integer"),
        ],
    ),
    Definition([placement.DECISIONS]),
    Definition([placement.SCORES]),
    Definition(
        [addon.MANAGEMENT_ADDONS, addon_beta.MANAGEMENT_ADDONS],
        ["cma", "cmas"],
        [Column("Display name", ".spec.addOnMeta.displayName")],
    ),
    Definition(
        [addon.ADDONS, addon_beta.ADDONS],
        ["mca", "mcas"],
        [condition_column(type, type) for type in ("Available", "Degraded", "Progressing")],
    ),
    Definition([addon_config.DEPLOYMENT_CONFIGS, addon_beta.DEPLOYMENT_CONFIGS]),
    Definition([addon_config.TEMPLATES], columns=[Column("Add-on", ".spec.addonName")]),
    Definition([inventory.PROFILES]),
    Definition([CLUSTER_MANAGERS], columns=[condition_column("Applied", "Applied")]),
    Definition(
        [node.FLEET_NODES],
        columns=[
            condition_column("Ready", node.READY),
            Column("IP", ".status.host.ip"),
            Column("Region", ".status.host.region"),
            Column("Cluster", ".metadata.labels." + node.CLUSTER_LABEL.replace(".", r"\.")),
            Column("Agent", ".status.host.agentVersion", wide=True),
        ],
    ),
    Definition(
        [kubeadm.KUBEADM_CLUSTERS],
        columns=[
            Column("Version", ".status.built.version"),
            condition_column("Status", kubeadm.READY, "reason"),
            Column("Operation", ".status.operation"),
            condition_column("Message", kubeadm.READY, "message", wide=True),
        ],
    ),
    Definition(
        [BACKUP_STORES],
        columns=[
            Column("URL", ".spec.url"),
            condition_column("Hub", BACKED_UP, "reason"),
            Column("Last backup", ".status.lastBackupTime"),
            condition_column("Message", BACKED_UP, "message", wide=True),
        ],
    ),
    Definition(
        [operation.OPERATIONS],
        columns=[
            Column("Target", ".spec.target"),
            Column("Type", ".spec.type"),
            Column("Phase", ".status.phase"),
            Column("Message", ".status.message", wide=True),
        ],
    ),
    Definition(
        [operation.TASKS],
        columns=[
            Column("Step", ".spec.step"),
            Column("Node", ".spec.node"),
            Column("Attempt", ".spec.attempt", "integer"),
            Column("Phase", ".status.phase"),
            Column("Message", ".status.message", wide=True),
        ],
    ),
]

CLUSTER = cluster_setup.CRDS
