"""Pure: the hub that a ClusterManager asks for."""

from dataclasses import dataclass

from muster.api import cluster_manager as api
from muster.api.cluster_manager import Bind, ClusterManager, DeployOption, ManagerSpec, Registration, Server
from muster.api.meta import Json
from muster.install import pods, roles
from muster.install.objects import SERVICES
from muster.install.operators import HUB
from muster.kube.kubeconfig import https_url
from muster.operator.place import Installed, check_name
from muster.operator.pods import FOLDER, Workload, server_annotation
from muster.operator.review import Gate, Review, annotation, check_labels
from muster.operator.settings import OperatorSettings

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
class Plan:
    name: str
    review: Review
    place: Installed
    workload: Workload
    bind: Bind
    outside: tuple[str, int] | None  # Where a hosted hub's API server reaches the webhook.
    addons: bool
    joinable_sets: list[str] | None

    @property
    def account(self) -> roles.Account:
        return roles.hub_account(self.name, self.place.namespace)

    @property
    def hosts(self) -> list[str]:
        return [f"{SERVICE}.{self.place.namespace}.svc", *(self.outside[:1] if self.outside else ())]

    def access(self) -> list[Json]:
        more = roles.addon_access(self.name, self.account) if self.addons else []
        return [*roles.hub_access(self.name, self.account), *more]

    def webhook(self) -> Json | None:
        """How the hub's API server calls for conversion, if it can."""
        if self.place.hosted:
            return {"url": f"{https_url(*self.outside)}/convert"} if self.outside else None
        service = {
            "namespace": self.place.namespace,
            "name": SERVICE,
            "port": SERVICE_PORT,
            "path": "/convert",
        }
        return {"service": service}

    def service(self) -> Json:
        port = {"name": "webhook", "port": SERVICE_PORT, "targetPort": "webhook"}
        return SERVICES.body(
            SERVICE, self.place.namespace, spec={"selector": {pods.ROLE_LABEL: ROLE}, "ports": [port]}
        )

    def deployment(
        self, replicas: int, labels: dict[str, str], pull_secrets: list[Json], server: str
    ) -> Json:
        network = (
            {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"} if self.bind.host_network else {}
        )
        return pods.deployment(
            deployment_name(self.name),
            self.account,
            ROLE,
            self.workload.image,
            self.workload.arguments,
            labels=labels | {"app": "clustermanager-registration-controller"},  # What clusteradm waits for.
            container=self.workload.container_fields(),
            pod=self.workload.pod_fields(pull_secrets) | network,
            annotations=server_annotation(server),
            replicas=replicas,
            ports={"health": self.bind.health_probe_port, "webhook": self.bind.port},
        )


def deployment_name(manager: str) -> str:
    return f"{manager}-hub"


def credential_name(manager: str) -> str:
    return f"{roles.hub_account(manager, '').name}-kubeconfig"


def place_of(manager: ClusterManager) -> Installed:
    hosted = ((manager.spec or ManagerSpec()).deploy_option or DeployOption()).mode == "Hosted"
    return Installed(1, hosted, manager.name if hosted else api.NAMESPACE)


def plan(manager: ClusterManager, settings: OperatorSettings, labels: dict[str, str]) -> Plan:
    """`labels` are for the hub to put on each cluster's namespace and RBAC."""
    spec, review, place = manager.spec or ManagerSpec(), Review(), place_of(manager)
    check_name(manager.name, place, settings, review)
    images = {
        HUB.image_field: spec.registration_image_pull_spec,
        "workImagePullSpec": spec.work_image_pull_spec,
        "placementImagePullSpec": spec.placement_image_pull_spec,
        "addOnManagerImagePullSpec": spec.add_on_manager_image_pull_spec,
    }
    image = review.image(settings.image, HUB.image_field, images)
    gates = review.gates("spec.addOnManagerConfiguration", spec.add_on_manager_configuration, _ADDON_GATES)
    addons = "AddonManagement" in gates
    _review_the_rest(spec, review)
    command = [
        "hub",
        f"--webhook-certificates={FOLDER / 'webhook'}",
        *_registration(spec.registration_configuration or Registration(), review),
        *(f"--label={key}={value}" for key, value in sorted(labels.items())),
        *([] if addons else ["--skip-controllers=addons"]),
        *([f"--kubeconfig={FOLDER / 'hub/kubeconfig'}"] if place.hosted else []),
    ]
    bind, outside = _webhook(spec.deploy_option or DeployOption(), review)
    resources = review.resources(spec.resource_requirement, {"cpu": "50m", "memory": "128Mi"})
    pod, sets = review.placement(spec.node_placement), _joinable_sets(manager, review)
    # Another release's image may know other options.
    arguments = review.arguments(
        manager, command, settings.check_command if image == settings.image else None
    )
    secrets = {"webhook": SERVING_SECRET} | ({"hub": credential_name(manager.name)} if place.hosted else {})
    workload = Workload(image, arguments, resources, pod, secrets)
    return Plan(manager.name, review, place, workload, bind, outside, addons, sets)


def _registration(registration: Registration, review: Review) -> list[str]:
    gates = review.gates(_REGISTRATION, registration, _REGISTRATION_GATES)
    if "ResourceCleanup" not in gates:
        review.refused.append(
            f"{_REGISTRATION}.featureGates: deleting a cluster would still delete its works"
        )
    drivers, users = registration.registration_drivers, list(registration.auto_approve_users)
    findings = review.skipped if any(each.auth_type == "csr" for each in drivers) else review.refused
    for index, driver in enumerate(drivers):
        if driver.auth_type != "csr":
            path = f"{_REGISTRATION}.registrationDrivers[{index}].authType"
            findings.append(f"{path}: Muster has no {driver.auth_type} driver, only csr")
        elif driver.csr:
            users += driver.csr.auto_approved_identities
    if registration.importer_configuration and registration.importer_configuration.renderers:
        review.skipped.append(f"{_REGISTRATION}.importerConfiguration: Muster has no Cluster API importer")
    if not all(user.strip() and user.isprintable() for user in users):
        review.invalid.append(
            f"{_REGISTRATION}.autoApproveUsers: a user's name must be one line, and not empty"
        )
    if users and "ManagedClusterAutoApproval" not in gates:
        review.skipped.append(
            f"{_REGISTRATION}.autoApproveUsers: it needs the gate ManagedClusterAutoApproval"
        )
        users = []
    approvals = [f"--auto-approve-user={user}" for user in sorted(set(users))]
    return approvals + (["--cluster-profiles"] if "ClusterProfile" in gates else [])


def _review_the_rest(spec: ManagerSpec, review: Review) -> None:
    review.gates("spec.workConfiguration", spec.work_configuration, _WORK_GATES)
    review.gates(
        "spec.placementConfiguration", spec.placement_configuration, {"PlacementDebugServer": Gate.NEVER}
    )
    if spec.work_configuration and (driver := spec.work_configuration.work_driver) != "kube":
        review.refused.append(f"spec.workConfiguration.workDriver: Muster has no {driver} driver, only kube")
    if spec.server_configuration not in (None, Server()):
        review.skipped.append("spec.serverConfiguration: Muster has no gRPC server")


def _webhook(option: DeployOption, review: Review) -> tuple[Bind, tuple[str, int] | None]:
    """Conversion is the one webhook. A hosted hub has no field for it, so it takes the place of registration's."""
    unused = "Muster admits by policy, and has no such webhook"
    bind, outside, path = None, None, "spec.deployOption"
    if option.mode == "Hosted" and option.hosted:
        first, second = (
            option.hosted.registration_webhook_configuration,
            option.hosted.work_webhook_configuration,
        )
        if first and second and (first.address, first.port) != (second.address, second.port):
            review.skipped.append(f"{path}.hosted.workWebhookConfiguration: {unused}")
        path += f".hosted.{'registration' if first else 'work'}WebhookConfiguration"
        if chosen := first or second:
            bind, outside = chosen.bind_configuration, (chosen.address, chosen.port)
    elif option.mode == "Default" and (default := option.default):
        others = {
            "registration": default.registration_webhook_configuration,
            "work": default.work_webhook_configuration,
        }
        review.skipped += [
            f"{path}.default.{key}WebhookConfiguration: {unused}" for key in others if others[key]
        ]
        path += ".default.addonWebhookConfiguration"
        if addon := default.addon_webhook_configuration:
            bind = addon.bind_configuration
    bind = bind or Bind()
    if outside and outside[1] < 1:
        review.invalid.append(f"{path}.port: {outside[1]} is not a port")
    if min(bind.port, bind.health_probe_port) < 1024 or bind.port == bind.health_probe_port:
        review.invalid.append(
            f"{path}.bindConfiguration: port and healthProbePort must differ, and be above 1023"
        )
    if bind.metrics_port != Bind().metrics_port:
        review.skipped.append(f"{path}.bindConfiguration.metricsPort: metrics are served at healthProbePort")
    return bind, outside


def _joinable_sets(manager: ClusterManager, review: Review) -> list[str] | None:
    if (text := manager.metadata.annotations.get(api.JOINABLE_SETS)) is None:
        return None
    names = text.replace(",", " ").split()
    for name in names:
        review.check(annotation(api.JOINABLE_SETS), check_labels, {"set": name})
    return names
