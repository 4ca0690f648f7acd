"""An agent's name and hub credential, and the Secret format that Muster's agent shares with OCM's."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from cryptography import x509

from muster import clock
from muster.api.builtin import Secret
from muster.api.cluster import Driver
from muster.api.meta import Json
from muster.errors import MusterError
from muster.kube import kubeconfig
from muster.kube.kubeconfig import Connection
from muster.pki import keys, users
from muster.pki.tokens import claims_of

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
    token: bytes = field(default=b"", repr=False)  # With the token driver, in place of the certificate.

    @property
    def driver(self) -> Driver:
        return "token" if self.token else "csr"

    def user(self) -> str:
        """The user that the credential is for. Empty if there is no readable one."""
        try:
            if self.token:
                return claims_of(self.token).user
            (user,), _ = keys.users_and_groups(x509.load_pem_x509_certificate(self.certificate))
        except ValueError:
            return ""
        return user

    def validity_period(self) -> tuple[float, float]:
        if not self.token:
            return keys.validity_period(self.certificate)
        claims = claims_of(self.token)
        return claims.issued, claims.expires

    def connection(self) -> Connection:
        stored = kubeconfig.parse(self.kubeconfig, str(Path(SECRET) / "kubeconfig")).anonymous()
        if self.token:
            return replace(stored, token=self.token.decode(errors="replace"))
        return replace(stored, certificate=self.certificate, key=self.key)

    def is_valid_for(self, hub: Connection) -> bool:
        """Whether the credential is unexpired, matches the names, and is for this hub.

        The check is offline, so an agent that starts while the hub is unreachable keeps its credential.
        """
        try:
            return (
                self._matches_names_and_key()
                and clock.now() < self.validity_period()[1]
                and same_hub(self.connection(), hub)
            )
        except (ValueError, TypeError, MusterError):
            return False

    def satisfies(self, bootstrap: Connection) -> bool:
        """Whether an agent with this bootstrap kubeconfig has nothing to ask for."""
        return bootstrap.driver in (None, self.driver) and self.is_valid_for(bootstrap)

    def certified_cluster(self) -> str:
        """The cluster that the credential was issued for. Empty if there is no agent's credential."""
        return users.cluster_of(self.user())

    def with_certificate(self, certificate: bytes, key: bytes, hub: Connection) -> "Identity":
        config = _render(hub, {"client-certificate": "tls.crt", "client-key": "tls.key"})
        return replace(self, certificate=certificate, key=key, kubeconfig=config, token=b"")

    def with_token(self, token: bytes, key: bytes, hub: Connection) -> "Identity":
        return replace(
            self, certificate=b"", key=key, kubeconfig=_render(hub, {"tokenFile": "token"}), token=token
        )

    def _matches_names_and_key(self) -> bool:
        names, user = (self.cluster_name, self.agent_name), self.user()
        if self.token:
            return user == users.token_user(*names, keys.load_key(self.key).public_key())
        is_named = users.agent_user(*names) in (user, users.without_joining(user))
        return is_named and keys.is_pair(self.certificate, self.key)


def _render(hub: Connection, user: Json) -> bytes:
    return kubeconfig.render(
        hub.anonymous(), user, context="default-context", user_name="default-auth", namespace="configuration"
    )


def same_hub(first: Connection, second: Connection) -> bool:
    return first.anonymous() == second.anonymous()


def stored_identity(secret: Secret | None) -> Identity:
    """Decodes the Secret of Muster's or OCM's agent. Missing keys give empty fields."""
    data = secret.data if secret else {}
    cluster, agent = (data.get(key, b"").decode(errors="replace") for key in ("cluster-name", "agent-name"))
    return Identity(
        cluster, agent, *(data.get(key, b"") for key in ("tls.crt", "tls.key", "kubeconfig", "token"))
    )
