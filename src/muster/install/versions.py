"""Which release wrote a CRD, so that an older one never takes fields away again."""

import re
from collections.abc import Mapping

from muster import __version__
from muster.api.crd import Definition
from muster.api.meta import Json
from muster.api.operator import GROUP

# OCM's releases and Muster's are numbered apart. OCM's annotation gets the release whose schemas we have, which
# also keeps an older operator of theirs from replacing them.
OURS = {f"{GROUP}/version": "1.3.1", "fleet.muster.dev/version": __version__}


def stamped(definition: Definition) -> Json:
    manifest = definition.manifest()
    manifest["metadata"]["annotations"] = manifest["metadata"]["annotations"] | OURS
    return manifest


def is_newer(annotations: Mapping[str, str]) -> bool:
    return any(_release(annotations.get(key, "")) > _release(version) for key, version in OURS.items())


def _release(version: str) -> tuple[int, ...]:
    """A build between two releases counts as the one that its name starts with."""
    found = re.match(r"\s*v?(\d{1,9})\.(\d{1,9})(?:\.(\d{1,9}))?", version)
    return tuple(int(part or 0) for part in found.groups()) if found else ()
