"""Pure: decides which objects have left a work, and which of those cannot be pruned yet."""

from collections.abc import Sequence

import msgspec

from muster.agent.work.applied_work import Inventory
from muster.agent.work.resolver import ObjectRef
from muster.agent.work.results import ManifestResult


def removed_from_work(inventory: Inventory, results: Sequence[ManifestResult]) -> Inventory:
    """UIDs count too, because two API groups can serve one object and its manifest may have switched group."""
    listed = {result.manifest.ref for result in results if result.manifest.resource}
    live_uids = {result.live["metadata"]["uid"] for result in results if result.live}
    return {
        ref: entry for ref, entry in inventory.items() if ref not in listed and entry.uid not in live_uids
    }


def postponed(removed: Inventory, results: Sequence[ManifestResult]) -> dict[ObjectRef, str]:
    """The removed objects that are kept because a related manifest is failing, each with an explanation.

    A manifest of the same name, or one of the same kind whose object does not exist, is probably the replacement:
    a rename, or a mistyped kind or namespace. One whose live object mentions the name probably still uses it.
    """
    failing = [result for result in results if result.error]
    by_name = {result.manifest.name: result for result in failing}
    by_kind = {
        result.manifest.ref[:2]: result for result in failing if result.manifest.resource and not result.live
    }
    specs = [(msgspec.json.encode(result.live.get("spec")), result) for result in failing if result.live]
    causes = {}
    for ref in sorted(removed):
        quoted_name = msgspec.json.encode(ref.name)
        related = (
            by_name.get(ref.name)
            or by_kind.get(ref[:2])
            or next((result for spec, result in specs if quoted_name in spec), None)
        )
        if related:
            causes[ref] = f"it is kept until {related.manifest.title} is applied"
    return causes
