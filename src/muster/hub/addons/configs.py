"""Which configuration objects count for an add-on, and the hashes of their contents."""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import msgspec

from muster.api.addon import ClusterManagementAddOn, Config, ConfigRevision, DesiredConfig
from muster.api.addon_config import DEPLOYMENT_CONFIGS, TEMPLATES
from muster.api.meta import Document, Object, object_key
from muster.errors import MusterError
from muster.hub.addons.versions import NO_DEFAULT
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager

Kind = tuple[str, str]
TEMPLATE: Kind = TEMPLATES.group, TEMPLATES.plural
DEPLOYMENT: Kind = DEPLOYMENT_CONFIGS.group, DEPLOYMENT_CONFIGS.plural
_KINDS = {TEMPLATE: TEMPLATES.kind, DEPLOYMENT: DEPLOYMENT_CONFIGS.kind}
_GO_ESCAPES = {ord(each): f"\\u{ord(each):04x}" for each in "<>&\u2028\u2029"}

Parsed = TypeVar("Parsed", bound=Object)


class Ref(NamedTuple):
    """A configuration object."""

    group: str
    resource: str
    namespace: str
    name: str

    @property
    def kind(self) -> Kind:
        return self.group, self.resource

    def __str__(self) -> str:
        return f"{_KINDS.get(self.kind, self.resource)} {object_key(self.name, self.namespace)}"


# The hash of each object, which is empty while unknown. Sorted by kind; within a kind, the first one counts.
Revisions = dict[Ref, str]


def spec_hash(stored: bytes) -> str:
    """Equal to OCM's, which hashes what Go's JSON encoder writes. Fractions keep the server's spelling."""
    obj = json.loads(stored, parse_float=msgspec.Raw)
    content = {k: v for k, v in obj.items() if k not in ("apiVersion", "kind", "metadata", "status")}
    text = msgspec.json.encode(content, order="sorted").decode()
    return hashlib.sha256(text.translate(_GO_ESCAPES).encode()).hexdigest()


def refs(configs: Iterable[Config]) -> list[Ref]:
    found = (Ref(x.group, x.resource, x.namespace, x.name) for x in configs if x.name != NO_DEFAULT)
    return list(dict.fromkeys(found))


def defaults(management: ClusterManagementAddOn) -> list[Ref]:
    return refs(
        Config(each.resource, default.name, each.group, default.namespace)
        for each in management.spec.supported_configs
        if (default := each.default_config)
    )


def named_by(management: ClusterManagementAddOn) -> list[Ref]:
    return defaults(management) + [ref for each in management.placements or [] for ref in refs(each.configs)]


def overlaid(lower: Revisions, higher: Revisions) -> Revisions:
    """For each kind that the higher level names, its list replaces the lower one."""
    taken = {ref.kind for ref in higher}
    both = {ref: hash for ref, hash in lower.items() if ref.kind not in taken} | higher
    return dict(sorted(both.items(), key=lambda item: item[0].kind))


def ref_of(entry: DesiredConfig) -> Ref | None:
    desired = entry.desired_config
    return Ref(entry.group, entry.resource, desired.namespace, desired.name) if desired else None


def recorded(entries: Sequence[DesiredConfig]) -> Revisions:
    """What a list in a status says is desired."""
    return {ref: x.desired_config.spec_hash for x in entries if x.desired_config and (ref := ref_of(x))}


def revision(ref: Ref, hash: str) -> ConfigRevision:
    return ConfigRevision(ref.name, ref.namespace, hash)


def first_of(revisions: Revisions, kind: Kind) -> Ref | None:
    return next((ref for ref in revisions if ref.kind == kind), None)


def same(one: Revisions, other: Revisions) -> bool:
    return one == other and all(first_of(one, kind) == first_of(other, kind) for kind in _KINDS)


def missing(revisions: Revisions) -> str:
    """For a template add-on, whose hashes the hub works out itself."""
    absent = [str(ref) for ref, hash in revisions.items() if ref.kind in _KINDS and not hash]
    return f"{', '.join(absent)} does not exist" if absent else ""


@dataclass
class _Content:
    document: Document
    hash: str
    parsed: Any = None


class Store:
    """The templates and deployment configs. Each is hashed and parsed once for each change, not for each use."""

    def __init__(self, hub: Manager) -> None:
        self._informers = {
            TEMPLATE: hub.informers.of(TEMPLATES.seen_as(Document)),
            DEPLOYMENT: hub.informers.of(DEPLOYMENT_CONFIGS.seen_as(Document)),
        }
        self._contents: dict[tuple[Kind, str], _Content] = {}
        for kind, informer in self._informers.items():
            informer.listen(self._keeper(kind))

    def wake(self, controller: Controller, keys: Callable[[Ref], Iterable[str]]) -> None:
        def keys_of(kind: Kind) -> Callable[[Document], Iterable[str]]:
            return lambda obj: keys(Ref(*kind, obj.metadata.namespace, obj.name))

        for kind, informer in self._informers.items():
            controller.watch(informer, keys_of(kind), when=lambda x: (x.metadata.uid, x.metadata.generation))

    def hashed(self, wanted: Iterable[Ref], others: Revisions, *, by_hub: bool) -> Revisions:
        """`others` has the hashes that an add-on's own manager has written, for what the hub does not hash."""
        return {
            ref: self.hash(ref) if by_hub and ref.kind in _KINDS else others.get(ref, "") for ref in wanted
        }

    def hash(self, ref: Ref) -> str:
        content = self._find(ref)
        return content.hash if content else ""

    def holds(self, revisions: Revisions) -> bool:
        """Whether the objects have these very contents now."""
        return all(hash and self.hash(ref) == hash for ref, hash in revisions.items() if ref.kind in _KINDS)

    def generation(self, ref: Ref) -> int:
        content = self._find(ref)
        return content.document.metadata.generation if content else 0

    def read(self, ref: Ref, model: type[Parsed]) -> Parsed:
        content = self._find(ref)
        if content is None:
            raise MusterError(f"{ref} does not exist")
        try:
            content.parsed = content.parsed or msgspec.json.decode(content.document.text, type=model)
        except (msgspec.DecodeError, RecursionError) as error:
            raise MusterError(f"{ref} cannot be read: {error}") from None
        parsed: Parsed = content.parsed
        return parsed

    def _find(self, ref: Ref) -> _Content | None:
        return self._contents.get((ref.kind, object_key(ref.name, ref.namespace)))

    def _keeper(self, kind: Kind) -> Callable[[Document | None, Document | None], None]:
        def keep(old: Document | None, new: Document | None) -> None:
            if old:
                self._contents.pop((kind, old.key), None)
            if new:
                self._contents[kind, new.key] = _Content(new, spec_hash(new.text))

        return keep
