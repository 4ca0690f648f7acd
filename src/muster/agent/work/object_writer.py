"""Decides what to write for one manifest, and writes it. An apply and its preview both go through here."""

from contextlib import suppress
from dataclasses import dataclass

from muster.agent.work.applied_work import is_work_owner
from muster.agent.work.autoscalers import AutoscalerFinder
from muster.agent.work.data import find_data
from muster.agent.work.failures import failure_reason
from muster.agent.work.ignore_fields import ignored_paths, with_live_values
from muster.agent.work.resolver import ResolvedManifest
from muster.agent.work.server_side_apply import ServerSideApplier
from muster.agent.work.write_requests import WriteRequests, with_metadata
from muster.api.kept import DELETE_DATA
from muster.api.meta import Json
from muster.api.reasons import work as reasons
from muster.api.work import FIELD_MANAGER, ServerSideApply
from muster.kube.discovery import Discovery
from muster.kube.errors import ApiError, Conflict, Invalid
from muster.manifests import autoscaling, compare, immutable, managed_fields, one_way, ownership, prepare
from muster.manifests.compare import Location
from muster.manifests.manifest import ManifestError
from muster.manifests.update_strategy import create_body, update_body

SPEC_HASH = "open-cluster-management.io/config-spec-hash"


@dataclass(slots=True)
class DesiredState:
    """The manifest, adapted to the fields that are left to others."""

    body: Json
    preserved: list[Location]  # Placeholders and ignored fields, which have their live values in the body.
    released: list[Location]  # The body leaves them out, and they must not be removed.


@dataclass(frozen=True, slots=True)
class Replacement:
    """The object has to be deleted and created again, and that is allowed and safe."""

    body: Json | None = None  # What to create, if it is not just the manifest.


class ObjectWriter:
    def __init__(
        self, requests: WriteRequests, manifest: ResolvedManifest, autoscalers: AutoscalerFinder
    ) -> None:
        self._requests, self._manifest, self._autoscalers = requests, manifest, autoscalers
        self.notes: list[str] = []  # Where the object differs from its manifest on purpose.
        self.settings = manifest.strategy.server_side_apply or ServerSideApply()
        self.our_managers = {FIELD_MANAGER, self.settings.field_manager}
        self.server_side = manifest.strategy.type == "ServerSideApply"
        self._applier = ServerSideApplier(requests, self.settings, self.notes, takes_over=manifest.takes_over)

    async def create(self, owners: list[Json]) -> Json:
        self.notes.clear()
        body = self._manifest.body
        if not self.server_side:
            return await self._requests.create(with_metadata(create_body(body), ownerReferences=owners))
        # Reports a broken ignoreFields selector at creation, and not at the first change.
        await self._preserved_paths({"metadata": {}})
        return await self._applier.create(self._apply_body(body, owners))

    async def desired_state(self, live: Json) -> DesiredState:
        self.notes.clear()
        body, preserved = self._manifest.body, await self._preserved_paths(live)
        desired = DesiredState(with_live_values(body, live, preserved) if preserved else body, preserved, [])
        await self._leave_replicas(desired, live)
        desired.body, notes = one_way.for_expansion_by_others(desired.body, live, self.our_managers)
        self.notes += notes
        return desired

    async def update(
        self, desired: DesiredState, live: Json, owners: list[Json], *, sole_owner: bool, changed: bool
    ) -> Json | Replacement:
        """`sole_owner` says that this work and no other owns the object, and `changed` that its manifest is new."""
        try:
            return await self._write(desired, live, owners, changed)
        except Invalid as error:
            rejection = error
        fields = immutable.rejected_fields(rejection)
        if not self.server_side and immutable.update_recreates(desired.body, rejection):
            body = prepare.normalized(self._update_body(desired.body, live, owners))
            await self._validate_creation(body)
            await self._refuse_to_lose_data(live, immutable.describe(fields))
            return Replacement(body)
        if self._manifest.rollback:
            body, notes = one_way.for_rollback(desired.body, live)
            if notes:
                with suppress(Invalid):  # Something else is wrong too.
                    nearest = DesiredState(body, desired.preserved, desired.released)
                    result = await self._write(nearest, live, owners, changed)
                    self.notes += notes
                    return result
        if not fields:
            raise rejection
        await self._check_replacement(live, immutable.describe(fields), sole_owner)
        return Replacement()

    async def _write(self, desired: DesiredState, live: Json, owners: list[Json], changed: bool) -> Json:
        if self.server_side:
            body = self._apply_body(desired.body, owners)
            return await self._applier.update(body, live, desired.preserved, desired.released)
        body = self._update_body(desired.body, live, owners)
        if compare.same_content(body, live):
            return live
        # Unless the manifest is known to have changed, the difference may be only the server's defaults.
        if not changed and compare.same_content(await self._requests.dry_run.update(body), live):
            return live
        return await self._requests.update(body)

    async def _check_replacement(self, live: Json, cause: str, sole_owner: bool) -> None:
        """The work's permission is checked last, so that IMMUTABLE_FIELD means that nothing else is in the way."""
        body = self._manifest.body
        if not immutable.may_replace(body, work_allows=True):
            raise ManifestError(cause)
        if not sole_owner:
            raise ManifestError(f"{cause}, and this work is not its only owner")
        try:
            await self._validate_creation(create_body(body))
        except ApiError as error:
            message = f"{cause}, and the replacement cannot be created: {error}"
            raise ManifestError(message, reason=failure_reason(error)) from error
        await self._refuse_to_lose_data(live, cause)
        if not self._manifest.replaceable:
            raise ManifestError(cause, reason=reasons.IMMUTABLE_FIELD)

    async def _validate_creation(self, body: Json) -> None:
        with suppress(Conflict):  # The server checks the name after everything else.
            await self._requests.dry_run.create(body)

    async def _refuse_to_lose_data(self, live: Json, cause: str) -> None:
        if immutable.may_lose_data(self._manifest.body):
            return
        client = self._requests.client
        if data := await find_data(client, Discovery(client), live):
            raise ManifestError(
                f"{cause}, which would delete {data}; to allow that, "
                f'annotate its manifest with {DELETE_DATA}: "true"'
            )

    async def _leave_replicas(self, desired: DesiredState, live: Json) -> None:
        """Looks for an autoscaler only if the write would change the count, so that other writes cost no request."""
        location = autoscaling.replicas_location(live)
        current, wanted = autoscaling.value_at(live, location), autoscaling.value_at(desired.body, location)
        if not isinstance(current, int) or current == wanted:
            return
        if wanted is None and current == 1 and self._manifest.ref.group == "apps":  # The default.
            return
        if (
            wanted is None
            and self.server_side
            and not ownership.may_remove(live, location, self.our_managers)
        ):
            return
        autoscaler = await self._autoscalers.find(self._requests.client, self._manifest, live, current)
        if autoscaler is None or not autoscaler.controls(current, wanted):
            return
        if wanted is None and self.server_side:
            desired.released.append(location)
        else:
            desired.body = autoscaling.with_value(desired.body, location, current)
        if wanted is not None:
            self.notes.append(f"{compare.format_location(location)[1:]} is left to {autoscaler.title}")

    async def _preserved_paths(self, live: Json) -> list[Location]:
        """The fields in which the live value wins over the manifest's."""
        body = self._manifest.body
        paths = [
            path
            for path in prepare.placeholders(body)
            if set(managed_fields.managers_of(live, path)) - self.our_managers
        ]
        unchanged = live["metadata"].get("annotations", {}).get(SPEC_HASH) == self._manifest.digest
        for entry in self.settings.ignore_fields if self.server_side else ():
            ignored = await ignored_paths(body, entry)
            if entry.condition == "OnSpokePresent" or unchanged:
                paths += ignored
        return paths

    def _apply_body(self, desired: Json, owners: list[Json]) -> Json:
        # Works that share an object apply as one field manager, so each must list the other works as owners too.
        declared = [
            owner for owner in desired["metadata"].get("ownerReferences") or [] if not is_work_owner(owner)
        ]
        body = with_metadata(desired, ownerReferences=declared + list(filter(is_work_owner, owners)))
        if any(entry.condition == "OnSpokeChange" for entry in self.settings.ignore_fields):
            annotations = (body["metadata"].get("annotations") or {}) | {SPEC_HASH: self._manifest.digest}
            body = with_metadata(body, annotations=annotations)
        return body

    def _update_body(self, desired: Json, live: Json, owners: list[Json]) -> Json:
        return with_metadata(update_body(desired, live, FIELD_MANAGER), ownerReferences=owners)


def terminating_error(live: Json) -> ManifestError:
    blockers = ", ".join(live["metadata"].get("finalizers") or []) or "its contents or its grace period"
    return ManifestError(
        f"it is being deleted, waiting for {blockers}; it will then be recreated", reason=reasons.TERMINATING
    )
