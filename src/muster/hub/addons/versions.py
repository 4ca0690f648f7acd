"""Pure: converts the add-on kinds between v1alpha1, which is stored, and v1beta1.

It works on whole JSON objects, so that whatever the two versions share passes through untouched.
"""

from collections.abc import Callable
from copy import deepcopy

from muster.api import addon, addon_beta
from muster.api.addon import NO_DEFAULT
from muster.api.meta import Json
from muster.errors import MusterError
from muster.pki.requests import SIGNER

INSTALL_NAMESPACE = f"{addon.GROUP}/v1alpha1-install-namespace"
ALPHA, BETA = addon.ADDONS.api_version, addon_beta.ADDONS.api_version


def convert(obj: Json, api_version: str) -> Json:
    if obj.get("apiVersion") == api_version:
        return obj
    converter = _CONVERTERS.get((obj.get("kind", ""), obj.get("apiVersion", ""), api_version))
    if converter is None:
        raise MusterError(f"cannot convert a {obj.get('kind')} from {obj.get('apiVersion')} to {api_version}")
    result: Json = deepcopy(obj) | {"apiVersion": api_version}
    converter(result.setdefault("metadata", {}), result.get("spec") or {}, result.get("status") or {}, result)
    return result


def _pick(source: Json, *keys: str) -> Json:
    return {key: source[key] for key in keys if key in source}


def _rename_list(
    parent: Json, old: str, new: str, change: Callable[[Json], Json] = lambda entry: entry
) -> None:
    if (entries := parent.pop(old, None)) is not None:
        parent[new] = [change(entry) for entry in entries]


def _management_to_beta(_meta: Json, spec: Json, status: Json, _obj: Json) -> None:
    def default(entry: Json) -> Json:
        return _pick(entry, "group", "resource") | (entry.get("defaultConfig") or {"name": NO_DEFAULT})

    spec.pop("addOnConfiguration", None)
    _rename_list(spec, "supportedConfigs", "defaultConfigs", default)
    _rename_list(status, "defaultconfigReferences", "defaultConfigReferences")


def _management_to_alpha(_meta: Json, spec: Json, status: Json, _obj: Json) -> None:
    def supported(entry: Json) -> Json:
        named = entry.get("name", "") not in ("", NO_DEFAULT)
        default = {"defaultConfig": _pick(entry, "namespace", "name")} if named else {}
        return _pick(entry, "group", "resource") | default

    _rename_list(spec, "defaultConfigs", "supportedConfigs", supported)
    _rename_list(status, "defaultConfigReferences", "defaultconfigReferences")


def _addon_to_beta(meta: Json, spec: Json, status: Json, _obj: Json) -> None:
    if namespace := spec.pop("installNamespace", ""):
        meta["annotations"] = (meta.get("annotations") or {}) | {INSTALL_NAMESPACE: namespace}
    status.pop("addOnConfiguration", None)
    for reference in status.get("configReferences") or []:
        reference.pop("namespace", None)
        reference.pop("name", None)
    driver = status.pop("kubeClientDriver", "")

    def registration(entry: Json) -> Json:
        details = _pick(entry, "subject")
        subject = details.get("subject") or {}
        if entry.get("signerName") == SIGNER:
            subject.pop("organizationUnit", None)
            return {"type": "kubeClient", "kubeClient": details | ({"driver": driver} if driver else {})}
        _rename_list(subject, "organizationUnit", "organizationUnits")
        return {"type": "customSigner", "customSigner": _pick(entry, "signerName") | details}

    _rename_list(status, "registrations", "registrations", registration)


def _addon_to_alpha(meta: Json, spec: Json, status: Json, obj: Json) -> None:
    if namespace := (meta.get("annotations") or {}).pop(INSTALL_NAMESPACE, ""):
        obj["spec"] = spec | {"installNamespace": namespace}
    if not meta.get("annotations"):
        meta.pop("annotations", None)
    for reference in status.get("configReferences") or []:
        reference |= _pick(reference.get("desiredConfig") or {}, "namespace", "name")
    entries = status.get("registrations") or []
    clients = [entry.get("kubeClient") or {} for entry in entries if entry.get("type") == "kubeClient"]
    if clients and clients[0].get("driver"):
        status["kubeClientDriver"] = clients[0]["driver"]

    def registration(entry: Json) -> Json:
        if entry.get("type") == "kubeClient":
            return {"signerName": SIGNER} | _pick(entry.get("kubeClient") or {}, "subject")
        details = entry.get("customSigner") or {}
        _rename_list(details.get("subject") or {}, "organizationUnits", "organizationUnit")
        return {"signerName": ""} | _pick(details, "signerName", "subject")

    _rename_list(status, "registrations", "registrations", registration)


_CONVERTERS: dict[tuple[str, str, str], Callable[[Json, Json, Json, Json], None]] = {
    (addon.MANAGEMENT_ADDONS.kind, ALPHA, BETA): _management_to_beta,
    (addon.MANAGEMENT_ADDONS.kind, BETA, ALPHA): _management_to_alpha,
    (addon.ADDONS.kind, ALPHA, BETA): _addon_to_beta,
    (addon.ADDONS.kind, BETA, ALPHA): _addon_to_alpha,
}
