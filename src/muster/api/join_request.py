"""JoinRequest: how an agent with the token driver asks the hub for a token, when it has none that works."""

from typing import Annotated

from msgspec import field

from muster.api.meta import DNS_LABEL, Base64, Doc, Model, Object, Resource, Time
from muster.api.node import GROUP


class JoinRequestSpec(Model):
    """Who asks. It cannot be changed."""

    cluster_name: Annotated[str, Doc("The cluster's name on the hub.", pattern=DNS_LABEL, maxLength=63)]
    agent: Annotated[str, Doc("The agent's id.", minLength=1, maxLength=253)]
    public_key: Annotated[
        str, Doc("The agent's P-256 key, as PEM. The token is encrypted to it.", maxLength=512)
    ]
    username: Annotated[str, Doc("The user that created the request. Admission checks it.")]


class JoinRequestStatus(Model):
    """The hub's answer. It is given once the cluster's annotation fleet.muster.dev/agent names this agent and key."""

    sealed_token: Annotated[Base64, Doc("The token, which only the holder of the key can read.")] = ""
    answer_time: Annotated[Time | None, Doc("When the hub answered.")] = None


class JoinRequest(Object):
    """An agent's request for a token. The hub deletes it a minute after answering, or after a day without an answer."""

    spec: JoinRequestSpec
    status: JoinRequestStatus = field(default_factory=JoinRequestStatus)

    @property
    def pending(self) -> bool:
        return not self.status.sealed_token


JOIN_REQUESTS = Resource(GROUP, "v1alpha1", "joinrequests", "JoinRequest", JoinRequest, namespaced=False)
