"""An agent's name and hub credential, and the Secret format that Muster's agent shares with OCM's."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from cryptography import x509

from muster import clock
from muster.api.builtin import Secret
from muster.api.cluster import IDENTITY_PREFIX
from muster.errors import MusterError
from muster.kube import kubeconfig
from muster.kube.kubeconfig import Connection
from muster.pki import keys
from muster.pki.requests import agent_user

SECRET = "hub-kubeconfig-secret"
# Holds the key of a pending request, so that a restarted agent waits for that request instead of making another.
PENDING_SECRET = "hub-kubeconfig-pending"


@dataclass(frozen=True)
class Identity:
    """Who an agent is on its hub. The credential fields are empty until it has joined."""

    cluster_name: str
    agent_name: str
    certificate: bytes = b""
    key: bytes = field(default=b"", repr=False)
    kubeconfig: bytes = b""

    def connection(self) -> Connection:
        stored = kubeconfig.parse(self.kubeconfig, str(Path(SECRET) / "kubeconfig"))
        return replace(stored.anonymous(), certificate=self.certificate, key=self.key)

    def is_valid_for(self, hub: Connection) -> bool:
        """Whether the credential is unexpired, matches the names, and is for this hub.

        The check is offline, so an agent that starts while the hub is unreachable keeps its credential.
        """
        try:
            users, _ = keys.users_and_groups(x509.load_pem_x509_certificate(self.certificate))
            return (
                users == [agent_user(self.cluster_name, self.agent_name)]
                and keys.is_pair(self.certificate, self.key)
                and clock.now() < keys.validity_period(self.certificate)[1]
                and same_hub(self.connection(), hub)
            )
        except (ValueError, MusterError):
            return False

    def certified_cluster(self) -> str:
        """The cluster that the certificate was issued for. Empty if there is no agent certificate."""
        try:
            users, _ = keys.users_and_groups(x509.load_pem_x509_certificate(self.certificate))
        except ValueError:
            return ""
        agents = [user.removeprefix(IDENTITY_PREFIX) for user in users if user.startswith(IDENTITY_PREFIX)]
        return agents[0].partition(":")[0] if agents else ""

    def with_certificate(self, certificate: bytes, key: bytes, hub: Connection) -> "Identity":
        user = {"client-certificate": "tls.crt", "client-key": "tls.key"}
        config = kubeconfig.render(
            hub, user, context="default-context", user_name="default-auth", namespace="configuration"
        )
        return replace(self, certificate=certificate, key=key, kubeconfig=config)


def same_hub(first: Connection, second: Connection) -> bool:
    return first.anonymous() == second.anonymous()


def stored_identity(secret: Secret | None) -> Identity:
    """Decodes the Secret of Muster's or OCM's agent. Missing keys give empty fields."""
    data = secret.data if secret else {}
    cluster, agent = (data.get(key, b"").decode(errors="replace") for key in ("cluster-name", "agent-name"))
    return Identity(cluster, agent, *(data.get(key, b"") for key in ("tls.crt", "tls.key", "kubeconfig")))
