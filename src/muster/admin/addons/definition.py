"""Defines an add-on from manifests: its AddOnTemplate and its ClusterManagementAddOn."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from muster.addon_templates.rendering import InvalidTemplate, render, substitute
from muster.admin.addons.lookup import installed, require_config
from muster.api import addon as api
from muster.api.addon import MANAGEMENT_ADDONS, ClusterManagementAddOn
from muster.api.addon_config import (
    DEPLOYMENT_CONFIGS,
    TEMPLATES,
    DeploymentConfigSpec,
    TemplateSpec,
    Variable,
)
from muster.api.cluster import check_label_name
from muster.api.meta import Document, Json, split_key
from muster.errors import MusterError, UsageError
from muster.kube.client import Client
from muster.kube.discovery import Discovery
from muster.kube.errors import Conflict
from muster.manifests.manifest import Manifest
from muster.manifests.prepare import normalized
from muster.releases.content import make_content

MAX_NAME_LENGTH = 57  # Each cluster gets a label named addon-NAME, and a label's name can have 63 characters.


@dataclass(frozen=True, kw_only=True)
class AddOnDefinition:
    name: str
    version: str = ""  # Empty means a hash of the template.
    namespace: str = ""
    registration: bool = False
    cluster_roles: Sequence[str] = ()
    placements: Sequence[str] = ()  # Each is NAMESPACE/NAME.
    config: str = ""  # NAMESPACE/NAME of an AddOnDeploymentConfig.
    overwrite: bool = False


async def make_template(definition: AddOnDefinition, manifests: Sequence[Manifest], kinds: Discovery) -> Json:
    """Builds the AddOnTemplate. It is also rendered once, so that a mistake is reported before anything is written."""
    name = definition.name
    check_label_name(name, "add-on")
    if len(name) > MAX_NAME_LENGTH:
        raise UsageError(
            f"an add-on's name can have {MAX_NAME_LENGTH} characters, and {name!r} has {len(name)}"
        )
    if definition.version and not re.fullmatch(r"[a-z0-9]+([-.][a-z0-9]+)*", definition.version):
        raise UsageError("--version takes lower-case letters and digits, with dots or hyphens between them")
    namespace = definition.namespace or api.DEFAULT_NAMESPACE
    content = await make_content([_validated(manifest) for manifest in manifests], kinds, namespace)
    spec: Json = {"addonName": name, "agentSpec": {"workload": {"manifests": content.manifests}}}
    if definition.registration or definition.cluster_roles:
        permissions = [
            {"type": "CurrentCluster", "currentCluster": {"clusterRoleName": role}}
            for role in definition.cluster_roles
        ]
        spec["registration"] = [{"type": "KubeClient", "kubeClient": {"hubPermissions": permissions}}]
    text = msgspec.json.encode(spec, order="sorted")
    variables = [Variable(variable, "x") for variable in re.findall(r"\{\{(\w+)\}\}", text.decode())]
    try:
        render(
            name, "cluster", msgspec.json.decode(text, type=TemplateSpec), DeploymentConfigSpec("", variables)
        )
    except InvalidTemplate as error:
        raise MusterError(f"the manifests are not a valid template: {error}") from None
    return TEMPLATES.body(f"{name}-{definition.version or hashlib.sha256(text).hexdigest()[:10]}", spec=spec)


async def define(hub: Client, definition: AddOnDefinition, template: Json) -> ClusterManagementAddOn:
    """Makes the template the add-on's default. In an existing add-on, only what the definition sets is changed."""
    existing = await hub.find(MANAGEMENT_ADDONS, definition.name)
    if existing and (existing.manages_itself or not existing.has_template):
        raise MusterError(f"the add-on {definition.name} exists, and is not made from a template")
    if (
        definition.placements
        and not (existing and existing.placements)
        and await installed(hub, definition.name)
    ):
        raise MusterError(
            f"{definition.name} was enabled by hand, and would be uninstalled wherever the Placement does not select;"
            " disable it first, or edit its installStrategy"
        )
    if definition.config:
        await require_config(hub, definition.config)
    await _store_template(hub, template, overwrite=definition.overwrite)
    while True:
        spec = _management_spec(definition, template["metadata"]["name"], existing)
        with suppress(Conflict):  # The hub may have written its status meanwhile.
            if existing:
                return await hub.update(MANAGEMENT_ADDONS, existing, {"spec": spec})
            return await hub.create(MANAGEMENT_ADDONS, MANAGEMENT_ADDONS.body(definition.name, spec=spec))
        existing = await hub.find(MANAGEMENT_ADDONS, definition.name)


def _validated(manifest: Manifest) -> Manifest:
    """Errors are raised here, where the manifest's file and line are still known."""
    try:
        substitute(manifest.body, {})
        # Variables are substituted only in plain text, so a Secret keeps its stringData.
        plain = {key: value for key, value in manifest.body.items() if key == "stringData"}
        body = normalized({key: value for key, value in manifest.body.items() if key not in plain}) | plain
    except MusterError as error:
        raise MusterError(f"{manifest.origin}: {error}") from None
    return Manifest(body, manifest.origin)


def _management_spec(
    definition: AddOnDefinition, template: str, existing: ClusterManagementAddOn | None
) -> Json:
    defaults: dict[str, Json] = {TEMPLATES.plural: {"name": template}}
    if definition.config:
        defaults[DEPLOYMENT_CONFIGS.plural] = _location(definition.config)
    supported = existing.spec.supported_configs if existing else []
    spec: Json = {
        "supportedConfigs": [
            *(
                {"group": api.GROUP, "resource": kind, "defaultConfig": default}
                for kind, default in defaults.items()
            ),
            *(config for config in supported if config.group != api.GROUP or config.resource not in defaults),
        ]
    }
    if definition.placements:
        listed = (existing and existing.placements) or []
        known = {f"{placement.namespace}/{placement.name}": placement for placement in listed}
        # No Placement is dropped, since that would uninstall the add-on from its clusters.
        placements = [
            known.get(key) or _location(key) for key in dict.fromkeys([*known, *definition.placements])
        ]
        spec["installStrategy"] = {"type": "Placements", "placements": placements}
    return spec


def _location(key: str) -> Json:
    name, namespace = split_key(key)
    return {"namespace": namespace, "name": name}


async def _store_template(hub: Client, template: Json, *, overwrite: bool) -> None:
    documents, name = TEMPLATES.seen_as(Document), template["metadata"]["name"]
    existing = await hub.find(documents, name)
    if existing is None:
        await hub.create(documents, template)
        return
    body = existing.json()
    if body["spec"]["addonName"] != template["spec"]["addonName"]:
        raise MusterError(
            f"the template {name} belongs to the add-on {body['spec']['addonName']}; use another --version"
        )
    updated = body | {"spec": template["spec"]}
    if (await hub.replace(documents, updated, dryRun="All")).json()["spec"] != body["spec"]:
        if not overwrite:
            raise MusterError(
                f"the template {name} exists with other contents; use another --version, or --overwrite"
            )
        await hub.replace(documents, updated)
