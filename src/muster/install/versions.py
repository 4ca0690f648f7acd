"""Records on a CRD which release wrote it, so that an older release never removes its newer fields."""

import re
from collections.abc import Mapping

from muster import __version__
from muster.api.crd import Definition
from muster.api.meta import Json
from muster.api.operator import GROUP

# OCM's releases and Muster's are numbered separately. OCM's annotation gets the release whose schemas we have, which
# also keeps an older OCM operator from replacing them.
VERSION_ANNOTATIONS = {f"{GROUP}/version": "1.3.1", "fleet.muster.dev/version": __version__}


def annotated_manifest(definition: Definition) -> Json:
    manifest = definition.manifest()
    manifest["metadata"]["annotations"] = manifest["metadata"]["annotations"] | VERSION_ANNOTATIONS
    return manifest


def is_newer(annotations: Mapping[str, str]) -> bool:
    return any(
        _parse_version(annotations.get(key, "")) > _parse_version(version)
        for key, version in VERSION_ANNOTATIONS.items()
    )


def _parse_version(version: str) -> tuple[int, ...]:
    """Parses a version. A development build counts as the release that its name starts with."""
    found = re.match(r"\s*v?(\d{1,9})\.(\d{1,9})(?:\.(\d{1,9}))?", version)
    return tuple(int(part or 0) for part in found.groups()) if found else ()
