"""Pure: compares a live object with the result of its dry run, and bounds the size of what is reported."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from muster.agent.work.applied_work import is_work_owner
from muster.api.kept import KEPT_FROM
from muster.api.meta import Json
from muster.api.query import ObjectChange
from muster.manifests.compare import without_status
from muster.releases.diff import changed_fields
from muster.text import counted

# With a question of a work's size and these limits, a query stays below the 1.5 MiB that etcd takes.
FIELD_BYTES = 300_000
MAX_LINE = 2000
MAX_MESSAGE = 500

_SERVER_SET = "managedFields", "resourceVersion", "generation", "uid", "creationTimestamp"
# Annotations in which programs keep their own books.
_BOOKKEEPING = (
    "kubectl.kubernetes.io/last-applied-configuration",
    "deprecated.daemonset.template.generation",
    "open-cluster-management.io/config-spec-hash",
    KEPT_FROM,
)


def live_changes(live: Json, result: Json, *, show_secrets: bool) -> list[str]:
    return changed_fields(_content(live), _content(result), show_secrets=show_secrets)


def bounded(changes: Sequence[ObjectChange]) -> list[ObjectChange]:
    """Every object keeps its entry. The lines of the largest are cut first, and the entry says so."""
    result, left = list(changes), FIELD_BYTES
    by_size = sorted(range(len(result)), key=lambda index: sum(map(len, result[index].fields)))
    for done, index in enumerate(by_size):
        change, share = result[index], left // (len(result) - done)
        lines: list[str] = []
        for line in (_cut(line, MAX_LINE) for line in change.fields):
            if (size := len(msgspec.json.encode(line))) > share:
                lines.append(f"... and {counted(len(change.fields) - len(lines), 'more line')}")
                break
            lines.append(line)
            share, left = share - size, left - size
        result[index] = replace(change, fields=lines, message=_cut(change.message, MAX_MESSAGE))
    return result


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}..."


def _content(obj: Json) -> Json:
    """Labels and annotations are always there, so that a first one shows by its own name."""
    metadata = {key: value for key, value in obj["metadata"].items() if key not in _SERVER_SET}
    annotations = metadata.get("annotations") or {}
    metadata["annotations"] = {key: text for key, text in annotations.items() if key not in _BOOKKEEPING}
    metadata["labels"] = metadata.get("labels") or {}
    owners = metadata.get("ownerReferences") or []
    metadata["ownerReferences"] = [owner for owner in owners if not is_work_owner(owner)]
    return without_status(obj) | {"metadata": metadata}
