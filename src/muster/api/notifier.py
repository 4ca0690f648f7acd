"""Notifier: tells a server what happens to the releases and sources of its namespace."""

from typing import Annotated, Literal

from msgspec import field

from muster.api.meta import Conditions, Doc, Int64, Model, Object, Resource
from muster.api.release import GROUP, Names

READY = "Ready"
NotifierType = Literal["Webhook", "Slack", "GitHub", "GitLab", "Gitea"]
EventType = Literal[
    "Started",
    "AwaitingApproval",
    "Succeeded",
    "Failed",
    "RolledBack",
    "Superseded",
    "Degraded",
    "Recovered",
    "BuildFailed",
    "SourceFailed",
]


class NotifierSpec(Model):
    """Where to send what."""

    type: Annotated[NotifierType, Doc("The format. The last three set the statuses of commits.")] = "Webhook"
    url: Annotated[
        str,
        Doc("The address. For commit statuses, the API's root, if it is not the usual one.", maxLength=2000),
    ] = ""
    secret: Annotated[
        str, Doc("A Secret in this namespace, with any of `url` for a secret address, `token` and `ca.crt`.")
    ] = ""
    source: Annotated[str, Doc("Only this Source and its releases. Commit statuses need it.")] = ""
    releases: Annotated[Names, Doc("Only these releases.")] = []
    events: Annotated[list[EventType], Doc("Only these events.", atomic=True)] = []


class NotifierStatus(Model):
    """How far it has come."""

    observed_generation: Annotated[Int64, Doc("The generation that this status describes.")] = 0
    conditions: Conditions = []
    sent: Annotated[dict[str, str], Doc("The last event about each subject, from which it carries on.")] = {}


class Notifier(Object):
    """Sends each event at least once, in order for each release."""

    spec: NotifierSpec = field(default_factory=NotifierSpec)
    status: NotifierStatus = field(default_factory=NotifierStatus)


NOTIFIERS = Resource(GROUP, "v1alpha1", "notifiers", "Notifier", Notifier)
