"""What a manifest says about kinds: its own, and those that it defines."""

from collections.abc import Iterable
from contextlib import suppress

from muster.api.meta import Document, Json, Resource

Definitions = dict[tuple[str, str], Resource[Document]]


def group_kind(manifest: Json) -> tuple[str, str]:
    return manifest["apiVersion"].rpartition("/")[0], manifest["kind"]


def defined_by(manifests: Iterable[Json]) -> Definitions:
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
