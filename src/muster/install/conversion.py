"""Enables and disables v1beta1 of the add-on CRDs, depending on whether their conversion webhook works.

Kubernetes' garbage collector and namespace deletion use a kind's newest served version, and block for as long as
it cannot be converted. Serving it unconverted is no fix: OCM's agent would misread its add-ons and delete their
credentials. So the version is not served while no webhook responds.

That is safe only while no owner reference names the version: the garbage collector keeps looking up owners at it
for half a minute, and treats the 404 as their deletion. Muster's own references name the stored version.
"""

from muster.api import addon, addon_beta
from muster.api.builtin import CRDS
from muster.api.meta import Json, Model, Object
from muster.api.work import WORKS
from muster.kube.client import MANAGER, Client
from muster.kube.errors import ApiError, NotFound
from muster.runtime import logs

CRD_NAMES = addon.MANAGEMENT_ADDONS.full_name, addon.ADDONS.full_name
_BETA = addon_beta.ADDONS.version


class _Version(Model):
    name: str
    served: bool


class _Spec(Model):
    versions: list[_Version]
    conversion: Json = {}


class ConvertedCrd(Object):
    """The part of a CRD that holds its versions and conversion settings."""

    spec: _Spec

    @property
    def served(self) -> bool:
        return any(version.name == _BETA and version.served for version in self.spec.versions)

    @property
    def has_webhook(self) -> bool:
        return self.spec.conversion.get("strategy") == "Webhook"


CONVERTED_CRDS = CRDS.seen_as(ConvertedCrd)


async def enable_beta(client: Client, crd: ConvertedCrd, target: Json) -> bool:
    """Serves v1beta1 through the webhook at `target`, a clientConfig. Returns whether the CRD changed."""
    wanted = {"strategy": "Webhook", "webhook": {"clientConfig": target, "conversionReviewVersions": ["v1"]}}
    if crd.served and crd.spec.conversion == wanted:
        return False
    await _patch_crd(client, crd, True, {"/spec/conversion": wanted})
    return True


async def disable_beta(client: Client) -> None:
    """Stops serving v1beta1, unless an owner reference names it."""
    if owned := await _find_beta_dependent(client):
        logs.warning("add-ons stay served at v1beta1, so no namespace can be deleted for now", owned=owned)
        return
    for name in CRD_NAMES:
        crd = await client.find(CONVERTED_CRDS, name)
        if crd and crd.served:
            await _patch_crd(client, crd, False, {})


async def probe_error(client: Client) -> str:
    """Probes conversion with a dry run. Returns why it fails, or nothing. Unrelated errors are ignored."""
    resource = addon_beta.MANAGEMENT_ADDONS
    probe = resource.body(
        "conversion.check", spec={"defaultConfigs": [{"resource": "checks", "name": "check"}]}
    )
    try:
        created = await client.create(resource, probe, dryRun="All")
    except NotFound:
        return f"{_BETA} is not served"
    except ApiError as error:
        # The API server says only in its message that the webhook failed.
        return str(error) if "conversion webhook" in str(error) else ""
    return "" if created.spec.default_configs else f"{_BETA} is served without conversion"


async def disable_beta_if_failing(client: Client) -> None:
    """Stops serving v1beta1 if its webhook fails."""
    crds = [await client.find(CONVERTED_CRDS, name) for name in CRD_NAMES]
    if any(crd and crd.served and crd.has_webhook for crd in crds) and await probe_error(client):
        await disable_beta(client)


async def keep_served_state(client: Client, manifest: Json) -> Json:
    """Returns a CRD manifest in which v1beta1 stays disabled if it is disabled on the server."""
    name = manifest["metadata"]["name"]
    crd = await client.find(CONVERTED_CRDS, name) if name in CRD_NAMES else None
    for version in manifest["spec"]["versions"]:
        if crd and version["name"] == _BETA and any(live.name == _BETA for live in crd.spec.versions):
            version["served"] = crd.served
    return manifest


async def _find_beta_dependent(client: Client) -> str:
    """Names an object with an owner reference at v1beta1, if any. An add-on's own manager can create those."""
    for resource, label in (addon.ADDONS, ""), (WORKS, addon.ADDON_LABEL):
        for obj in await client.list(resource.seen_as(Object), labels=label):
            owners = obj.metadata.owner_references
            if any(owner.api_version == addon_beta.ADDONS.api_version for owner in owners):
                return f"{resource.kind} {obj.key}"
    return ""


async def _patch_crd(client: Client, crd: ConvertedCrd, served: bool, extra_fields: Json) -> None:
    operations: list[Json] = [
        {"op": "add", "path": path, "value": value} for path, value in extra_fields.items()
    ]
    for index, version in enumerate(crd.spec.versions):
        if version.name == _BETA:
            operations.append({"op": "test", "path": f"/spec/versions/{index}/name", "value": _BETA})
            operations.append({"op": "add", "path": f"/spec/versions/{index}/served", "value": served})
    await client.request(
        "PATCH",
        CRDS.path(crd.name),
        operations,
        params={"fieldManager": MANAGER},
        content_type="application/json-patch+json",
    )
