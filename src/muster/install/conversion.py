"""Switches v1beta1 of the add-on kinds on and off, as the webhook that converts it comes and goes.

Kubernetes' garbage collector and namespace deletion use a kind's newest served version, and wait for as long as
it cannot be converted. Serving it unconverted is no cure: OCM's agent would misread its add-ons and delete their
credentials. So while no webhook answers, the version is not served.

That is safe only while no owner reference names the version: for half a minute the collector goes on asking for
owners there, and takes the 404 for their deletion. Muster's own references name the stored version.
"""

from muster.api import addon, addon_beta
from muster.api.builtin import CRDS
from muster.api.meta import Json, Model, Object
from muster.api.work import WORKS
from muster.kube.client import MANAGER, Client
from muster.kube.errors import ApiError, NotFound
from muster.runtime import logs

CONVERTED = addon.MANAGEMENT_ADDONS.full_name, addon.ADDONS.full_name
_BETA = addon_beta.ADDONS.version


class _Version(Model):
    name: str
    served: bool


class _Spec(Model):
    versions: list[_Version]
    conversion: Json = {}


class Switch(Object):
    """What a CRD says about its versions."""

    spec: _Spec

    @property
    def served(self) -> bool:
        return any(each.name == _BETA and each.served for each in self.spec.versions)

    @property
    def has_webhook(self) -> bool:
        return self.spec.conversion.get("strategy") == "Webhook"


SWITCHES = CRDS.seen_as(Switch)


async def publish(client: Client, crd: Switch, target: Json) -> bool:
    """Serves the version through the webhook at `target`, a clientConfig. Returns whether that is news."""
    wanted = {"strategy": "Webhook", "webhook": {"clientConfig": target, "conversionReviewVersions": ["v1"]}}
    if crd.served and crd.spec.conversion == wanted:
        return False
    await _write(client, crd, True, {"/spec/conversion": wanted})
    return True


async def withdraw(client: Client) -> None:
    if owned := await _owned_at_beta(client):
        logs.warning("add-ons stay served at v1beta1, so no namespace can be deleted for now", owned=owned)
        return
    for name in CONVERTED:
        crd = await client.find(SWITCHES, name)
        if crd and crd.served:
            await _write(client, crd, False, {})


async def failure(client: Client) -> str:
    """Why the API server does not convert just now. A refusal for any other cause says nothing about that."""
    resource = addon_beta.MANAGEMENT_ADDONS
    probe = resource.body(
        "conversion.check", spec={"defaultConfigs": [{"resource": "checks", "name": "check"}]}
    )
    try:
        answer = await client.create(resource, probe, dryRun="All")
    except NotFound:
        return f"{_BETA} is not served"
    except ApiError as error:
        return str(error) if "conversion webhook" in str(error) else ""
    return "" if answer.spec.default_configs else f"{_BETA} is served without conversion"


async def withdraw_if_unanswered(client: Client) -> None:
    crds = [await client.find(SWITCHES, name) for name in CONVERTED]
    if any(crd and crd.served and crd.has_webhook for crd in crds) and await failure(client):
        await withdraw(client)


async def as_served(client: Client, manifest: Json) -> Json:
    """A CRD to install, with the version left switched off if it is so now."""
    name = manifest["metadata"]["name"]
    crd = await client.find(SWITCHES, name) if name in CONVERTED else None
    for version in manifest["spec"]["versions"]:
        if crd and version["name"] == _BETA and any(each.name == _BETA for each in crd.spec.versions):
            version["served"] = crd.served
    return manifest


async def _owned_at_beta(client: Client) -> str:
    """One of the objects that an add-on's own manager has given such an owner, if there are any."""
    for resource, label in (addon.ADDONS, ""), (WORKS, addon.ADDON_LABEL):
        for each in await client.list(resource.seen_as(Object), labels=label):
            if any(x.api_version == addon_beta.ADDONS.api_version for x in each.metadata.owner_references):
                return f"{resource.kind} {each.key}"
    return ""


async def _write(client: Client, crd: Switch, served: bool, more: Json) -> None:
    steps: list[Json] = [{"op": "add", "path": path, "value": value} for path, value in more.items()]
    for index, version in enumerate(crd.spec.versions):
        if version.name == _BETA:
            steps.append({"op": "test", "path": f"/spec/versions/{index}/name", "value": _BETA})
            steps.append({"op": "add", "path": f"/spec/versions/{index}/served", "value": served})
    await client.request(
        "PATCH",
        CRDS.path(crd.name),
        steps,
        params={"fieldManager": MANAGER},
        content_type="application/json-patch+json",
    )
