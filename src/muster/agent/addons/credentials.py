"""Keeps a Secret on the cluster for each registration in an add-on's status, and renews it in time.

It watches the cluster's add-ons, their certificate requests and the Secrets that it wrote. It also creates an
add-on's namespace if that is missing, and never deletes one.
"""

from collections.abc import Collection
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from muster import clock
from muster.agent.addons import CREDENTIAL_LABEL
from muster.agent.addons.issuers import RECORD, Issued, Issuer, Need, NotYet
from muster.agent.registration.rotation import CLOCK_CHECK_SECONDS
from muster.agent.settings import AgentSettings
from muster.api.addon import ADDON_LABEL, ADDONS, REGISTRATION_APPLIED, ManagedClusterAddOn
from muster.api.builtin import NAMESPACES, SECRETS, SIGNING_REQUESTS, Secret
from muster.api.cluster import CERTIFICATE_ROTATED, CLUSTER_LABEL
from muster.api.conditions import condition, find, merged
from muster.api.meta import Condition, Object, split_key
from muster.errors import MusterError
from muster.kube.absence import look_up
from muster.kube.errors import Conflict
from muster.pki.addons import token_subject
from muster.pki.requests import SIGNER
from muster.runtime.controller import Controller
from muster.runtime.informer import Informer

# The condition for each kind of credential, with its reasons for success and failure.
_CERTIFICATE = CERTIFICATE_ROTATED, "ClientCertificateUpdated", "ClientCertificateUpdateFailed"
_TOKEN = "TokenRefreshed", "AddonTokenRefreshed", "TokenCreationFailed"
_OURS = "tls.crt", "tls.key", "token", "kubeconfig"


class Credentials(Controller):
    name = "addon-credentials"
    workers = 4

    def __init__(
        self,
        addons: Informer[ManagedClusterAddOn],
        secrets: Informer[Secret],
        mark: str,
        settings: AgentSettings,
    ) -> None:
        super().__init__()
        self._mark, self._settings, self._hub = mark, settings, addons.client
        self._addons = self.watch(addons, lambda addon: [addon.name])
        self._secrets = self.watch(secrets, self._holder)
        self._held = secrets.index("add-on", self._holder)
        selector = f"{CLUSTER_LABEL}={settings.cluster_name},{ADDON_LABEL}"
        self.requests = self.watch(
            Informer(self._hub, SIGNING_REQUESTS, label=selector), lambda x: [x.metadata.labels[ADDON_LABEL]]
        )
        self._issuer = Issuer(self.requests, settings.certificate_seconds)
        self._prepared: dict[str, tuple[str, str]] = {}

    def _holder(self, secret: Object) -> list[str]:
        labels = secret.metadata.labels
        return (
            [labels[ADDON_LABEL]]
            if labels.get(CREDENTIAL_LABEL) == self._mark and ADDON_LABEL in labels
            else []
        )

    async def reconcile(self, key: str) -> float | None:
        addon = self._addons.get(key, self._settings.cluster_name)
        if addon is None:
            self._issuer.forget(key)
            self._prepared.pop(key, None)
            if self._held[key] and await look_up(self._hub, ADDONS, key, self._settings.cluster_name) is None:
                await self._drop(key, ())
            return None
        if addon.deleting:  # Its pre-delete hooks may need what it has.
            return None
        addon = await self._declare_driver(addon)
        if addon.status.namespace and self._prepared.get(key) != (addon.metadata.uid, addon.agent_namespace):
            await self._ensure_namespace(addon.agent_namespace)
            self._prepared[key] = addon.metadata.uid, addon.agent_namespace
        needs = [Need.of(addon, each, self._hub.transport.connection) for each in addon.status.registrations]
        needs = list({need.key: need for need in reversed(needs)}.values())
        failure = await self._provide(addon, needs)
        dues = [need.due(self._secrets.get(need.key)) - clock.now() for need in needs]
        # An empty status, as on a hub that is being restored, does not say that none is needed.
        if all(due > 0 for due in dues) and (needs or find(addon.status.conditions, REGISTRATION_APPLIED)):
            await self._drop(key, [need.key for need in needs])
        if failure:
            raise failure
        return min([CLOCK_CHECK_SECONDS, *(due for due in dues if due > 0)]) if needs else None

    async def _declare_driver(self, addon: ManagedClusterAddOn) -> ManagedClusterAddOn:
        driver, entries = self._settings.addon_driver, addon.status.registrations
        if not any(each.signer_name == SIGNER for each in entries):
            return addon
        account = token_subject(self._settings.cluster_name, addon.name)
        # Under a certificate, an account's name would be left over from a token, and the defaults do better.
        entries = [
            replace(each, subject=account if driver == "token" else None)
            if each.signer_name == SIGNER and (driver == "token" or each.subject == account)
            else each
            for each in entries
        ]
        return await self._addons.update_status(
            addon, replace(addon.status, kube_client_driver=driver, registrations=entries)
        )

    async def _provide(self, addon: ManagedClusterAddOn, needs: list[Need]) -> MusterError | None:
        """Renews what is due, and reports on it. One registration's failure does not hold up another."""
        failure, verdicts = None, dict[str, Condition]()
        for need in needs:
            type, good, bad = _TOKEN if need.by_token else _CERTIFICATE
            try:
                if need.due(self._secrets.get(need.key)) <= clock.now():
                    await self._store(need, await self._issuer.issue(need))
                verdicts.setdefault(type, condition(type, True, good, "The add-on's credentials are current"))
            except NotYet as waiting:
                if str(waiting):
                    verdicts[type] = condition(type, False, bad, f"The hub withholds {need.key}: {waiting}")
            except MusterError as error:
                failure, verdicts[type] = (
                    error,
                    condition(type, False, bad, f"Cannot provide {need.key}: {error}"),
                )
        conditions = merged(addon.status.conditions, *verdicts.values())
        await self._addons.update_status(addon, replace(addon.status, conditions=conditions))
        return failure

    async def _store(self, need: Need, issued: Issued) -> None:
        name, namespace = split_key(need.key)
        metadata = {
            "labels": {ADDON_LABEL: need.addon.name, CREDENTIAL_LABEL: self._mark},
            "annotations": {RECORD: msgspec.json.encode(issued.record).decode()},
        }
        if secret := await self._secrets.client.find(SECRETS, name, namespace):
            await self._secrets.update(
                secret, {"metadata": metadata, "data": dict.fromkeys(_OURS) | issued.data}
            )
        else:
            await self._ensure_namespace(namespace)
            await self._secrets.create(SECRETS.body(name, namespace, metadata, data=issued.data))
        self._issuer.stored(need)

    async def _ensure_namespace(self, name: str) -> None:
        if await self._secrets.client.find(NAMESPACES, name) is None:
            with suppress(Conflict):
                await self._secrets.client.create(NAMESPACES, NAMESPACES.body(name))

    async def _drop(self, addon: str, wanted: Collection[str]) -> None:
        for secret in self._held[addon]:
            if secret.key not in wanted:
                await self._secrets.delete(secret, unchanged=True)
