"""Keeps a Secret on the cluster for each registration in an add-on's status, and renews it in time.

It watches the cluster's add-ons, their certificate requests and the Secrets that it wrote. It also creates an
add-on's namespace if that is missing, and never deletes one.
"""

from collections.abc import Collection
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from muster import clock
from muster.agent.addons.issuers import (
    RECORD_ANNOTATION,
    CredentialIssuer,
    CredentialSpec,
    IssuancePending,
    IssuedCredential,
)
from muster.agent.registration.rotation import CLOCK_CHECK_SECONDS
from muster.agent.settings import AgentSettings
from muster.api.addon import (
    ADDON_LABEL,
    ADDONS,
    CREDENTIAL_LABEL,
    REGISTRATION_APPLIED,
    TOKEN_REFRESHED,
    ManagedClusterAddOn,
)
from muster.api.builtin import NAMESPACES, SECRETS, SIGNING_REQUESTS, Secret
from muster.api.cluster import CERTIFICATE_ROTATED, CLUSTER_LABEL
from muster.api.conditions import condition, find, merged
from muster.api.meta import Condition, Object, split_key
from muster.api.reasons import addon as reasons
from muster.errors import MusterError
from muster.kube.absence import find_strictly
from muster.kube.errors import Conflict
from muster.pki.addons import token_subject
from muster.pki.requests import SIGNER
from muster.runtime.controller import Controller
from muster.runtime.informer import Informer

# The condition for each kind of credential, with its reasons for success and failure.
_CERTIFICATE = CERTIFICATE_ROTATED, reasons.CERTIFICATE_UPDATED, reasons.CERTIFICATE_FAILED
_TOKEN = TOKEN_REFRESHED, reasons.TOKEN_REFRESHED, reasons.TOKEN_FAILED
_CREDENTIAL_KEYS = "tls.crt", "tls.key", "token", "kubeconfig"


class CredentialController(Controller):
    name = "addon-credentials"
    workers = 4

    def __init__(
        self,
        addons: Informer[ManagedClusterAddOn],
        secrets: Informer[Secret],
        label_value: str,
        settings: AgentSettings,
    ) -> None:
        super().__init__()
        self._label_value, self._settings, self._hub = label_value, settings, addons.client
        self._addons = self.watch(addons, lambda addon: [addon.name])
        self._secrets = self.watch(secrets, self._addon_names)
        self._secrets_by_addon = secrets.index("add-on", self._addon_names)
        selector = f"{CLUSTER_LABEL}={settings.cluster_name},{ADDON_LABEL}"
        self.requests = self.watch(
            Informer(self._hub, SIGNING_REQUESTS, label=selector),
            lambda request: [request.metadata.labels[ADDON_LABEL]],
        )
        self._issuer = CredentialIssuer(self.requests, settings.certificate_seconds)
        self._ensured_namespaces: dict[str, tuple[str, str]] = {}  # By add-on: its UID and namespace.

    def _addon_names(self, secret: Object) -> list[str]:
        labels = secret.metadata.labels
        return (
            [labels[ADDON_LABEL]]
            if labels.get(CREDENTIAL_LABEL) == self._label_value and ADDON_LABEL in labels
            else []
        )

    async def reconcile(self, key: str) -> float | None:
        addon = self._addons.get(key, self._settings.cluster_name)
        if addon is None:
            self._issuer.forget(key)
            self._ensured_namespaces.pop(key, None)
            if (
                self._secrets_by_addon[key]
                and await find_strictly(self._hub, ADDONS, key, self._settings.cluster_name) is None
            ):
                await self._delete_secrets(key, ())
            return None
        if addon.deleting:  # Its pre-delete hooks may need the credentials.
            return None
        addon = await self._report_driver(addon)
        if addon.status.namespace and self._ensured_namespaces.get(key) != (
            addon.metadata.uid,
            addon.agent_namespace,
        ):
            await self._ensure_namespace(addon.agent_namespace)
            self._ensured_namespaces[key] = addon.metadata.uid, addon.agent_namespace
        hub = self._hub.transport.connection
        specs = [CredentialSpec.of(addon, registration, hub) for registration in addon.status.registrations]
        specs = list({spec.key: spec for spec in reversed(specs)}.values())
        failure = await self._renew(addon, specs)
        delays = [spec.renew_at(self._secrets.get(spec.key)) - clock.now() for spec in specs]
        # An empty status, as on a hub that is being restored, does not mean that no credential is needed.
        if all(delay > 0 for delay in delays) and (
            specs or find(addon.status.conditions, REGISTRATION_APPLIED)
        ):
            await self._delete_secrets(key, [spec.key for spec in specs])
        if failure:
            raise failure
        return min([CLOCK_CHECK_SECONDS, *(delay for delay in delays if delay > 0)]) if specs else None

    async def _report_driver(self, addon: ManagedClusterAddOn) -> ManagedClusterAddOn:
        driver, entries = self._settings.addon_driver, addon.status.registrations
        if not any(entry.signer_name == SIGNER for entry in entries):
            return addon
        account = token_subject(self._settings.cluster_name, addon.name)
        # With the csr driver, a ServiceAccount subject is left over from the token driver, so it is cleared.
        entries = [
            replace(entry, subject=account if driver == "token" else None)
            if entry.signer_name == SIGNER and (driver == "token" or entry.subject == account)
            else entry
            for entry in entries
        ]
        return await self._addons.update_status(
            addon, replace(addon.status, kube_client_driver=driver, registrations=entries)
        )

    async def _renew(self, addon: ManagedClusterAddOn, specs: list[CredentialSpec]) -> MusterError | None:
        """Renews the credentials that are due, and sets their conditions. One failure does not stop the others."""
        failure, updates = None, dict[str, Condition]()
        for spec in specs:
            type, succeeded, failed = _TOKEN if spec.uses_token else _CERTIFICATE
            try:
                if spec.renew_at(self._secrets.get(spec.key)) <= clock.now():
                    await self._store(spec, await self._issuer.issue(spec))
                updates.setdefault(
                    type, condition(type, True, succeeded, "The add-on's credentials are current")
                )
            except IssuancePending as pending:
                if pending.explanation:
                    message = f"The hub has not approved {spec.key}: {pending.explanation}"
                    updates[type] = condition(type, False, failed, message)
            except MusterError as error:
                failure = error
                updates[type] = condition(type, False, failed, f"Cannot provide {spec.key}: {error}")
        conditions = merged(addon.status.conditions, *updates.values())
        await self._addons.update_status(addon, replace(addon.status, conditions=conditions))
        return failure

    async def _store(self, spec: CredentialSpec, issued: IssuedCredential) -> None:
        name, namespace = split_key(spec.key)
        metadata = {
            "labels": {ADDON_LABEL: spec.addon.name, CREDENTIAL_LABEL: self._label_value},
            "annotations": {RECORD_ANNOTATION: msgspec.json.encode(issued.record).decode()},
        }
        if secret := await self._secrets.client.find(SECRETS, name, namespace):
            await self._secrets.update(
                secret, {"metadata": metadata, "data": dict.fromkeys(_CREDENTIAL_KEYS) | issued.data}
            )
        else:
            await self._ensure_namespace(namespace)
            await self._secrets.create(SECRETS.body(name, namespace, metadata, data=issued.data))
        self._issuer.forget_request(spec)

    async def _ensure_namespace(self, name: str) -> None:
        if await self._secrets.client.find(NAMESPACES, name) is None:
            with suppress(Conflict):
                await self._secrets.client.create(NAMESPACES, NAMESPACES.body(name))

    async def _delete_secrets(self, addon: str, keep: Collection[str]) -> None:
        for secret in self._secrets_by_addon[addon]:
            if secret.key not in keep:
                await self._secrets.delete(secret, unchanged=True)
