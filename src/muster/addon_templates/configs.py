"""Which configuration objects apply to an add-on, and the hashes of their specs."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from muster.api.addon import NO_DEFAULT, ClusterManagementAddOn, Config, ConfigRevision, DesiredConfig
from muster.api.addon_config import DEPLOYMENT_CONFIGS, TEMPLATES
from muster.api.meta import Document, object_key

GroupResource = tuple[str, str]
TEMPLATE_KIND: GroupResource = TEMPLATES.group, TEMPLATES.plural
DEPLOYMENT_CONFIG_KIND: GroupResource = DEPLOYMENT_CONFIGS.group, DEPLOYMENT_CONFIGS.plural
# The kinds that the hub reads and hashes. Any other is known only to the add-on's own manager.
BUILT_IN_KINDS = {
    TEMPLATE_KIND: TEMPLATES.seen_as(Document),
    DEPLOYMENT_CONFIG_KIND: DEPLOYMENT_CONFIGS.seen_as(Document),
}
_GO_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&\u2028\u2029"}


class ConfigRef(NamedTuple):
    """A reference to a configuration object."""

    group: str
    resource: str
    namespace: str
    name: str

    @property
    def kind(self) -> GroupResource:
        return self.group, self.resource

    def __str__(self) -> str:
        built_in = BUILT_IN_KINDS.get(self.kind)
        return f"{built_in.kind if built_in else self.resource} {object_key(self.name, self.namespace)}"


# The spec hash of each object, which is empty while unknown. Sorted by kind; within a kind, the first is used.
ConfigHashes = dict[ConfigRef, str]


def spec_hash(stored: bytes) -> str:
    """Equal to OCM's, which hashes what Go's JSON encoder writes. Floats keep the server's spelling."""
    obj = json.loads(stored, parse_float=msgspec.Raw)
    content = {key: obj[key] for key in obj.keys() - {"apiVersion", "kind", "metadata", "status"}}
    text = msgspec.json.encode(content, order="sorted").decode()
    return hashlib.sha256(text.translate(_GO_ESCAPES).encode()).hexdigest()


def refs_of(configs: Iterable[Config]) -> list[ConfigRef]:
    refs = (ConfigRef(config.group, config.resource, config.namespace, config.name) for config in configs)
    return [ref for ref in dict.fromkeys(refs) if ref.name != NO_DEFAULT]


def default_refs(management: ClusterManagementAddOn) -> list[ConfigRef]:
    return refs_of(
        Config(supported.resource, default.name, supported.group, default.namespace)
        for supported in management.spec.supported_configs
        if (default := supported.default_config)
    )


def all_refs(management: ClusterManagementAddOn) -> list[ConfigRef]:
    """The defaults, and the configs of every placement."""
    placements = management.placements or []
    return default_refs(management) + [ref for placement in placements for ref in refs_of(placement.configs)]


def with_overrides(base: ConfigHashes, overrides: ConfigHashes) -> ConfigHashes:
    """For each kind that `overrides` has, its objects replace all of that kind in `base`."""
    overridden = {ref.kind for ref in overrides}
    merged = {ref: hash for ref, hash in base.items() if ref.kind not in overridden} | overrides
    return dict(sorted(merged.items(), key=lambda item: item[0].kind))


def desired_ref(entry: DesiredConfig) -> ConfigRef | None:
    desired = entry.desired_config
    return ConfigRef(entry.group, entry.resource, desired.namespace, desired.name) if desired else None


def desired_hashes(entries: Sequence[DesiredConfig]) -> ConfigHashes:
    """Reads a list of config references in a status."""
    return {
        ref: entry.desired_config.spec_hash
        for entry in entries
        if entry.desired_config and (ref := desired_ref(entry))
    }


def revision(ref: ConfigRef, hash: str) -> ConfigRevision:
    return ConfigRevision(ref.name, ref.namespace, hash)


def first_of_kind(hashes: ConfigHashes, kind: GroupResource) -> ConfigRef | None:
    return next((ref for ref in hashes if ref.kind == kind), None)


def equivalent(left: ConfigHashes, right: ConfigHashes) -> bool:
    """Equal, and in an order that selects the same template and deployment config."""
    return left == right and all(
        first_of_kind(left, kind) == first_of_kind(right, kind) for kind in BUILT_IN_KINDS
    )


def describe_missing(hashes: ConfigHashes) -> str:
    """Empty if every object exists. Only for a template add-on, whose hashes the hub computes itself."""
    missing = [str(ref) for ref, hash in hashes.items() if ref.kind in BUILT_IN_KINDS and not hash]
    return f"{', '.join(missing)} does not exist" if missing else ""
