"""Knowing which template a work has, without keeping its spec in memory.

Each work is stamped with the hash of its spec and the generation that had that spec. Any other edit moves the
generation, which voids the stamp.
"""

import hashlib
from dataclasses import dataclass
from typing import Literal

import msgspec

from muster.api.meta import Model, Object
from muster.api.work import WorkSpec

STAMP = "fleet.muster.dev/template"


class Stamp(Model, omit_defaults=False):
    """Times are the hub's own, in Unix seconds: a cluster's clock may be off."""

    hash: str
    generation: int
    written: float
    healthy: float | None = None  # Since when it has succeeded. Kept only where there is a soak time.
    format: Literal[1] = 1

    def annotation_at(self, generation: int) -> dict[str, str]:
        return {STAMP: msgspec.json.encode(msgspec.structs.replace(self, generation=generation)).decode()}


_decode_stamp = msgspec.json.Decoder(Stamp).decode


def last_stamp(work: Object) -> Stamp | None:
    text = work.metadata.annotations.get(STAMP)
    try:
        return _decode_stamp(text) if text else None
    except msgspec.DecodeError:
        return None


def valid_stamp(work: Object) -> Stamp | None:
    stamp = last_stamp(work)
    return stamp if stamp and stamp.generation == work.metadata.generation else None


@dataclass(frozen=True)
class Template:
    text: msgspec.Raw  # Encoded once, however many works it goes into.
    hash: str
    ruled: frozenset[str]  # Which of Progressing and Degraded the user has written a rule for.

    @classmethod
    def of(cls, spec: WorkSpec) -> "Template":
        text = msgspec.json.encode(msgspec.json.decode(msgspec.json.encode(spec)), order="sorted")
        rules = [rule for config in spec.manifest_configs for rule in config.condition_rules]
        ruled = {rule.condition for rule in rules if rule.type == "CEL"} & {"Progressing", "Degraded"}
        return cls(msgspec.Raw(text), hashlib.sha256(text).hexdigest()[:24], frozenset(ruled))

    def is_in(self, work: Object) -> bool:
        stamp = valid_stamp(work)
        return stamp is not None and stamp.hash == self.hash
