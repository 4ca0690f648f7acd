"""Computes the servers that a ClusterManager asks for beside its hub: the gateway and the shared dashboard."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from muster.api import cluster_manager as api
from muster.api.cluster_manager import ClusterManager
from muster.api.meta import Json
from muster.install import gateway, pods
from muster.install.egress import Egress
from muster.install.location import Location
from muster.install.objects import SERVICES
from muster.install.process_rbac import Account
from muster.install.validation import Validation, annotation_path
from muster.install.workload import MOUNT_ROOT, Workload, server_annotation

PORT = 8443
ROLES = "gateway", "dashboard"


@dataclass(frozen=True)
class HubServer:
    role: str
    name: str
    account: Account
    workload: Workload
    service_type: str

    @property
    def kubeconfig_secret(self) -> str:
        return f"{self.account.name}-kubeconfig"

    def rbac(self) -> list[Json]:
        return (gateway.gateway_access if self.role == "gateway" else gateway.dashboard_access)(self.account)

    def service(self) -> Json:
        port = {"name": "https", "port": 443, "targetPort": "listen"}
        spec = {"type": self.service_type, "selector": {pods.ROLE_LABEL: self.role}, "ports": [port]}
        return SERVICES.body(self.name, self.account.namespace, spec=spec)

    def deployment(
        self,
        replicas: int,
        labels: dict[str, str],
        pull_secrets: list[Json],
        server_digest: str,
        egress: Egress,
    ) -> Json:
        container, pod = self.workload.container_fields(), self.workload.pod_fields(pull_secrets)
        egress.add_to(container, pod)
        return pods.deployment(
            self.name,
            self.account,
            self.role,
            self.workload.image,
            self.workload.arguments,
            labels=labels,
            container=container,
            pod=pod,
            annotations=server_annotation(server_digest) | egress.pod_annotations(),
            replicas=replicas if self.role == "gateway" else 1,  # The dashboard has its logins in memory.
            ports={"listen": PORT},
        )


def plan_servers(
    manager: ClusterManager,
    location: Location,
    hub: Workload,
    validation: Validation,
    check: Callable[[list[str]], None] | None,
) -> list[HubServer]:
    """They have the hub's image, resources and node placement."""
    service_type = validation.annotation_choice(
        manager, api.SERVICE_TYPE, "ClusterIP", "LoadBalancer", "NodePort"
    )
    annotations, servers = (
        [(api.GATEWAY_URL, api.GATEWAY_ARGUMENTS), (api.DASHBOARD_URL, api.DASHBOARD_ARGUMENTS)],
        [],
    )
    for role, (url_key, arguments_key) in zip(ROLES, annotations, strict=True):
        if not (url := manager.metadata.annotations.get(url_key, "").rstrip("/")):
            continue
        validation.check(annotation_path(url_key), gateway.check_url, url)
        name, command, secrets = f"{manager.name}-{role}", [role, f"--url={url}"], {}
        account = Account(f"{name}-sa", location.namespace)
        if role == "dashboard":
            command.append(f"--login-folder={MOUNT_ROOT / 'login'}")
            secrets["login"] = api.DASHBOARD_SECRET
        if location.hosted:
            command.append(f"--kubeconfig={MOUNT_ROOT / 'hub/kubeconfig'}")
            secrets["hub"] = f"{account.name}-kubeconfig"
        arguments = validation.arguments(manager, command, check, arguments_key)
        servers.append(
            HubServer(role, name, account, replace(hub, arguments=arguments, secrets=secrets), service_type)
        )
    return servers
