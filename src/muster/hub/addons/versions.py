"""Pure: converts the add-on kinds between v1alpha1, which is stored, and v1beta1.

It works on whole JSON objects, so that whatever the two versions share passes through untouched.
"""

from collections.abc import Callable
from copy import deepcopy

from muster.api import addon, addon_beta
from muster.api.meta import Json
from muster.errors import MusterError
from muster.pki.requests import SIGNER

NO_DEFAULT = "__reserved_no_default__"
INSTALL_NAMESPACE = f"{addon.GROUP}/v1alpha1-install-namespace"
ALPHA, BETA = addon.ADDONS.api_version, addon_beta.ADDONS.api_version


def convert(obj: Json, api_version: str) -> Json:
    if obj.get("apiVersion") == api_version:
        return obj
    step = _STEPS.get((obj.get("kind", ""), obj.get("apiVersion", ""), api_version))
    if step is None:
        raise MusterError(f"cannot convert a {obj.get('kind')} from {obj.get('apiVersion')} to {api_version}")
    result: Json = deepcopy(obj) | {"apiVersion": api_version}
    step(result.setdefault("metadata", {}), result.get("spec") or {}, result.get("status") or {}, result)
    return result


def _only(source: Json, *keys: str) -> Json:
    return {key: source[key] for key in keys if key in source}


def _move(holder: Json, old: str, new: str, change: Callable[[Json], Json] = lambda each: each) -> None:
    if (entries := holder.pop(old, None)) is not None:
        holder[new] = [change(each) for each in entries]


def _management_to_beta(_meta: Json, spec: Json, status: Json, _whole: Json) -> None:
    def default(entry: Json) -> Json:
        return _only(entry, "group", "resource") | (entry.get("defaultConfig") or {"name": NO_DEFAULT})

    spec.pop("addOnConfiguration", None)
    _move(spec, "supportedConfigs", "defaultConfigs", default)
    _move(status, "defaultconfigReferences", "defaultConfigReferences")


def _management_to_alpha(_meta: Json, spec: Json, status: Json, _whole: Json) -> None:
    def supported(entry: Json) -> Json:
        named = entry.get("name", "") not in ("", NO_DEFAULT)
        default = {"defaultConfig": _only(entry, "namespace", "name")} if named else {}
        return _only(entry, "group", "resource") | default

    _move(spec, "defaultConfigs", "supportedConfigs", supported)
    _move(status, "defaultConfigReferences", "defaultconfigReferences")


def _addon_to_beta(meta: Json, spec: Json, status: Json, _whole: Json) -> None:
    if namespace := spec.pop("installNamespace", ""):
        meta["annotations"] = (meta.get("annotations") or {}) | {INSTALL_NAMESPACE: namespace}
    status.pop("addOnConfiguration", None)
    for reference in status.get("configReferences") or []:
        reference.pop("namespace", None)
        reference.pop("name", None)
    driver = status.pop("kubeClientDriver", "")

    def registration(entry: Json) -> Json:
        details = _only(entry, "subject")
        subject = details.get("subject") or {}
        if entry.get("signerName") == SIGNER:
            subject.pop("organizationUnit", None)
            return {"type": "kubeClient", "kubeClient": details | ({"driver": driver} if driver else {})}
        _move(subject, "organizationUnit", "organizationUnits")
        return {"type": "customSigner", "customSigner": _only(entry, "signerName") | details}

    _move(status, "registrations", "registrations", registration)


def _addon_to_alpha(meta: Json, spec: Json, status: Json, whole: Json) -> None:
    if namespace := (meta.get("annotations") or {}).pop(INSTALL_NAMESPACE, ""):
        whole["spec"] = spec | {"installNamespace": namespace}
    if not meta.get("annotations"):
        meta.pop("annotations", None)
    for reference in status.get("configReferences") or []:
        reference |= _only(reference.get("desiredConfig") or {}, "namespace", "name")
    entries = status.get("registrations") or []
    clients = [each.get("kubeClient") or {} for each in entries if each.get("type") == "kubeClient"]
    if clients and clients[0].get("driver"):
        status["kubeClientDriver"] = clients[0]["driver"]

    def registration(entry: Json) -> Json:
        if entry.get("type") == "kubeClient":
            return {"signerName": SIGNER} | _only(entry.get("kubeClient") or {}, "subject")
        details = entry.get("customSigner") or {}
        _move(details.get("subject") or {}, "organizationUnits", "organizationUnit")
        return {"signerName": ""} | _only(details, "signerName", "subject")

    _move(status, "registrations", "registrations", registration)


_STEPS: dict[tuple[str, str, str], Callable[[Json, Json, Json, Json], None]] = {
    (addon.MANAGEMENT_ADDONS.kind, ALPHA, BETA): _management_to_beta,
    (addon.MANAGEMENT_ADDONS.kind, BETA, ALPHA): _management_to_alpha,
    (addon.ADDONS.kind, ALPHA, BETA): _addon_to_beta,
    (addon.ADDONS.kind, BETA, ALPHA): _addon_to_alpha,
}
