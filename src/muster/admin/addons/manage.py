"""What an administrator does to add-ons: define one from manifests, enable it, disable it, and see how it is."""

import hashlib
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from muster import clock
from muster.admin.releases.bundle import make_bundle
from muster.api import addon as api
from muster.api.addon import ADDONS, MANAGEMENT_ADDONS, ClusterManagementAddOn, ManagedClusterAddOn
from muster.api.addon_config import (
    DEPLOYMENT_CONFIGS,
    TEMPLATES,
    DeploymentConfigSpec,
    TemplateSpec,
    Variable,
)
from muster.api.cluster import check_label_name
from muster.api.conditions import find, is_true
from muster.api.meta import Document, Json, split_key
from muster.errors import MusterError, UsageError
from muster.hub.addons.render import BadTemplate, fill, render
from muster.kube.client import Client
from muster.kube.discovery import Discovery
from muster.kube.errors import Conflict
from muster.manifests.manifest import Manifest
from muster.manifests.prepare import cleaned
from muster.runtime.tasks import map_concurrently

POLL_SECONDS = 0.25
MAX_NAME = 57  # A cluster's label for it is named addon-NAME, and a label's name stops at 63.
# A failure is believed once it has lasted this long, since a namespace or a CRD may be on its way.
PATIENCE_SECONDS = 10
_TEMPLATE_KIND = {"group": TEMPLATES.group, "resource": TEMPLATES.plural}
_CONFIG_KIND = {"group": DEPLOYMENT_CONFIGS.group, "resource": DEPLOYMENT_CONFIGS.plural}


@dataclass(frozen=True, kw_only=True)
class Definition:
    name: str
    version: str = ""  # Empty means one that follows from the contents.
    namespace: str = ""
    registration: bool = False
    cluster_roles: Sequence[str] = ()
    placements: Sequence[str] = ()  # Each NAMESPACE/NAME.
    config: str = ""  # NAMESPACE/NAME of an AddOnDeploymentConfig.
    overwrite: bool = False


def _location(key: str) -> Json:
    name, namespace = split_key(key)
    return {"namespace": namespace, "name": name}


async def make_template(definition: Definition, manifests: Sequence[Manifest], kinds: Discovery) -> Json:
    """The AddOnTemplate. It is rendered once here, so that a fault is named with its file and line."""
    name = definition.name
    check_label_name(name, "add-on")
    if len(name) > MAX_NAME:
        raise UsageError(f"an add-on's name can have {MAX_NAME} characters, and {name!r} has {len(name)}")
    if definition.version and not re.fullmatch(r"[a-z0-9]+([-.][a-z0-9]+)*", definition.version):
        raise UsageError("--version takes lower-case letters and digits, with dots or hyphens between them")
    checked = []
    for one in manifests:
        try:
            fill(one.body, {})
            # Variables are filled in only in clear text, so a Secret keeps its stringData.
            texts = {key: one.body[key] for key in ["stringData"] if key in one.body}
            body = cleaned({key: value for key, value in one.body.items() if key not in texts}) | texts
        except MusterError as error:
            raise MusterError(f"{one.origin}: {error}") from None
        checked.append(Manifest(body, one.origin))
    bundle = await make_bundle(name, checked, kinds, definition.namespace or api.DEFAULT_NAMESPACE)
    spec: Json = {"addonName": name, "agentSpec": {"workload": {"manifests": bundle.manifests}}}
    if definition.registration or definition.cluster_roles:
        roles = [
            {"type": "CurrentCluster", "currentCluster": {"clusterRoleName": x}}
            for x in definition.cluster_roles
        ]
        spec["registration"] = [{"type": "KubeClient", "kubeClient": {"hubPermissions": roles}}]
    text = msgspec.json.encode(spec, order="sorted")
    variables = [Variable(each, "x") for each in re.findall(r"\{\{(\w+)\}\}", text.decode())]
    try:
        render(
            name, "cluster", msgspec.json.decode(text, type=TemplateSpec), DeploymentConfigSpec("", variables)
        )
    except BadTemplate as error:
        raise MusterError(f"the manifests do not make a template: {error}") from None
    return TEMPLATES.body(f"{name}-{definition.version or hashlib.sha256(text).hexdigest()[:10]}", spec=spec)


async def define(hub: Client, definition: Definition, template: Json) -> ClusterManagementAddOn:
    """Makes the template the add-on's default. Of an existing add-on, only what the definition names changes."""
    present = await hub.find(MANAGEMENT_ADDONS, definition.name)
    if present and (present.manages_itself or not present.has_template):
        raise MusterError(f"the add-on {definition.name} exists, and is not made from a template")
    if (
        definition.placements
        and not (present and present.placements)
        and await installed(hub, definition.name)
    ):
        raise MusterError(
            f"{definition.name} was enabled by hand, and would be uninstalled wherever the Placement does not choose;"
            " disable it first, or edit its installStrategy"
        )
    if definition.config:
        await _require_config(hub, definition.config)
    await _store_template(hub, template, overwrite=definition.overwrite)
    wanted = {TEMPLATES.plural: _TEMPLATE_KIND | {"defaultConfig": {"name": template["metadata"]["name"]}}}
    if definition.config:
        wanted[DEPLOYMENT_CONFIGS.plural] = _CONFIG_KIND | {"defaultConfig": _location(definition.config)}
    while True:
        kept = (
            [x for x in present.spec.supported_configs if x.group != api.GROUP or x.resource not in wanted]
            if present
            else []
        )
        spec: Json = {"supportedConfigs": [*wanted.values(), *kept]}
        if definition.placements:
            known = {f"{x.namespace}/{x.name}": x for x in (present and present.placements) or []}
            # None is dropped, since that would uninstall the add-on from what it chose.
            placements = [
                known.get(key) or _location(key) for key in dict.fromkeys([*known, *definition.placements])
            ]
            spec["installStrategy"] = {"type": "Placements", "placements": placements}
        with suppress(Conflict):  # The hub writes its status meanwhile.
            if present:
                return await hub.update(MANAGEMENT_ADDONS, present, {"spec": spec})
            return await hub.create(MANAGEMENT_ADDONS, MANAGEMENT_ADDONS.body(definition.name, spec=spec))
        present = await hub.find(MANAGEMENT_ADDONS, definition.name)


async def _store_template(hub: Client, template: Json, *, overwrite: bool) -> None:
    whole, name = TEMPLATES.seen_as(Document), template["metadata"]["name"]
    present = await hub.find(whole, name)
    if present is None:
        await hub.create(whole, template)
        return
    body = present.json()
    if body["spec"]["addonName"] != template["spec"]["addonName"]:
        raise MusterError(
            f"the template {name} belongs to the add-on {body['spec']['addonName']}; use another --version"
        )
    updated = body | {"spec": template["spec"]}
    if (await hub.replace(whole, updated, dryRun="All")).json()["spec"] != body["spec"]:
        if not overwrite:
            raise MusterError(
                f"the template {name} exists with other contents; use another --version, or --overwrite"
            )
        await hub.replace(whole, updated)


async def _require_config(hub: Client, key: str) -> None:
    if await hub.find(DEPLOYMENT_CONFIGS, *split_key(key)) is None:
        raise MusterError(f"there is no AddOnDeploymentConfig {key}")


async def management_named(hub: Client, name: str) -> ClusterManagementAddOn:
    if management := await hub.find(MANAGEMENT_ADDONS, name):
        return management
    raise MusterError(f"there is no add-on {name!r}; see `muster addon list`")


async def installed(hub: Client, name: str) -> dict[str, ManagedClusterAddOn]:
    """By cluster."""
    ADDONS.path(name)  # Refuses what is no name, before it goes in a selector.
    return {x.metadata.namespace: x for x in await hub.list(ADDONS, fields=f"metadata.name={name}")}


def require_manual(management: ClusterManagementAddOn | None) -> None:
    if management and management.placements and not management.manages_itself:
        named = ", ".join(f"{each.namespace}/{each.name}" for each in management.placements)
        raise MusterError(f"{management.name} is installed by placement; change what {named} chooses instead")


async def enable(hub: Client, name: str, clusters: Sequence[str], config: str = "") -> None:
    present = await installed(hub, name)
    if leaving := [cluster for cluster in clusters if cluster in present and present[cluster].deleting]:
        raise MusterError(
            f"{name} is still being removed from {leaving[0]}; see `muster addon status {name}`"
        )
    if config:
        await _require_config(hub, config)

    async def put(cluster: str) -> None:
        own = [_CONFIG_KIND | _location(config)] if config else []
        if cluster not in present:
            await hub.create(ADDONS, ADDONS.body(name, cluster, spec={"configs": own} if own else {}))
        elif own:
            kept = [x for x in present[cluster].spec.configs if x.resource != DEPLOYMENT_CONFIGS.plural]
            await hub.patch(ADDONS, name, cluster, {"spec": {"configs": [*own, *kept]}})

    await map_concurrently(put, clusters)


async def disable(hub: Client, addons: Sequence[ManagedClusterAddOn], *, skip_hooks: bool) -> None:
    async def delete(addon: ManagedClusterAddOn) -> None:
        if skip_hooks:
            mark = {"uid": addon.metadata.uid, "annotations": {api.SKIP_HOOKS: "true"}}
            await hub.patch(ADDONS, addon.name, addon.metadata.namespace, {"metadata": mark})
        await hub.delete(ADDONS, addon)

    await map_concurrently(delete, addons)


def trouble(addon: ManagedClusterAddOn) -> str:
    """The most telling thing that is wrong or unfinished, if anything is."""
    conditions = addon.status.conditions
    if addon.deleting:
        hooks = find(conditions, api.HOOK_COMPLETED)
        return hooks.message if hooks else "It is being deleted"
    types = api.CONFIGURED, api.MANIFEST_APPLIED, api.REGISTRATION_APPLIED, api.TOKEN_READY
    for type in (*types, "ClusterCertificateRotated", "TokenRefreshed"):
        if (found := find(conditions, type)) and found.status == "False":
            return found.message
    progress, available = find(conditions, api.PROGRESSING), find(conditions, api.AVAILABLE)
    if progress and progress.reason in ("Failed", "ConfigurationUnsupported"):
        return progress.message
    if available and available.status != "True":
        return available.message
    if progress and progress.status == "True":
        return progress.message
    return "" if conditions else "Nothing has been reported; is `muster hub` running?"


def is_applied(addon: ManagedClusterAddOn | None) -> bool:
    """With the configuration that its spec names now."""
    if addon is None:
        return False
    status = addon.status
    in_use = {(x.resource, x.namespace, x.name) for x in status.config_references}
    current = all((x.resource, x.namespace, x.name) in in_use for x in addon.spec.configs)
    return current and all(is_true(status.conditions, x) for x in (api.CONFIGURED, api.MANIFEST_APPLIED))


def has_failed(addon: ManagedClusterAddOn) -> bool:
    if addon.deleting:
        return " has failed" in trouble(addon) or "cannot be" in trouble(addon)
    return any(
        x.status == "False" and x.type in (api.CONFIGURED, api.MANIFEST_APPLIED)
        for x in addon.status.conditions
    )


async def wait(
    hub: Client,
    name: str,
    clusters: Sequence[str],
    done: Callable[[ManagedClusterAddOn | None], bool],
    report: Callable[[str, MusterError | None], None],
    timeout: float,
) -> None:
    """Reports each cluster once: when it is done, has failed for a while, or the time is up."""
    began, failing = clock.monotonic(), dict[str, float]()
    waiting = set(clusters)
    while waiting:
        present, now = await installed(hub, name), clock.monotonic()
        for cluster in sorted(waiting):
            addon = present.get(cluster)
            if addon is None or not has_failed(addon):
                failing.pop(cluster, None)
            elif cluster not in failing:
                failing[cluster] = now
            if done(addon):
                report(cluster, None)
            elif now - began >= timeout or now - failing.get(cluster, now) >= PATIENCE_SECONDS:
                report(
                    cluster,
                    MusterError((trouble(addon) or "no answer in time") if addon else "it was deleted"),
                )
            else:
                continue
            waiting.remove(cluster)
        await clock.sleep(max(POLL_SECONDS, len(present) / 1000) if waiting else 0)
