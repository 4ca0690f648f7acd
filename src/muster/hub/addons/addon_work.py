"""The hub's cached view of an add-on's work: its whole status, but only the identity of each manifest."""

import json
from collections.abc import Iterable
from typing import Any

import msgspec

from muster.addon_templates.configs import ConfigHashes
from muster.addon_templates.rendering import WORKLOADS
from muster.addon_templates.work_names import hook_work_name
from muster.api.addon import ADDON_LABEL
from muster.api.content import ManifestHead, named_pieces
from muster.api.meta import Json, Model, object_key
from muster.api.work import (
    WORKS,
    ManifestWork,
    ResourceStatus,
    SummarySpec,
    SummaryStatus,
    WorkStatus,
    WorkSummary,
)
from muster.manifests.identity import Identity
from muster.manifests.kinds import group_kind
from muster.works.compact_status import is_shortened
from muster.works.health import WorkHealth, judge
from muster.works.reports import identity_of

CONFIG_HASHES = "open-cluster-management.io/config-spec-hash"
# On the work of a hosted add-on: the cluster that the add-on is for, which is not the work's namespace.
HOSTED_FOR = "open-cluster-management.io/addon-namespace"


class _Metadata(Model):
    name: str = ""
    namespace: str = ""


class _Replicas(Model):
    replicas: Any = None


class ManifestSummary(ManifestHead):
    workloads: Any = None  # In a reference: the summaries of the stored manifests that have pods.
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)
    spec: _Replicas | list[Any] | str | float | bool | None = None

    @property
    def identity(self) -> Identity:
        return self.api_version.rpartition("/")[0], self.kind, self.metadata.namespace, self.metadata.name

    @property
    def title(self) -> str:
        return f"{self.kind} {self.metadata.name}"

    @property
    def scaled_to_zero(self) -> bool:
        return isinstance(self.spec, _Replicas) and self.spec.replicas == 0


class _Workload(Model):
    manifests: list[ManifestSummary] = []


class _Spec(SummarySpec):
    workload: _Workload = msgspec.field(default_factory=_Workload)  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if pieces := named_pieces(self.workload.manifests):
            outlines = [
                x for head in self.workload.manifests if head.is_reference for x in head.workloads or ()
            ]
            self.pieces, self.workload = pieces, _Workload(msgspec.convert(outlines, list[ManifestSummary]))


class _Status(SummaryStatus):
    resource_status: ResourceStatus = msgspec.field(default_factory=ResourceStatus)


class AddOnWork(WorkSummary):
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def addon_key(self) -> str:
        labels = self.metadata.labels
        return object_key(labels[ADDON_LABEL], labels.get(HOSTED_FOR) or self.metadata.namespace)

    @property
    def is_hook(self) -> bool:
        return self.name.startswith(hook_work_name(self.metadata.labels[ADDON_LABEL]))

    @property
    def applied(self) -> bool:
        return not self.deleting and self.health().applied

    def health(self) -> WorkHealth:
        # As a ManifestWork, because `judge` reads the statuses of manifests only from that.
        entries = [entry for entry in self.status.resource_status.manifests if not is_shortened(entry)]
        status = WorkStatus(self.status.conditions, ResourceStatus(entries))
        return judge(ManifestWork(self.metadata, status=status))

    def has_configs(self, hashes: ConfigHashes) -> bool:
        """Whether the work was rendered from exactly these configuration objects."""
        try:
            return bool(json.loads(self.metadata.annotations.get(CONFIG_HASHES) or "{}") == _by_path(hashes))
        except ValueError:
            return False

    def feedback(self, manifest: ManifestSummary) -> dict[str, int | str | None]:
        for status in self.status.resource_status.manifests:
            if identity_of(status.resource_meta) == manifest.identity:
                values = status.status_feedback.values
                return {value.name: value.field_value.string or value.field_value.integer for value in values}
        return {}


ADDON_WORKS = WORKS.seen_as(AddOnWork)


def workloads_among(manifests: Iterable[Json]) -> list[ManifestSummary]:
    """What the add-on's health needs of manifests that are stored as pieces."""
    return msgspec.convert([x for x in manifests if group_kind(x) in WORKLOADS], list[ManifestSummary])


def config_hash_annotation(hashes: ConfigHashes) -> dict[str, str]:
    return {CONFIG_HASHES: msgspec.json.encode(_by_path(hashes), order="sorted").decode()}


def _by_path(hashes: ConfigHashes) -> dict[str, str]:
    return {
        f"{ref.resource}{'.' + ref.group if ref.group else ''}/{ref.namespace}/{ref.name}": hash
        for ref, hash in hashes.items()
    }
