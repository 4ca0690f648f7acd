"""The reasons in the conditions and Events of a ClusterManager or a Klusterlet."""

# The condition Applied.
CLUSTER_MANAGER_APPLIED = "ClusterManagerApplied"  # All of the hub's objects are applied.
KLUSTERLET_APPLIED = "KlusterletApplied"  # All of the agent's objects are applied.
INVALID_SPEC = "InvalidSpec"  # A field or annotation is invalid, so nothing was changed.
OCM_IS_RUNNING = "OcmIsRunning"  # OCM's Deployments for the same object still have replicas.
APPLY_FAILED = "ApplyFailed"  # A step that has no reason of its own failed.
CRD_APPLY_FAILED = "CRDApplyFailed"  # A CRD or an admission policy could not be installed.
SERVICE_ACCOUNT_SYNC_FAILED = "ServiceAccountSyncFailed"  # A hosted hub gave no access or token.
HUB_RESOURCE_APPLY_FAILED = "HubResourceApplyFailed"  # The hub's namespace, RBAC or Service failed.
RUNTIME_RESOURCE_APPLY_FAILED = "RuntimeResourceApplyFailed"  # Its certificates or Deployment failed.
WEBHOOK_APPLY_FAILED = "WebhookApplyFailed"  # Setting up add-on conversion failed.
MANAGED_CLUSTER_RESOURCE_APPLY_FAILED = "ManagedClusterResourceApplyFailed"  # On the managed cluster.
MANAGEMENT_CLUSTER_RESOURCE_APPLY_FAILED = "ManagementClusterResourceApplyFailed"  # Where the agent runs.
KLUSTERLET_APPLY_FAILED = "KlusterletApplyFailed"  # The agent's Deployment could not be applied.

# The condition ReadyToApply, of a hosted Klusterlet.
KLUSTERLET_PREPARED = "KlusterletPrepared"  # The managed cluster is reachable.
KLUSTERLET_PREPARE_FAILED = "KlusterletPrepareFailed"  # Its kubeconfig is missing or does not work.

# The condition SettingsSupported.
ALL_SETTINGS_SUPPORTED = "AllSettingsSupported"  # Every setting is in effect.
UNSUPPORTED_SETTINGS = "UnsupportedSettings"  # Muster lacks one. Applied is False too if it is essential.

# The condition ValidFeatureGates.
FEATURE_GATES_ALL_VALID = "FeatureGatesAllValid"  # Every feature gate is known.
INVALID_FEATURE_GATES_EXISTING = "InvalidFeatureGatesExisting"  # Unknown feature gates are ignored.

# The condition Progressing.
CLUSTER_MANAGER_UP_TO_DATE = "ClusterManagerUpToDate"  # The hub's pods are up to date and available.
CLUSTER_MANAGER_DEPLOYMENT_ROLLING = "ClusterManagerDeploymentRolling"  # The hub's rollout is not done.
KLUSTERLET_UP_TO_DATE = "KlusterletUpToDate"  # The agent's pods are up to date and available.
KLUSTERLET_DEPLOYMENT_ROLLING = "KlusterletDeploymentRolling"  # The agent's rollout is not done.

# The conditions HubRegistrationDegraded, HubPlacementDegraded, HubWorkDegraded and HubAddOnDegraded.
REGISTRATION_FUNCTIONAL = "RegistrationFunctional"  # All pods are available.
GET_REGISTRATION_DEPLOYMENT_FAILED = "GetRegistrationDeploymentFailed"  # The Deployment does not exist.
UNAVAILABLE_REGISTRATION_POD = "UnavailableRegistrationPod"  # Too few pods are available.
PLACEMENT_FUNCTIONAL = "PlacementFunctional"  # All pods are available.
GET_PLACEMENT_DEPLOYMENT_FAILED = "GetPlacementDeploymentFailed"  # The Deployment does not exist.
UNAVAILABLE_PLACEMENT_POD = "UnavailablePlacementPod"  # Too few pods are available.
WORK_FUNCTIONAL = "WorkFunctional"  # All pods are available.
GET_WORK_DEPLOYMENT_FAILED = "GetWorkDeploymentFailed"  # The Deployment does not exist.
UNAVAILABLE_WORK_POD = "UnavailableWorkPod"  # Too few pods are available.
ADDON_FUNCTIONAL = "AddOnFunctional"  # All pods are available.
GET_ADDON_DEPLOYMENT_FAILED = "GetAddOnDeploymentFailed"  # The Deployment does not exist.
UNAVAILABLE_ADDON_POD = "UnavailableAddOnPod"  # Too few pods are available.

# The condition AddOnConversionDegraded.
CONVERSION_FUNCTIONAL = "ConversionFunctional"  # Add-ons are served at v1beta1 too.
CONVERSION_UNAVAILABLE = "ConversionUnavailable"  # The API server cannot use the conversion webhook.

# The conditions Available, RegistrationDesiredDegraded and WorkDesiredDegraded, of a Klusterlet.
KLUSTERLET_AVAILABLE = "KlusterletAvailable"  # At least one pod of the agent is available.
NO_AVAILABLE_PODS = "NoAvailablePods"  # No pod of the agent is available.
DEPLOYMENTS_FUNCTIONAL = "DeploymentsFunctional"  # All pods are available.
UNAVAILABLE_PODS = "UnavailablePods"  # Too few pods are available.
GET_DEPLOYMENT_FAILED = "GetDeploymentFailed"  # The Deployment does not exist.

# The condition HubConnectionDegraded. While it is True, its reason is two of these with a comma between them:
# the state of the bootstrap credential, and that of the agent's own.
HUB_CONNECTION_FUNCTIONAL = "HubConnectionFunctional"  # The agent's own credential works.
BOOTSTRAP_SECRET_FUNCTIONAL = "BootstrapSecretFunctional"  # The bootstrap credential works.
BOOTSTRAP_SECRET_MISSING = "BootstrapSecretMissing"  # The bootstrap Secret does not exist.
BOOTSTRAP_SECRET_UNAUTHORIZED = "BootstrapSecretUnauthorized"  # The hub rejects the bootstrap credential.
BOOTSTRAP_SECRET_ERROR = "BootstrapSecretError"  # It is unreadable, or its hub is unreachable.
HUB_KUBECONFIG_SECRET_MISSING = "HubKubeConfigSecretMissing"  # The agent has no credential yet.
HUB_KUBECONFIG_MISSING = "HubKubeConfigMissing"  # The Secret exists, but has no kubeconfig.
HUB_KUBECONFIG_UNAUTHORIZED = "HubKubeConfigUnauthorized"  # The hub rejects the agent's credential.
HUB_KUBECONFIG_ERROR = "HubKubeConfigError"  # It is unreadable, or its hub is unreachable.
CLUSTER_NAME_MISSING = "ClusterNameMissing"  # The agent's Secret names no cluster.

# The condition Deleting.
CLUSTERS_REMAIN = "ClustersRemain"  # The hub still has clusters.
WORKS_REMAIN = "WorksRemain"  # The agent still has works, and its on-removal annotation is Hold.
PODS_REMAIN = "PodsRemain"  # A pod has not terminated yet.
HUB_UNREACHABLE = "HubUnreachable"  # A hosted hub cannot be checked and cleaned up.
MANAGED_CLUSTER_UNREACHABLE = "ManagedClusterUnreachable"  # A hosted agent's cluster cannot be cleaned up.
REMOVAL_FAILED = "RemovalFailed"  # A step of the clean-up failed, and is retried.

# Events.
WORKLOADS_KEPT = "WorkloadsKept"  # The agent was removed, and the objects of its works were left running.

# The conditions GatewayDegraded and DashboardDegraded.
SERVER_FUNCTIONAL = "ServerFunctional"
SERVER_MISSING = "ServerDeploymentMissing"
SERVER_UNAVAILABLE = "ServerPodUnavailable"
SERVER_DISABLED = "ServerDisabled"  # Its address has been removed.
