"""The HTTP proxy and the further CAs with which a hub's pods reach servers outside their cluster."""

from dataclasses import dataclass

from cryptography import x509

from muster.api.cluster_manager import CA_BUNDLE, NO_PROXY, PROXY
from muster.api.meta import Json, Object
from muster.install.validation import Validation, annotation_path
from muster.install.workload import MOUNT_ROOT
from muster.kube.kubeconfig import is_http_url
from muster.pki.keys import PEM

# The kubelet fills in the address of the cluster's own API server.
_NEVER_PROXIED = "$(KUBERNETES_SERVICE_HOST),localhost,127.0.0.1,.svc,.cluster.local"
_VOLUME = "ca-bundle"


@dataclass(frozen=True)
class Egress:
    proxy: str
    no_proxy: str
    ca_bundle: str

    @classmethod
    def of(cls, owner: Object, validation: Validation) -> "Egress":
        proxy, no_proxy, bundle = (
            owner.metadata.annotations.get(key, "") for key in (PROXY, NO_PROXY, CA_BUNDLE)
        )
        if proxy and not is_http_url(proxy):
            validation.invalid.append(f"{annotation_path(PROXY)}: it must be a URL such as http://proxy:3128")
        try:
            certificates = x509.load_pem_x509_certificates(bundle.encode()) if bundle else []
        except (ValueError, x509.InvalidVersion):
            validation.invalid.append(f"{annotation_path(CA_BUNDLE)}: it holds no certificate in PEM")
            certificates = []
        pem = b"".join(certificate.public_bytes(PEM) for certificate in certificates)
        return cls(proxy, ",".join(no_proxy.replace(",", " ").split()), pem.decode())

    def pod_annotations(self) -> dict[str, str]:
        """The bundle is mounted from here, so it needs no object of its own, and changing it restarts the pods."""
        return {CA_BUNDLE: self.ca_bundle} if self.ca_bundle else {}

    def add_to(self, container: Json, pod: Json) -> None:
        variables = {}
        if self.proxy:
            proxy, exempt = (text.replace("$", "$$") for text in (self.proxy, self.no_proxy))
            variables = {
                "HTTPS_PROXY": proxy,
                "HTTP_PROXY": proxy,
                "NO_PROXY": f"{_NEVER_PROXIED},{exempt}".rstrip(","),
            }
            variables |= {name.lower(): value for name, value in variables.items()}  # Programs differ.
        if self.ca_bundle:
            folder = MOUNT_ROOT / _VOLUME
            variables |= dict.fromkeys(("SSL_CERT_FILE", "GIT_SSL_CAINFO"), str(folder / "ca.crt"))
            item = {"path": "ca.crt", "fieldRef": {"fieldPath": f"metadata.annotations['{CA_BUNDLE}']"}}
            pod["volumes"].append({"name": _VOLUME, "downwardAPI": {"items": [item]}})
            container["volumeMounts"].append({"name": _VOLUME, "mountPath": str(folder), "readOnly": True})
        container["env"] = [{"name": name, "value": value} for name, value in variables.items()]
