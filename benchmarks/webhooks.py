"""OCM with its admission webhooks, which check what Muster's admission policies do."""

from pathlib import Path
from typing import Any

from benchmarks import network
from benchmarks.programs import Ocm
from muster.api.cluster import CLUSTERS, SET_BINDINGS
from muster.api.meta import Object, Resource
from muster.api.work import WORKS
from muster.errors import MusterError
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.local.children import Child
from muster.local.controlplane import LOOPBACK
from muster.local.files import write_private
from muster.local.ports import free_port
from muster.pki.authority import issue, new_authority

_HOOKS: list[tuple[str, str, Resource[Any]]] = [
    ("registration", "mutate", CLUSTERS),
    ("registration", "validate", CLUSTERS),
    ("registration", "validate", SET_BINDINGS),
    ("work", "validate", WORKS),
]
_KINDS = {"mutate": "MutatingWebhookConfiguration", "validate": "ValidatingWebhookConfiguration"}


class OcmWithWebhooks(Ocm):
    def __init__(self, programs: Path) -> None:
        super().__init__(programs)
        if not network.is_private():
            raise MusterError("OCM's webhook servers listen on every address, and need a private network")
        self._authority = new_authority("webhooks")
        self._ports += [port := free_port(), free_port([port])]
        self._servers = dict(zip(("registration", "work"), self._ports, strict=True))

    async def install(self, hub: Client) -> None:
        await super().install(hub)
        for program, verb, resource in _HOOKS:
            kind, name = _KINDS[verb], f"{verb}.{resource.full_name}"
            path = "-".join([verb, *resource.group.split("."), resource.version, resource.kind.lower()])
            rule = {"apiGroups": [resource.group], "apiVersions": ["*"], "resources": [resource.plural]}
            hook = {
                "name": name,
                "rules": [rule | {"operations": ["CREATE", "UPDATE"]}],
                "clientConfig": {
                    "url": f"{kubeconfig.https_url(LOOPBACK, self._servers[program])}/{path}",
                    "caBundle": kubeconfig.encode(self._authority.certificate),
                },
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
            }
            hooks = Resource("admissionregistration.k8s.io", "v1", f"{kind.lower()}s", kind, Object, False)
            await hub.create(hooks, hooks.body(name, webhooks=[hook]))

    def hub(self, folder: Path, kubeconfig: Path) -> list[Child]:
        pair = issue(self._authority, "webhooks", hosts=[LOOPBACK])
        write_private(folder / "webhooks" / "tls.crt", pair.certificate)
        write_private(folder / "webhooks" / "tls.key", pair.key)
        flags = [f"--certdir={folder / 'webhooks'}", "--metrics-port=0", "--health-probe-port=0"]
        servers = [
            Child(
                f"ocm-{program}-webhook",
                [self.programs / program, "webhook-server", f"--port={port}", *flags],
                folder / f"ocm-{program}-webhook.log",
                {"KUBECONFIG": str(kubeconfig)},
            )
            for program, port in self._servers.items()
        ]
        return servers + super().hub(folder, kubeconfig)
