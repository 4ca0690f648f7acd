"""The annotation that records which spec the hub wrote to an add-on's or a team's work.

The hub does not cache manifests. Any other edit of the spec changes the generation, which invalidates the stamp.
"""

import hashlib
from dataclasses import dataclass

import msgspec

from muster.api.meta import Json, Object

STAMP = "fleet.muster.dev/rendered"  # "v1:HASH:GENERATION"


@dataclass(frozen=True)
class Stamp:
    hash: str
    generation: int

    @classmethod
    def of(cls, spec: Json, generation: int) -> "Stamp":
        return cls(hashlib.sha256(msgspec.json.encode(spec, order="sorted")).hexdigest()[:32], generation)

    def annotation_at(self, generation: int) -> dict[str, str]:
        return {STAMP: f"v1:{self.hash}:{generation}"}


def last_stamp(work: Object) -> Stamp | None:
    """The stamp as it was written, whether or not it is still valid."""
    match work.metadata.annotations.get(STAMP, "").split(":"):
        case ["v1", hash, generation] if generation.isdecimal():
            return Stamp(hash, int(generation))
    return None
