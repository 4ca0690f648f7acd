"""Reasons in a Release's status.clusters, besides those that a work reports."""

SENDING = "Sending"  # The hub is writing the cluster's works.
VALUE_MISSING = "ValueMissing"  # A placeholder needs a label or claim that the cluster lacks.
OBJECT_CONFLICT = "ObjectConflict"  # Another work manages an object with a different manifest.
DEADLINE_EXCEEDED = "DeadlineExceeded"
UNREACHABLE = "Unreachable"
NOT_ACCEPTED = "NotAccepted"  # The hub does not accept the cluster.
PAUSED = "Paused"  # The release is paused on this cluster.
ROLLED_BACK = "RolledBack"  # The revision failed here, and this cluster alone returned to its last good one.
NO_LAST_GOOD = "NoLastGood"  # The revision was rolled back, and this cluster has none to return to.
# The cluster has a newer revision than the hub knows of, as after a restore. Its agent reports this in ApplyFailed.
OLDER_THAN_CLUSTER = "OlderThanCluster"

# Charts and hooks.
RENDERING = "Rendering"  # The hub is rendering the revision for the cluster.
RENDER_FAILED = "RenderFailed"  # helm has failed, or has passed a limit. The cluster keeps what it has.
AGENT_UNSUPPORTED = "AgentUnsupported"  # The cluster's agent cannot give the chart its facts, or run hooks.
HOOK_RUNNING = "HookRunning"  # A hook has not ended yet.
HOOK_FAILED = "HookFailed"  # A hook or a test has failed, or has not ended by the deadline.
HELM_RECORD = "HelmRecord"  # helm has a record of the release, so `helm uninstall` would delete its objects.

# Teams.
OUTSIDE_TEAM = "OutsideTeam"  # An object is cluster-scoped, or in a namespace that is not the team's.
NO_TEAM_ACCESS = "NoTeamAccess"  # The team's namespaces and rights are not set up on the cluster.

# Dependencies, windows and gates.
DEPENDENCY_WAITING = "DependencyWaiting"  # A release that it depends on is not healthy on the cluster yet.
SUCCESSOR_WAITING = "SuccessorWaiting"  # Dropped objects stay, since another release may take them over.
OUTSIDE_WINDOW = "OutsideWindow"
GATE_FAILED = "GateFailed"  # In the history: a stage's check has said no.
LARGE_DROP = "LargeDrop"  # The source has lost most of the objects, which waits for approval.
