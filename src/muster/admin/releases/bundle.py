"""An application's manifests, and the works that carry them where there is no release controller."""

from collections.abc import Sequence
from dataclasses import dataclass

from muster.api.builtin import NAMESPACES
from muster.api.cluster import check_label_name
from muster.api.meta import Json
from muster.api.work import DEFAULT_STRATEGY, KEEP_ADOPTED, WORKS
from muster.kube.discovery import Discovery
from muster.manifests.identity import identity
from muster.manifests.manifest import Manifest
from muster.releases.content import Content, make_content
from muster.works.layout import APP_LABEL, configs, work_name


@dataclass(frozen=True)
class Bundle:
    name: str
    manifests: list[Json]
    plurals: dict[tuple[str, str], str]  # By group and kind.
    made_namespace: str  # One that is created if need be, but is not the application's to delete.

    @classmethod
    def of(cls, name: str, content: Content) -> "Bundle":
        return cls(name, content.manifests, content.plural_by_kind(), content.made_namespace)

    def work(self, cluster: str, number: int, manifests: list[Json]) -> Json:
        spec: Json = {
            "workload": {"manifests": manifests},
            "manifestConfigs": configs(manifests, self.plurals),
        }
        if ("", "Namespace", "", self.made_namespace) in map(identity, manifests):
            rules = [{"resource": NAMESPACES.plural, "name": self.made_namespace}]
            spec["deleteOption"] = {
                "propagationPolicy": "SelectivelyOrphan",
                "selectivelyOrphans": {"orphaningRules": rules},
            }
        annotations = {DEFAULT_STRATEGY: "ServerSideApply", KEEP_ADOPTED: "true"}
        metadata = {"labels": {APP_LABEL: self.name}, "annotations": annotations}
        return WORKS.body(work_name(self.name, number), cluster, metadata, spec=spec)


async def make_bundle(
    name: str,
    manifests: Sequence[Manifest],
    kinds: Discovery,
    namespace: str = "",
    *,
    create_namespace: bool = False,
) -> Bundle:
    check_label_name(name, "application")
    return Bundle.of(name, await make_content(manifests, kinds, namespace, create_namespace=create_namespace))
