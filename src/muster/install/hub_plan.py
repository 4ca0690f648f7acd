"""Computes the hub that a ClusterManager asks for: its command line, Deployment, Service and RBAC."""

from dataclasses import dataclass

from muster.api import cluster_manager as api
from muster.api.cluster_manager import (
    BindConfiguration,
    ClusterManager,
    ClusterManagerSpec,
    DeployOption,
    Registration,
    Server,
)
from muster.api.meta import Json
from muster.install import pods, process_rbac
from muster.install.egress import Egress
from muster.install.hub_servers import HubServer, plan_servers
from muster.install.location import Location, validate_name
from muster.install.objects import SERVICES
from muster.install.operators import HUB
from muster.install.settings import PlanSettings
from muster.install.validation import Gate, Validation, annotation_path, check_labels
from muster.install.workload import MOUNT_ROOT, Workload, server_annotation
from muster.kube.kubeconfig import https_url

ROLE = "hub"
SERVICE = "cluster-manager-addon-webhook"
SERVICE_PORT = 9443
SERVING_SECRET = "addon-webhook-serving-cert"
OCM_DEPLOYMENTS = (
    "registration-controller",
    "registration-webhook",
    "work-controller",
    "work-webhook",
    "placement-controller",
    "addon-manager-controller",
)

_REGISTRATION = "spec.registrationConfiguration"
_REGISTRATION_GATES = {
    "DefaultClusterSet": Gate.ALWAYS,
    "ResourceCleanup": Gate.ALWAYS,
    "ManagedClusterAutoApproval": Gate.OFF,
    "ClusterProfile": Gate.OFF,
    "ClusterImporter": Gate.NEVER,
    "V1beta1CSRAPICompatibility": Gate.NEVER,
}
_ADDON_GATES = {"AddonManagement": Gate.ON}
_WORK_GATES = {
    "ManifestWorkReplicaSet": Gate.ALWAYS,
    "CleanUpCompletedManifestWork": Gate.ALWAYS,
    "NilExecutorValidating": Gate.NEVER,
    "CloudEventsDrivers": Gate.NEVER,
}


@dataclass(frozen=True)
class HubPlan:
    name: str
    validation: Validation
    location: Location
    workload: Workload
    bind: BindConfiguration
    external_webhook: tuple[str, int] | None  # Where a hosted hub's API server reaches the webhook.
    addons_enabled: bool
    joinable_sets: list[str] | None
    egress: Egress
    servers: list[HubServer]

    @property
    def account(self) -> process_rbac.Account:
        return process_rbac.hub_account(self.name, self.location.namespace)

    @property
    def webhook_hosts(self) -> list[str]:
        """The names that the webhook's certificate must be valid for."""
        return [
            f"{SERVICE}.{self.location.namespace}.svc",
            *(self.external_webhook[:1] if self.external_webhook else ()),
        ]

    def rbac(self) -> list[Json]:
        optional = process_rbac.addon_access(self.name, self.account) if self.addons_enabled else []
        return [*process_rbac.hub_access(self.name, self.account), *optional]

    def webhook_client_config(self) -> Json | None:
        """Where the hub's API server calls the conversion webhook. None for a hosted hub without an address."""
        if self.location.hosted:
            return {"url": f"{https_url(*self.external_webhook)}/convert"} if self.external_webhook else None
        service = {
            "namespace": self.location.namespace,
            "name": SERVICE,
            "port": SERVICE_PORT,
            "path": "/convert",
        }
        return {"service": service}

    def service(self) -> Json:
        port = {"name": "webhook", "port": SERVICE_PORT, "targetPort": "webhook"}
        return SERVICES.body(
            SERVICE, self.location.namespace, spec={"selector": {pods.ROLE_LABEL: ROLE}, "ports": [port]}
        )

    def deployment(
        self, replicas: int, labels: dict[str, str], pull_secrets: list[Json], server_digest: str
    ) -> Json:
        network = (
            {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"} if self.bind.host_network else {}
        )
        container, pod = self.workload.container_fields(), self.workload.pod_fields(pull_secrets) | network
        self.egress.add_to(container, pod)
        return pods.deployment(
            deployment_name(self.name),
            self.account,
            ROLE,
            self.workload.image,
            self.workload.arguments,
            # clusteradm waits for pods with this label.
            labels=labels | {"app": "clustermanager-registration-controller"},
            container=container,
            pod=pod,
            annotations=server_annotation(server_digest) | self.egress.pod_annotations(),
            replicas=replicas,
            ports={"health": self.bind.health_probe_port, "webhook": self.bind.port},
        )


def deployment_name(manager: str) -> str:
    return f"{manager}-hub"


def kubeconfig_secret_name(manager: str) -> str:
    return f"{process_rbac.hub_account(manager, '').name}-kubeconfig"


def desired_location(manager: ClusterManager) -> Location:
    hosted = ((manager.spec or ClusterManagerSpec()).deploy_option or DeployOption()).mode == "Hosted"
    return Location(1, hosted, manager.name if hosted else api.NAMESPACE)


def plan(manager: ClusterManager, settings: PlanSettings, labels: dict[str, str]) -> HubPlan:
    """Validates the spec and plans the hub. The hub puts `labels` on each cluster's namespace and RBAC."""
    spec, validation, location = manager.spec or ClusterManagerSpec(), Validation(), desired_location(manager)
    validate_name(manager.name, location, settings, validation)
    images = {
        HUB.image_field: spec.registration_image_pull_spec,
        "workImagePullSpec": spec.work_image_pull_spec,
        "placementImagePullSpec": spec.placement_image_pull_spec,
        "addOnManagerImagePullSpec": spec.add_on_manager_image_pull_spec,
    }
    image = validation.image(settings.image, HUB.image_field, images)
    gates = validation.feature_gates(
        "spec.addOnManagerConfiguration", spec.add_on_manager_configuration, _ADDON_GATES
    )
    addons = "AddonManagement" in gates
    _validate_other_components(spec, validation)
    command = [
        "hub",
        f"--webhook-certificates={MOUNT_ROOT / 'webhook'}",
        *_registration_options(spec.registration_configuration or Registration(), validation),
        *(f"--label={key}={value}" for key, value in sorted(labels.items())),
        *([] if addons else ["--skip-controllers=addons"]),
        *([f"--kubeconfig={MOUNT_ROOT / 'hub/kubeconfig'}"] if location.hosted else []),
    ]
    bind, external_webhook = _webhook_settings(spec.deploy_option or DeployOption(), validation)
    resources = validation.resources(spec.resource_requirement, {"cpu": "50m", "memory": "128Mi"})
    pod, sets = validation.node_placement(spec.node_placement), _joinable_sets(manager, validation)
    egress = Egress.of(manager, validation)
    # An image of another release may accept other options.
    check = settings.check_command if image == settings.image else None
    arguments = validation.arguments(manager, command, check)
    secrets = {"webhook": SERVING_SECRET} | (
        {"hub": kubeconfig_secret_name(manager.name)} if location.hosted else {}
    )
    workload = Workload(image, arguments, resources, pod, secrets)
    servers = plan_servers(manager, location, workload, validation, check)
    return HubPlan(
        manager.name, validation, location, workload, bind, external_webhook, addons, sets, egress, servers
    )


def _registration_options(registration: Registration, validation: Validation) -> list[str]:
    gates = validation.feature_gates(_REGISTRATION, registration, _REGISTRATION_GATES)
    if "ResourceCleanup" not in gates:
        validation.unsupported.append(
            f"{_REGISTRATION}.featureGates: deleting a cluster would still delete its works"
        )
    drivers, users = registration.registration_drivers, list(registration.auto_approve_users)
    findings = (
        validation.ignored if any(driver.auth_type == "csr" for driver in drivers) else validation.unsupported
    )
    for index, driver in enumerate(drivers):
        if driver.auth_type != "csr":
            path = f"{_REGISTRATION}.registrationDrivers[{index}].authType"
            findings.append(f"{path}: Muster has no {driver.auth_type} driver, only csr")
        elif driver.csr:
            users += driver.csr.auto_approved_identities
    if registration.importer_configuration and registration.importer_configuration.renderers:
        validation.ignored.append(
            f"{_REGISTRATION}.importerConfiguration: Muster has no Cluster API importer"
        )
    if not all(user.strip() and user.isprintable() for user in users):
        validation.invalid.append(
            f"{_REGISTRATION}.autoApproveUsers: a user's name must be one line, and not empty"
        )
    if users and "ManagedClusterAutoApproval" not in gates:
        validation.ignored.append(
            f"{_REGISTRATION}.autoApproveUsers: it needs the gate ManagedClusterAutoApproval"
        )
        users = []
    approvals = [f"--auto-approve-user={user}" for user in sorted(set(users))]
    return approvals + (["--cluster-profiles"] if "ClusterProfile" in gates else [])


def _validate_other_components(spec: ClusterManagerSpec, validation: Validation) -> None:
    validation.feature_gates("spec.workConfiguration", spec.work_configuration, _WORK_GATES)
    validation.feature_gates(
        "spec.placementConfiguration", spec.placement_configuration, {"PlacementDebugServer": Gate.NEVER}
    )
    if spec.work_configuration and (driver := spec.work_configuration.work_driver) != "kube":
        validation.unsupported.append(
            f"spec.workConfiguration.workDriver: Muster has no {driver} driver, only kube"
        )
    if spec.server_configuration not in (None, Server()):
        validation.ignored.append("spec.serverConfiguration: Muster has no gRPC server")


def _webhook_settings(
    option: DeployOption, validation: Validation
) -> tuple[BindConfiguration, tuple[str, int] | None]:
    """The conversion webhook's bind settings and external address.

    It is Muster's only webhook. The hosted mode has no field for it, so it uses the registration webhook's.
    """
    unused = "Muster uses admission policies, and has no such webhook"
    bind, external_webhook, path = None, None, "spec.deployOption"
    if option.mode == "Hosted" and option.hosted:
        registration_hook, work_hook = (
            option.hosted.registration_webhook_configuration,
            option.hosted.work_webhook_configuration,
        )
        if (
            registration_hook
            and work_hook
            and (registration_hook.address, registration_hook.port) != (work_hook.address, work_hook.port)
        ):
            validation.ignored.append(f"{path}.hosted.workWebhookConfiguration: {unused}")
        path += f".hosted.{'registration' if registration_hook else 'work'}WebhookConfiguration"
        if chosen := registration_hook or work_hook:
            bind, external_webhook = chosen.bind_configuration, (chosen.address, chosen.port)
    elif option.mode == "Default" and (default := option.default):
        others = {
            "registration": default.registration_webhook_configuration,
            "work": default.work_webhook_configuration,
        }
        validation.ignored += [
            f"{path}.default.{key}WebhookConfiguration: {unused}" for key in others if others[key]
        ]
        path += ".default.addonWebhookConfiguration"
        if addon := default.addon_webhook_configuration:
            bind = addon.bind_configuration
    bind = bind or BindConfiguration()
    if external_webhook and external_webhook[1] < 1:
        validation.invalid.append(f"{path}.port: {external_webhook[1]} is not a port")
    if min(bind.port, bind.health_probe_port) < 1024 or bind.port == bind.health_probe_port:
        validation.invalid.append(
            f"{path}.bindConfiguration: port and healthProbePort must differ, and be above 1023"
        )
    if bind.metrics_port != BindConfiguration().metrics_port:
        validation.ignored.append(
            f"{path}.bindConfiguration.metricsPort: metrics are served at healthProbePort"
        )
    return bind, external_webhook


def _joinable_sets(manager: ClusterManager, validation: Validation) -> list[str] | None:
    if (text := manager.metadata.annotations.get(api.JOINABLE_SETS)) is None:
        return None
    names = text.replace(",", " ").split()
    for name in names:
        validation.check(annotation_path(api.JOINABLE_SETS), check_labels, {"set": name})
    return names
