"""Defines an add-on on a real hub, and waits for its status and works."""

import json
from contextlib import suppress

import msgspec

from muster.addon_templates.rendering import render
from muster.api.addon import ADDON_LABEL, ADDONS, GROUP, MANAGEMENT_ADDONS
from muster.api.addon_config import DEPLOYMENT_CONFIGS, TEMPLATES, DeploymentConfigSpec, TemplateSpec
from muster.api.conditions import find
from muster.api.meta import Document
from muster.api.work import WORKS
from muster.kube.errors import NotFound
from muster.runtime.tasks import map_concurrently
from tests.support.objects import config_map, job
from tests.support.waiting import eventually, unique


def kube_client(*roles, single=None):
    permissions = [{"type": "CurrentCluster", "currentCluster": {"clusterRoleName": role}} for role in roles]
    if single:
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"}
        permissions.append(
            {"type": "SingleNamespace", "singleNamespace": {"namespace": single, "roleRef": role}}
        )
    return {"type": "KubeClient", "kubeClient": {"hubPermissions": permissions}}


def annotated(manifest, **annotations):
    return manifest | {"metadata": manifest["metadata"] | {"annotations": annotations}}


def hook(name, namespace, **annotations):
    return annotated(job(name, namespace), **{f"{GROUP}/addon-pre-delete": ""}, **annotations)


class AddOn:
    def __init__(self, hub, namespace):
        """Its configs and placements are in `namespace`."""
        self.hub, self.namespace, self.name = hub, namespace, unique("addon")

    async def template(self, *manifests, version="1", registration=()):
        manifests = manifests or [config_map("app", "default", version=version, value="{{VALUE}}")]
        spec = {
            "addonName": self.name,
            "agentSpec": {"workload": {"manifests": manifests}},
            "registration": registration,
        }
        await self.hub.apply(TEMPLATES, TEMPLATES.body(f"{self.name}-{version}", spec=spec))

    async def config(self, name="config", namespace="", **values):
        variables = [{"name": key, "value": value} for key, value in values.items()]
        spec = {"agentInstallNamespace": namespace, "customizedVariables": variables}
        await self.hub.apply(DEPLOYMENT_CONFIGS, DEPLOYMENT_CONFIGS.body(name, self.namespace, spec=spec))
        return self.ref(name)

    def ref(self, name):
        return {
            "group": GROUP,
            "resource": DEPLOYMENT_CONFIGS.plural,
            "namespace": self.namespace,
            "name": name,
        }

    async def define(self, *placements, version="1", config=None, metadata=None):
        """Without a `version`, the add-on has no template."""
        supported = []
        if version:
            default = {"name": f"{self.name}-{version}"}
            supported.append({"group": GROUP, "resource": TEMPLATES.plural, "defaultConfig": default})
        if config:
            default = {"namespace": self.namespace, "name": config}
            supported.append(
                {"group": GROUP, "resource": DEPLOYMENT_CONFIGS.plural, "defaultConfig": default}
            )
        entries = [
            {"namespace": self.namespace} | ({"name": entry} if isinstance(entry, str) else entry)
            for entry in placements
        ]
        strategy = {"type": "Placements", "placements": entries} if entries else {"type": "Manual"}
        spec = {"supportedConfigs": supported, "installStrategy": strategy}
        return await self.hub.apply(
            MANAGEMENT_ADDONS, MANAGEMENT_ADDONS.body(self.name, "", metadata, spec=spec)
        )

    def enable(self, cluster, **spec):
        return self.hub.create(ADDONS, ADDONS.body(self.name, cluster, spec=spec))

    async def disable(self, cluster):
        await self.hub.delete(ADDONS, await self.get(cluster))

    def get(self, cluster):
        return self.hub.get(ADDONS, self.name, cluster)

    async def uids(self):
        listed = await self.hub.list(ADDONS, fields=f"metadata.name={self.name}")
        return {addon.metadata.namespace: addon.metadata.uid for addon in listed}

    async def wait_for_clusters(self, clusters):
        """Waits until exactly these clusters have the add-on, and returns its UIDs by cluster."""

        async def check():
            uids = await self.uids()
            assert uids.keys() == set(clusters)
            return (uids,)  # Truthy, even if there are none.

        return (await eventually(check))[0]

    def works(self, cluster=""):
        return self.hub.list(WORKS, cluster, labels=f"{ADDON_LABEL}={self.name}")

    async def values(self, key):
        return _values(await self.works(), key)

    async def wait_for_values(self, key, values):
        """Waits until exactly these clusters have works, with these values, and returns the works by cluster."""

        async def check():
            works = await self.works()
            assert _values(works, key) == values, f"{_values(works, key)} is not {values}"
            return {work.metadata.namespace: work for work in works}

        return await eventually(check)

    async def wait_for_condition(self, cluster, type, text):
        async def check():
            addon = await self.get(cluster)
            _assert_condition(addon.status.conditions, type, text)
            return addon

        return await eventually(check)

    async def wait_for_progression(self, type, text, index=0):
        """Waits for a condition of an install progression, and returns that."""

        async def check():
            progressions = (await self.hub.get(MANAGEMENT_ADDONS, self.name)).status.install_progressions
            assert len(progressions) > index
            _assert_condition(progressions[index].conditions, type, text)
            return progressions[index]

        return await eventually(check)

    async def clean_up(self):
        async def remove(resource, name, namespace=""):
            with suppress(NotFound):
                whole = resource.seen_as(Document)
                await self.hub.delete(
                    whole, await self.hub.patch(whole, name, namespace, {"metadata": {"finalizers": []}})
                )

        await remove(MANAGEMENT_ADDONS, self.name)
        await map_concurrently(lambda cluster: remove(ADDONS, self.name, cluster), await self.uids())


def _assert_condition(conditions, type, text):
    found = find(conditions, type)
    assert found, conditions
    assert text in f"{found.status} {found.reason}: {found.message}", conditions


def _values(works, key):
    """By cluster, from the first manifest of each work."""
    return {
        work.metadata.namespace: json.loads(bytes(work.spec.workload.manifests[0]))["data"][key]
        for work in works
    }


def _decoded(value, model):
    return msgspec.json.decode(msgspec.json.encode(value), type=model)


def rendered(*manifests, config=None, registration=None, registries="", **agent):
    """Renders the manifests as the template of the add-on a, for the cluster east."""
    spec = {
        "addonName": "a",
        "agentSpec": {"workload": {"manifests": manifests}, **agent},
        "registration": registration,
    }
    return render(
        "a", "east", _decoded(spec, TemplateSpec), _decoded(config, DeploymentConfigSpec | None), registries
    )
