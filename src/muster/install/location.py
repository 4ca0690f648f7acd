"""Where a hub or an agent is installed, and which names and namespaces it may use."""

import re
from typing import Literal

import msgspec

from muster.api import cluster_manager
from muster.api.cluster import AGENT_NAMESPACE
from muster.api.meta import DNS_LABEL, Model, Object
from muster.errors import TerminalError
from muster.install.hub_setup import HUB_NAMESPACES
from muster.install.settings import PlanSettings
from muster.install.validation import Validation

LOCATION_ANNOTATION = "fleet.muster.dev/installed"
ADDON_NAMESPACE = f"{AGENT_NAMESPACE}-addon"
MAX_NAME_LENGTH = 63  # The name is used as a label's value.


class Location(Model):
    """Stored in LOCATION_ANNOTATION. Removal uses this and not the spec, which may have changed since."""

    format: Literal[1]
    hosted: bool
    namespace: str  # Of the pods.
    agent: str = ""  # The agent's ID, for a Klusterlet.


def recorded_location(obj: Object) -> Location | None:
    """Where a ClusterManager or Klusterlet is installed. None if it has not been installed yet."""
    text = obj.metadata.annotations.get(LOCATION_ANNOTATION)
    try:
        return msgspec.json.decode(text, type=Location) if text else None
    except msgspec.DecodeError as error:
        raise TerminalError(
            f"the annotation {LOCATION_ANNOTATION} is damaged, or from a newer Muster: {error}"
        ) from None


def is_reserved(namespace: str, settings: PlanSettings) -> bool:
    reserved = ("default", *HUB_NAMESPACES, cluster_manager.NAMESPACE, ADDON_NAMESPACE, settings.namespace)
    return namespace in reserved or namespace.startswith("kube-")


def validate_name(name: str, location: Location, settings: PlanSettings, validation: Validation) -> None:
    if len(name) > MAX_NAME_LENGTH or not re.fullmatch(DNS_LABEL, name):
        validation.invalid.append(
            f"metadata.name: use up to {MAX_NAME_LENGTH} lower-case letters, digits and inner hyphens"
        )
    elif location.hosted and is_reserved(name, settings):
        validation.invalid.append(
            f"metadata.name: it is also the namespace when hosted, and {name} is reserved"
        )
