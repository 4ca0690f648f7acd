"""An application's manifests, checked and completed, and the works that carry them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from muster.api.builtin import NAMESPACES
from muster.api.cluster import check_label_name
from muster.api.meta import Json
from muster.api.work import CREATE_ONLY, DEFAULT_STRATEGY, KEEP_ADOPTED, WORKS
from muster.errors import MusterError
from muster.kube.discovery import Discovery, UnknownKind
from muster.manifests import split
from muster.manifests.kinds import defined_by, group_kind, guessed
from muster.manifests.read import Manifest

APP_LABEL = "fleet.muster.dev/app"
_PART = ".part"  # An application's name has no dot, so no part has another application's name.


def work_name(app: str, number: int) -> str:
    return app if number == 1 else f"{app}{_PART}{number}"


def part_number(app: str, name: str) -> int | None:
    suffix = name.removeprefix(app + _PART)
    number = int(suffix) if suffix.isdecimal() and name != app else 1
    return number if work_name(app, number) == name and number else None


@dataclass(frozen=True)
class Bundle:
    name: str
    manifests: list[Json]
    plurals: dict[tuple[str, str], str]  # By group and kind.
    made_namespace: str  # One that is created if need be, but is not the application's to delete.

    def work(self, cluster: str, number: int, manifests: list[Json]) -> Json:
        """Our agent could go by the annotations alone. OCM's needs each setting in manifestConfigs."""
        once = [
            each
            for each in manifests
            if (each["metadata"].get("annotations") or {}).get(CREATE_ONLY) == "true"
        ]
        configs = [self._config(*split.identity(each), {"type": "CreateOnly"}) for each in once]
        by_apply = {
            "type": "ServerSideApply",
            "serverSideApply": {"fieldManager": "work-agent", "force": True},
        }
        configs += [
            self._config(*kind, "*", "*", by_apply) for kind in dict.fromkeys(map(group_kind, manifests))
        ]
        spec: Json = {"workload": {"manifests": manifests}, "manifestConfigs": configs}
        if ("", "Namespace", "", self.made_namespace) in map(split.identity, manifests):
            rules = [{"resource": NAMESPACES.plural, "name": self.made_namespace}]
            spec["deleteOption"] = {
                "propagationPolicy": "SelectivelyOrphan",
                "selectivelyOrphans": {"orphaningRules": rules},
            }
        annotations = {DEFAULT_STRATEGY: "ServerSideApply", KEEP_ADOPTED: "true"}
        metadata = {"labels": {APP_LABEL: self.name}, "annotations": annotations}
        return WORKS.body(work_name(self.name, number), cluster, metadata, spec=spec)

    def _config(self, group: str, kind: str, namespace: str, name: str, strategy: Json) -> Json:
        identifier = {
            "group": group,
            "resource": self.plurals[group, kind],
            "namespace": namespace,
            "name": name,
        }
        return {"resourceIdentifier": identifier, "updateStrategy": strategy, "feedbackScrapeType": "Poll"}


async def make_bundle(
    name: str,
    manifests: Sequence[Manifest],
    kinds: Discovery,
    namespace: str = "",
    *,
    create_namespace: bool = False,
) -> Bundle:
    """`kinds` is the hub's, which knows the built-in kinds. Any other is taken to be namespaced, unless its CRD is
    among the manifests; an agent drops the namespace of a kind that has none."""
    check_label_name(name, "application")
    namespace = namespace or "default"
    check_label_name(namespace, "namespace")
    resources = defined_by(each.body for each in manifests)
    for kind in {(each.body["apiVersion"], each.body["kind"]) for each in manifests} - resources.keys():
        resources[kind] = guessed(*kind)
        with suppress(UnknownKind):
            resources[kind] = await kinds.resolve(*kind)
    found: dict[split.Identity, Manifest] = {}
    for each in manifests:
        # An exported owner's UID means nothing on another cluster, whose garbage collector would delete the object.
        metadata = {
            k: v for k, v in each.body["metadata"].items() if k not in ("namespace", "ownerReferences")
        }
        if resources[each.body["apiVersion"], each.body["kind"]].namespaced:
            metadata["namespace"] = each.body["metadata"].get("namespace") or namespace
        body = each.body | {"metadata": metadata}
        split.check_fits(body, each.origin)
        earlier = found.setdefault(split.identity(body), Manifest(body, each.origin))
        if earlier.body != body:
            raise MusterError(
                f"{each.origin}: {body['kind']} {metadata['name']} differs from the one at {earlier.origin}"
            )
    bodies = [each.body for each in found.values()]
    made = namespace if create_namespace and ("", "Namespace", "", namespace) not in found else ""
    if made:
        bodies.insert(0, NAMESPACES.body(made, metadata={"annotations": {CREATE_ONLY: "true"}}))
    plurals = {(each.group, each.kind): each.plural for each in resources.values()}
    plurals["", NAMESPACES.kind] = NAMESPACES.plural
    return Bundle(name, bodies, plurals, made)
