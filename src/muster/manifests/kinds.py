"""Reads a manifest's group and kind, and the resources that CRD manifests define."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from muster.api.meta import Document, Json, Resource

Definitions = dict[tuple[str, str], Resource[Document]]


# Kubernetes' own groups that have a dot, as every CRD's group must.
_BUILT_IN = re.compile(
    r"(admissionregistration|apiextensions|apiregistration|certificates|coordination|discovery|events"
    r"|flowcontrol\.apiserver|networking|node|rbac\.authorization|resource|scheduling|storage)\.k8s\.io"
)


def is_custom(group: str) -> bool:
    """Whether objects of this group may need a CRD, a webhook or a controller that someone has installed."""
    return "." in group and not _BUILT_IN.fullmatch(group)


def group_kind(manifest: Json) -> tuple[str, str]:
    return manifest["apiVersion"].rpartition("/")[0], manifest["kind"]


def resources_defined_by(manifests: Iterable[Json]) -> Definitions:
    """The resources that the CRDs among the manifests will serve, by apiVersion and kind."""
    defined: Definitions = {}
    for manifest in manifests:
        if group_kind(manifest) == ("apiextensions.k8s.io", "CustomResourceDefinition"):
            with suppress(KeyError, TypeError):  # The API server will say what is wrong with it.
                spec = manifest["spec"]
                group, plural, kind = (
                    str(spec["group"]),
                    str(spec["names"]["plural"]),
                    str(spec["names"]["kind"]),
                )
                for version in spec["versions"]:
                    resource = Resource(
                        group, str(version["name"]), plural, kind, Document, spec["scope"] != "Cluster"
                    )
                    defined[resource.api_version, kind] = resource
    return defined


def guess_resource(api_version: str, kind: str) -> Resource[Document]:
    """Guesses a kind's resource from the naming convention, for when discovery is not available."""
    word = "endpoint" if kind == "Endpoints" else kind.lower()
    if word.endswith("y") and word[-2:-1] not in "aeiou":
        word = f"{word[:-1]}ie"
    elif word.endswith(("s", "x", "ch", "sh")):
        word += "e"
    group, _, version = api_version.rpartition("/")
    return Resource(group, version, f"{word}s", kind, Document)


def guess_plurals(manifests: Sequence[Json]) -> dict[tuple[str, str], str]:
    """By group and kind. A CRD among the manifests gives its kind's exact plural."""
    guessed = [guess_resource(manifest["apiVersion"], manifest["kind"]) for manifest in manifests]
    resources = [*guessed, *resources_defined_by(manifests).values()]
    return {(resource.group, resource.kind): resource.plural for resource in resources}
