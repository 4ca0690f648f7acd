"""Pure: the fields of built-in kinds that cannot exist side by side, so that setting one must remove the other."""

from typing import Any

from muster.api.meta import Json

PROBES = ("livenessProbe", "readinessProbe", "startupProbe", "postStart", "preStop")

# By the name of the map, or of the list that holds it.
_ONE_OF = dict.fromkeys(PROBES, frozenset({"exec", "httpGet", "tcpSocket", "grpc", "sleep"})) | {
    "env": frozenset({"value", "valueFrom"}),
    "valueFrom": frozenset({"fieldRef", "resourceFieldRef", "configMapKeyRef", "secretKeyRef", "fileKeyRef"}),
    "volumeMounts": frozenset({"subPath", "subPathExpr"}),
    "clientConfig": frozenset({"url", "service"}),
    "defaultBackend": frozenset({"service", "resource"}),
    "port": frozenset({"name", "number"}),
    "spec": frozenset({"minAvailable", "maxUnavailable"}),
}
# Fields that are valid with only one value of the `type` beside them.
_NEEDS_TYPE = {
    "strategy": {"rollingUpdate": "RollingUpdate"},
    "updateStrategy": {"rollingUpdate": "RollingUpdate"},
    "seccompProfile": {"localhostProfile": "Localhost"},
    "appArmorProfile": {"localhostProfile": "Localhost"},
    "spec": {"loadBalancerSourceRanges": "LoadBalancer", "loadBalancerClass": "LoadBalancer"},
}


def displaced_keys(name: str, live: Json, desired: Json) -> set[str]:
    """The keys of the live map called `name` that the desired map rules out."""
    given = {key for key, value in desired.items() if value is not None}
    if name == "volumes":  # Every key but the name is a source.
        return live.keys() - given
    choices = _ONE_OF.get(name, frozenset())
    displaced = set(choices) if given & choices else set()
    for key, needed in _NEEDS_TYPE.get(name, {}).items():
        if desired.get("type") not in (None, needed):
            displaced.add(key)
        elif key in given and live.get("type") != needed:
            displaced.add("type")
    return displaced - given


def displaces_item(name: str, live_item: Any, desired: list[Any]) -> bool:
    """Whether the desired items of the list called `name` rule out a live item that has another key.

    Ports are keyed by number, but their names must be unique too, and a Service with several must name them all.
    """
    if name != "ports" or not isinstance(live_item, dict):
        return False
    ports = [port for port in desired if isinstance(port, dict)]
    if "port" in live_item and ports and not all(port.get("name") for port in [live_item, *ports]):
        return True
    return bool(live_item.get("name")) and any(port.get("name") == live_item["name"] for port in ports)
