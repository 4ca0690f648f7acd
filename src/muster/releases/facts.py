"""What a chart's render knows of a cluster: the answer to a FactsQuestion."""

import base64
from typing import NamedTuple

from muster.api.builtin import Secret
from muster.api.meta import Json, Model, Object
from muster.formats.packing import unpack
from muster.manifests.compare import digest


class ServedKind(NamedTuple):
    api_version: str
    resource: str  # A subresource is written as deployments/scale.
    kind: str
    namespaced: bool


class LookupAnswer(Model):
    found: Json | None = None  # The object or the list. None if it does not exist.
    denial: str = ""  # Why the release may not read it.


class _HelmHook(Model):
    manifest: str = ""


class _HelmInfo(Model):
    notes: str = ""


class HelmRelease(Model):
    """The parts that Muster reads of what helm stores, and of what it prints for a dry run."""

    manifest: str = ""
    hooks: list[_HelmHook] | None = None
    config: Json | None = None  # The user's values.
    chart: Json = {}
    info: _HelmInfo | None = None

    def chart_digest(self) -> str:
        """helm stores no subchart, so their versions stand for them."""
        metadata = self.chart.get("metadata") or {}
        charts = [
            (chart.get("name"), chart.get("version"))
            for chart in [metadata, *(metadata.get("dependencies") or [])]
        ]
        templates = {template["name"]: template["data"] for template in self.chart.get("templates") or []}
        return digest(charts, templates, self.chart.get("values") or {})


class HelmRecord(Model):
    """A release that helm has installed on the cluster."""

    revision: int
    status: str
    deployed: HelmRelease | None = (
        None  # Its last deployed revision, without the chart, if that was asked for.
    )
    chart_digest: str = ""


class ClusterFacts(Model):
    version: dict[str, str] = {}  # gitVersion, major and minor.
    kinds: list[ServedKind] = []
    lookups: list[LookupAnswer] = []  # In the question's order.
    helm: HelmRecord | None = None


def helm_selector(release: str) -> str:
    """Selects the Secrets of helm's record."""
    return f"owner=helm,name={release}"


def helm_revision_of(secret: Object) -> int:
    text = secret.metadata.labels.get("version", "")
    return int(text) if text.isdecimal() else 0


def read_helm_secret(secret: Secret) -> HelmRelease:
    return unpack(
        base64.b64decode(secret.data.get("release", b"")), HelmRelease, f"helm's record {secret.name}"
    )
