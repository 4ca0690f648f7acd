"""How to run the hub and the agent of Muster and of OCM as processes. The interop tests use this too."""

import os
import sys
from pathlib import Path
from typing import Protocol

from muster.api import builtin
from muster.api.cluster import AGENT_NAMESPACE, HUB_NAMESPACE
from muster.api.crd import Definition
from muster.errors import UsageError
from muster.install import cluster_rbac, crds
from muster.install.hub_setup import install_hub
from muster.kube.client import Client
from muster.local.children import Child
from muster.local.controlplane import LOOPBACK
from muster.local.ports import free_port
from muster.runtime.tasks import map_concurrently
from tests.support.waiting import eventually

MUSTER = Path(sys.executable).with_name("muster")
OCM_PROGRAMS = ("addon", "clusteradm", "placement", "registration", "registration-operator", "work")
OCM_RATE_LIMIT = 5000  # Requests a second, in place of 50: high enough that OCM never waits for it.
OCM_HUB = {
    "registration": ["controller"],
    "placement": ["controller"],
    "addon": ["manager"],
    "work": ["manager", "--feature-gates=ManifestWorkReplicaSet=true"],
}


class Programs(Protocol):
    """The children come unstarted, and keep their logs and files in `folder`."""

    async def install(self, hub: Client) -> None: ...

    def hub(self, folder: Path, kubeconfig: Path) -> list[Child]: ...

    def agent(self, folder: Path, name: str, kubeconfig: Path, bootstrap: Path) -> Child: ...


class Muster:
    async def install(self, hub: Client) -> None:
        await install_hub(hub)

    def hub(self, folder: Path, kubeconfig: Path) -> list[Child]:
        return [Child("muster-hub", [MUSTER, "hub", "--kubeconfig", kubeconfig], folder / "muster-hub.log")]

    def agent(self, folder: Path, name: str, kubeconfig: Path, bootstrap: Path) -> Child:
        flags = [
            f"--cluster-name={name}",
            f"--kubeconfig={kubeconfig}",
            f"--bootstrap-kubeconfig={bootstrap}",
        ]
        return Child("muster-agent", [MUSTER, "agent", *flags], folder / "muster-agent.log")


class Ocm:
    """Without OCM's webhook servers, which listen on every address."""

    def __init__(self, programs: Path) -> None:
        if missing := [name for name in OCM_PROGRAMS if not (programs / name).is_file()]:
            raise UsageError(f"OCM_BIN names {programs}, which lacks {', '.join(missing)}")
        self.programs = programs.resolve()
        self._ports: list[int] = []

    @classmethod
    def from_environment(cls) -> "Ocm | None":
        folder = os.environ.get("OCM_BIN")
        return cls(Path(folder)) if folder else None

    async def install(self, hub: Client) -> None:
        await install_api(hub)
        await hub.apply(builtin.SERVICE_ACCOUNTS, cluster_rbac.bootstrap_account())
        await hub.apply(builtin.CLUSTER_ROLES, cluster_rbac.bootstrap_role([]))
        await hub.apply(builtin.CLUSTER_ROLE_BINDINGS, cluster_rbac.bootstrap_binding())

    def hub(self, folder: Path, kubeconfig: Path) -> list[Child]:
        return [
            self._child(folder, program, arguments, kubeconfig, HUB_NAMESPACE)
            for program, arguments in OCM_HUB.items()
        ]

    def agent(self, folder: Path, name: str, kubeconfig: Path, bootstrap: Path) -> Child:
        credential = folder / "hub-kubeconfig"  # In a pod, the Secret is mounted here.
        credential.mkdir(parents=True, exist_ok=True)
        arguments = [
            "agent",
            f"--spoke-cluster-name={name}",
            "--agent-id=go-agent",
            f"--bootstrap-kubeconfig={bootstrap}",
            f"--hub-kubeconfig-dir={credential}",
            "--workload-source-driver=kube",
            f"--workload-source-config={credential / 'kubeconfig'}",
            f"--hub-kube-api-qps={OCM_RATE_LIMIT}",
            f"--hub-kube-api-burst={OCM_RATE_LIMIT}",
        ]
        return self._child(folder, "registration-operator", arguments, kubeconfig, AGENT_NAMESPACE)

    def _child(self, folder: Path, program: str, arguments: list[str], config: Path, namespace: str) -> Child:
        self._ports.append(free_port(self._ports))
        flags = [
            f"--kubeconfig={config}",
            f"--namespace={namespace}",
            f"--listen={LOOPBACK}:{self._ports[-1]}",
            "--disable-leader-election",
            f"--kube-api-qps={OCM_RATE_LIMIT}",
            f"--kube-api-burst={OCM_RATE_LIMIT}",
        ]
        command: list[str | Path] = [self.programs / program, *arguments, *flags]
        # Each leaves a serving certificate in the temporary folder.
        return Child(f"ocm-{program}", command, folder / f"ocm-{program}.log", {"TMPDIR": str(folder)})


async def install_api(hub: Client) -> None:
    """A hub's namespace and CRDs, which have OCM's schemas, without Muster's admission policies."""

    async def install(definition: Definition) -> None:
        await hub.apply(builtin.CRDS, definition.manifest())
        await eventually(lambda: hub.version(definition.versions[0]))

    await hub.apply(builtin.NAMESPACES, builtin.NAMESPACES.body(HUB_NAMESPACE))
    await map_concurrently(install, crds.HUB)
