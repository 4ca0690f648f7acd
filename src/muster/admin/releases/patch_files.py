"""Reads the files of `muster apply --patch`."""

from collections.abc import Sequence

import msgspec

from muster.api.release import Patch
from muster.errors import MusterError
from muster.formats.yaml import load_all
from muster.releases.patches import parse_patch
from muster.sources.files import read_inputs


def read_patches(paths: Sequence[str]) -> list[Patch]:
    """Each document is a patch, or a list of them."""
    patches: list[Patch] = []
    for source, data in read_inputs(paths):
        for line, document in load_all(data, source):
            try:
                patches += map(parse_patch, document if isinstance(document, list) else [document])
            except (MusterError, msgspec.ValidationError) as error:
                raise MusterError(f"{source}:{line}: not a patch: {error}") from None
    if paths and not patches:
        raise MusterError(f"no patches in {', '.join(paths)}")
    return patches
