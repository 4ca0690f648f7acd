"""Where an object is installed, and which names it may take there."""

import re
from typing import Literal

import msgspec

from muster.api import cluster_manager
from muster.api.cluster import AGENT_NAMESPACE
from muster.api.meta import DNS_LABEL, Model, Object
from muster.errors import MusterError
from muster.install.setup import HUB_NAMESPACES
from muster.operator.review import Review
from muster.operator.settings import OperatorSettings

INSTALLED = "fleet.muster.dev/installed"
ADDON_NAMESPACE = f"{AGENT_NAMESPACE}-addon"
MAX_NAME = 63  # It is a label's value.


class Installed(Model):
    """Recorded on the object. Removal goes by this, whatever its spec has come to say."""

    format: Literal[1]
    hosted: bool
    namespace: str  # Of its pods.
    agent: str = ""


def installed(obj: Object) -> Installed | None:
    text = obj.metadata.annotations.get(INSTALLED)
    try:
        return msgspec.json.decode(text, type=Installed) if text else None
    except msgspec.DecodeError as error:
        raise MusterError(f"the annotation {INSTALLED} is damaged, or from a newer Muster: {error}") from None


def is_reserved(namespace: str, settings: OperatorSettings) -> bool:
    taken = ("default", *HUB_NAMESPACES, cluster_manager.NAMESPACE, ADDON_NAMESPACE, settings.namespace)
    return namespace in taken or namespace.startswith("kube-")


def check_name(name: str, place: Installed, settings: OperatorSettings, review: Review) -> None:
    if len(name) > MAX_NAME or not re.fullmatch(DNS_LABEL, name):
        review.invalid.append(
            f"metadata.name: use up to {MAX_NAME} lower-case letters, digits and inner hyphens"
        )
    elif place.hosted and is_reserved(name, settings):
        review.invalid.append(
            f"metadata.name: it names the namespace when hosted, and {name} has another use"
        )
