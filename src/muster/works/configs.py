"""Pure: which of a work's manifestConfigs apply to an object."""

from collections.abc import Sequence

from muster.api.work import ManifestConfig


def configs_for(
    configs: Sequence[ManifestConfig], group: str, resource: str, namespace: str, name: str
) -> list[ManifestConfig]:
    """In order. Each setting comes from the first that has it."""
    return [
        config
        for config in configs
        for target in [config.resource_identifier]
        if (target.group, target.resource) == (group, resource)
        if wildcard(target.namespace, namespace) and wildcard(target.name, name)
    ]


def only_reads(
    configs: Sequence[ManifestConfig], group: str, resource: str, namespace: str, name: str
) -> bool:
    strategies = (config.update_strategy for config in configs_for(configs, group, resource, namespace, name))
    return any(strategy and strategy.type == "ReadOnly" for strategy in strategies)


def wildcard(pattern: str, text: str) -> bool:
    """Only * is special. Matching piece by piece takes linear time, which a regular expression might not."""
    head, *pieces = pattern.split("*")
    if not pieces:
        return pattern == text
    at, end = len(head), len(text) - len(pieces[-1])
    for piece in pieces[:-1]:
        if (at := text.find(piece, at, end)) < 0:
            return False
        at += len(piece)
    return at <= end and text.startswith(head) and text.endswith(pieces[-1])
