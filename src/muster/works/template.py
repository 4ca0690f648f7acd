"""Tells which template a replica set's work has, without keeping the work's spec in memory.

Each work is stamped with the hash of its spec and the generation that had that spec. Any other edit changes the
generation, which invalidates the stamp.
"""

import hashlib
from dataclasses import dataclass
from typing import Literal

import msgspec

from muster.api.meta import Model, Object
from muster.api.work import DEGRADED, PROGRESSING, WorkSpec
from muster.works.sealing import has_secrets

STAMP = "fleet.muster.dev/template"


class Stamp(Model, omit_defaults=False):
    """Times are the hub's own, in Unix seconds: a cluster's clock may be off."""

    hash: str
    generation: int
    written: float
    healthy: float | None = None  # When the hub saw the work succeed. Set only if there is a soak time.
    format: Literal[1] = 1

    def annotation_at(self, generation: int) -> dict[str, str]:
        return {STAMP: msgspec.json.encode(msgspec.structs.replace(self, generation=generation)).decode()}


_decode_stamp = msgspec.json.Decoder(Stamp).decode


def last_stamp(work: Object) -> Stamp | None:
    """The stamp as it was written, whether or not it is still valid."""
    text = work.metadata.annotations.get(STAMP)
    try:
        return _decode_stamp(text) if text else None
    except msgspec.DecodeError:
        return None


def valid_stamp(work: Object) -> Stamp | None:
    stamp = last_stamp(work)
    return stamp if stamp and stamp.generation == work.metadata.generation else None


@dataclass(frozen=True)
class WorkTemplate:
    text: msgspec.Raw  # Encoded once, however many works it goes into.
    hash: str
    health_rules: frozenset[str]  # Which of Progressing and Degraded have a CEL rule.
    has_secrets: bool = False

    @classmethod
    def of(cls, spec: WorkSpec) -> "WorkTemplate":
        plain = msgspec.json.decode(msgspec.json.encode(spec))
        text = msgspec.json.encode(plain, order="sorted")
        secrets = has_secrets(plain.get("workload", {}).get("manifests", ()))
        rules = [rule for config in spec.manifest_configs for rule in config.condition_rules]
        health_rules = {rule.condition for rule in rules if rule.type == "CEL"} & {PROGRESSING, DEGRADED}
        return cls(msgspec.Raw(text), hashlib.sha256(text).hexdigest()[:24], frozenset(health_rules), secrets)

    def matches(self, work: Object) -> bool:
        stamp = valid_stamp(work)
        return stamp is not None and stamp.hash == self.hash
