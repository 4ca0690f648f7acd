"""What the hub lists on behalf of an agent that does not list what it keeps."""

import msgspec
import pytest

from muster.api.meta import Document
from muster.api.work import WORKS
from muster.releases.deletion_policy import deletion_settings
from muster.releases.kept import left_unchecked
from muster.releases.release_work import ReleaseWork
from tests.hub.replicasets.fleet import conditions
from tests.support.objects import work

CLAIM = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data", "namespace": "n"}}
REPORTED = {
    "resourceMeta": {"ordinal": 0, "kind": CLAIM["kind"], "name": "data", "namespace": "n"},
    "conditions": [],
}
BY_OCM = conditions(1, Applied=True)
BY_MUSTER = [*BY_OCM, conditions(1, Progressing=False)[0] | {"reason": "ResourcesHealthy"}]


@pytest.mark.parametrize(
    ("said", "reported", "listed"),
    [
        ([], [], False),
        (BY_OCM, [], True),
        (BY_MUSTER, [], False),  # It has not seen the generation that brought the claim.
        (BY_MUSTER, [REPORTED], True),  # It is too old to check.
        (BY_MUSTER + conditions(1, OrphansChecked=True), [REPORTED], False),
    ],
)
def test_a_dropped_claim_is_listed_only_if_its_agent_will_not_do_so(said, reported, listed):
    plurals = {("", CLAIM["kind"]): "persistentvolumeclaims"}
    spec, annotations = deletion_settings([CLAIM], [], "Own", None, plurals)
    body = work("w", "c", [CLAIM], **spec)
    body["metadata"] |= {"generation": 2, "annotations": {key: x for key, x in annotations.items() if x}}
    body["status"] = {"conditions": said, "resourceStatus": {"manifests": reported}}
    old = ReleaseWork(WORKS.seen_as(Document).decode(msgspec.json.encode(body)))
    assert [kept.name for kept in left_unchecked(old, ())] == ["data"] * listed
