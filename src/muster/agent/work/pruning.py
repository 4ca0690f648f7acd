"""Pure: which of a record's objects have left the work, and which of those must wait."""

from collections.abc import Sequence

import msgspec

from muster.agent.work.plan import Ref
from muster.agent.work.records import Entries
from muster.agent.work.status import Outcome


def departed(held: Entries, outcomes: Sequence[Outcome]) -> Entries:
    """An object that another API group serves too has not left if a manifest names it there."""
    named = {each.item.ref for each in outcomes if each.item.resource}
    present = {each.live["metadata"]["uid"] for each in outcomes if each.live}
    return {ref: each for ref, each in held.items() if ref not in named and each.uid not in present}


def held_back(gone: Entries, outcomes: Sequence[Outcome]) -> dict[Ref, str]:
    """The objects that a failing manifest may be about, each with the cause.

    One that has its name, or is of its kind and does not exist, is probably its replacement: a rename, a mistyped
    kind or a mistyped namespace. One whose live object mentions its name probably still uses it.
    """
    failing = [each for each in outcomes if each.error]
    by_name = {each.item.name: each for each in failing}
    by_kind = {each.item.ref[:2]: each for each in failing if each.item.resource and not each.live}
    texts = [(msgspec.json.encode(each.live.get("spec")), each) for each in failing if each.live]
    causes = {}
    for ref in sorted(gone):
        quoted = msgspec.json.encode(ref.name)
        culprit = (
            by_name.get(ref.name)
            or by_kind.get(ref[:2])
            or next((x for text, x in texts if quoted in text), None)
        )
        if culprit:
            causes[ref] = f"it stays until {culprit.item.title} is applied"
    return causes
