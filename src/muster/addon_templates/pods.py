"""Applies an add-on's credentials and deployment config to a pod spec, in place."""

from collections.abc import Sequence

import msgspec

from muster.api.addon_config import DeploymentConfigSpec, Mirror
from muster.api.meta import Json
from muster.pki.addons import secret_name
from muster.pki.requests import SIGNER

HUB_KUBECONFIG = "/managed/hub-kubeconfig/kubeconfig"
CA_FILE = "ca-bundle.crt"


def set_environment(pod: Json, values: dict[str, str]) -> None:
    for container in pod["containers"]:
        for name, value in values.items():
            _upsert(container, "env", {"name": name, "value": value})


def mount_credentials(pod: Json, addon: str, signers: Sequence[str]) -> None:
    for signer in signers:
        folder = "hub-kubeconfig" if signer == SIGNER else signer.replace("/", "-")
        volume = folder if signer == SIGNER else f"cert-{folder.replace('.', '-')}"[:63].rstrip("-")
        _mount(pod, volume, f"/managed/{folder}", {"secret": {"secretName": secret_name(addon, signer)}})


def set_node_placement(pod: Json, config: DeploymentConfigSpec) -> None:
    if (placement := config.node_placement) and placement.node_selector:
        pod["nodeSelector"] = dict(placement.node_selector)
        pod["tolerations"] = msgspec.to_builtins(placement.tolerations)


def mirrored_image(image: str, mirrors: Sequence[Mirror]) -> str:
    """The last rule that changes the image wins."""
    result = image
    for rule in mirrors:
        source, mirror = rule.source.rstrip("/"), rule.mirror.rstrip("/")
        if not source:
            changed = "/".join(filter(None, [mirror, image.rpartition("/")[2]]))
        else:
            changed = mirror + image.removeprefix(source) if image.startswith(source) else image
        result = result if changed == image else changed
    return result


def mirror_images(pod: Json, mirrors: Sequence[Mirror]) -> None:
    for container in [*pod["containers"], *(pod.get("initContainers") or [])]:
        if "image" in container:
            container["image"] = mirrored_image(container["image"], mirrors)


def set_proxy(pod: Json, config: DeploymentConfigSpec, ca_config_map: str) -> bool:
    """Returns whether the pod now needs the ConfigMap `ca_config_map`."""
    if (proxy := config.proxy_config) is None:
        return False
    given = {"HTTP_PROXY": proxy.http_proxy, "HTTPS_PROXY": proxy.https_proxy, "NO_PROXY": proxy.no_proxy}
    values = {key: value for name, value in given.items() if value for key in (name, name.lower())}
    set_environment(pod, values)
    if not values or not proxy.ca_bundle:
        return False
    set_environment(pod, {"CA_BUNDLE_FILE_PATH": f"/managed/proxy-ca/{CA_FILE}"})
    _mount(pod, "proxy-ca-bundle", "/managed/proxy-ca", {"configMap": {"name": ca_config_map}})
    return True


def set_resources(pod: Json, config: DeploymentConfigSpec, plural: str, name: str) -> None:
    for container in pod["containers"]:
        for rule in config.resource_requirements:
            patterns, parts = rule.container_id.split(":", 2), (plural, name, container.get("name"))
            if all(pattern in ("*", part) for pattern, part in zip(patterns, parts, strict=True)):
                container["resources"] = msgspec.to_builtins(rule.resources)


def _mount(pod: Json, name: str, path: str, source: Json) -> None:
    _upsert(pod, "volumes", {"name": name, **source})
    for container in pod["containers"]:
        _upsert(container, "volumeMounts", {"name": name, "mountPath": path}, "mountPath")


def _upsert(parent: Json, field: str, entry: Json, key: str = "name") -> None:
    """Appends the entry, or replaces the one with the same key: the API server rejects some duplicates."""
    entries = parent.get(field) or []
    replaced = [entry if existing.get(key) == entry[key] else existing for existing in entries]
    parent[field] = replaced if entry in replaced else [*replaced, entry]
