"""What is written to a work before its cluster or add-on is removed."""

import json

import pytest

from muster.api.builtin import NAMESPACES
from muster.api.kept import DELETE_DATA
from muster.api.meta import Document
from muster.api.release import FALLBACK_ORPHANS, KEEP_OCCUPIED, ORPHANS_CHECKED
from muster.api.work import WORKS
from muster.works.data_removal import removal_change
from muster.works.writer import WorkChange
from tests.hub.replicasets.fleet import conditions
from tests.support.addons import annotated
from tests.support.claims import claim
from tests.support.objects import config_map, work

MANIFESTS = [NAMESPACES.body("ns"), claim("data", "ns"), config_map("app", "ns")]
NAMESPACE_RULE = {"resource": "namespaces", "name": "ns"}
CLAIM_RULE = {"resource": "persistentvolumeclaims", "name": "data", "namespace": "ns"}
FALLBACKS = {FALLBACK_ORPHANS: "/namespaces//ns,/persistentvolumeclaims/ns/data"}


def orphaning(*rules):
    return {"propagationPolicy": "SelectivelyOrphan", "selectivelyOrphans": {"orphaningRules": list(rules)}}


def change(manifests=MANIFESTS, annotations=None, reported=(), *, delete_data=False, **spec):
    body = work("w", "east", manifests, **spec)
    body["metadata"]["annotations"] = annotations or {}
    body["status"] = {"conditions": conditions(1, **dict.fromkeys(reported, True))}
    return removal_change(WORKS.seen_as(Document).decode(json.dumps(body).encode()), delete_data=delete_data)


def test_data_gets_rules_beside_the_works_own_and_only_once():
    own = {"resource": "configmaps", "name": "app", "namespace": "ns"}
    first = change(deleteOption=orphaning(own), unmodelled="stays")
    assert first.spec["deleteOption"] == orphaning(own, NAMESPACE_RULE, CLAIM_RULE)
    assert (first.spec["unmodelled"], first.annotations) == ("stays", FALLBACKS)
    assert change(annotations=FALLBACKS, deleteOption=first.spec["deleteOption"]) == WorkChange()


@pytest.mark.parametrize(
    "given",
    [
        {"manifests": [config_map("app", "ns")]},
        {"manifests": [annotated(claim("data", "ns"), **{DELETE_DATA: "true"})]},
        {"annotations": {DELETE_DATA: "true"}},
        {"reported": [ORPHANS_CHECKED]},
        {"deleteOption": {"propagationPolicy": "Orphan"}},
    ],
)
def test_a_work_that_needs_no_rule_is_not_written(given):
    assert change(**given) == WorkChange()


def test_consent_removes_the_fallback_rules_but_not_those_for_a_releases_namespace():
    given = {"deleteOption": orphaning(NAMESPACE_RULE, CLAIM_RULE), "delete_data": True}
    plain = change(annotations=FALLBACKS, **given)
    assert "deleteOption" not in plain.spec
    assert plain.annotations == {DELETE_DATA: "true", FALLBACK_ORPHANS: None}
    careful = change(annotations=FALLBACKS | {KEEP_OCCUPIED: "true"}, **given)
    assert careful.spec["deleteOption"] == orphaning(NAMESPACE_RULE)


def test_consent_leaves_a_rule_that_someone_wrote():
    assert change(deleteOption=orphaning(CLAIM_RULE), delete_data=True) == WorkChange(
        annotations={DELETE_DATA: "true"}
    )
