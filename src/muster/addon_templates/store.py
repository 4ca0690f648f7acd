"""Holds AddOnTemplates and AddOnDeploymentConfigs, so that each is hashed and parsed once per change."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from muster.addon_templates.configs import BUILT_IN_KINDS, ConfigHashes, ConfigRef, GroupResource, spec_hash
from muster.api.meta import Document, Object, object_key
from muster.errors import MusterError

Parsed = TypeVar("Parsed", bound=Object)


@dataclass
class _Entry:
    document: Document
    hash: str
    parsed: Any = None


class ConfigStore:
    def __init__(self) -> None:
        self._entries: dict[tuple[GroupResource, str], _Entry] = {}

    def update(self, kind: GroupResource, old: Document | None, new: Document | None) -> None:
        if old:
            self._entries.pop((kind, old.key), None)
        if new:
            self._entries[kind, new.key] = _Entry(new, spec_hash(new.text))

    def hashes(self, refs: Iterable[ConfigRef], reported: ConfigHashes, *, templated: bool) -> ConfigHashes:
        """The hub hashes the built-in kinds of a template add-on. The rest are as the add-on's manager `reported`."""
        return {
            ref: self.hash(ref) if templated and ref.kind in BUILT_IN_KINDS else reported.get(ref, "")
            for ref in refs
        }

    def hash(self, ref: ConfigRef) -> str:
        entry = self._find(ref)
        return entry.hash if entry else ""

    def matches(self, hashes: ConfigHashes) -> bool:
        """Whether every object of a built-in kind exists and has that hash."""
        return all(
            hash and self.hash(ref) == hash for ref, hash in hashes.items() if ref.kind in BUILT_IN_KINDS
        )

    def generation(self, ref: ConfigRef) -> int:
        entry = self._find(ref)
        return entry.document.metadata.generation if entry else 0

    def read(self, ref: ConfigRef, model: type[Parsed]) -> Parsed:
        entry = self._find(ref)
        if entry is None:
            raise MusterError(f"{ref} does not exist")
        try:
            entry.parsed = entry.parsed or msgspec.json.decode(entry.document.text, type=model)
        except (msgspec.DecodeError, RecursionError) as error:
            raise MusterError(f"{ref} cannot be read: {error}") from None
        parsed: Parsed = entry.parsed
        return parsed

    def _find(self, ref: ConfigRef) -> _Entry | None:
        return self._entries.get((ref.kind, object_key(ref.name, ref.namespace)))
