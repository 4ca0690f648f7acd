import msgspec

from muster.api.kept import DELETE_DATA
from muster.api.work import WORKS
from muster.manifests.identity import identity
from muster.manifests.kinds import guess_plurals
from muster.works.data_guard import app_name, guard_spec, to_guard
from tests.hub.releases.shipping import claim
from tests.support.objects import config_map, work

CLAIM = claim("data", "shop")
WHICH = {"group": "", "resource": "persistentvolumeclaims", "namespace": "shop", "name": "data"}


def guarded(held=(), annotations=None, **spec):
    manifests = [CLAIM, config_map("plain", "shop")]
    body = work("app", "east", manifests, **spec)
    body["metadata"]["annotations"] = annotations or {}
    return to_guard(WORKS.decode(msgspec.json.encode(body)), manifests, guess_plurals(manifests), held)


def test_only_data_that_the_work_would_delete_unasked_is_guarded():
    assert list(guarded()) == [identity(CLAIM)]
    assert not guarded(deleteOption={"propagationPolicy": "Orphan"})
    assert not guarded(
        manifestConfigs=[{"resourceIdentifier": WHICH, "updateStrategy": {"type": "ReadOnly"}}]
    )
    assert not guarded(annotations={DELETE_DATA: "true"})
    assert guarded([identity(CLAIM)], {DELETE_DATA: "true"})[identity(CLAIM)].is_to_be_deleted


def test_a_guard_never_changes_an_object_and_orphans_what_it_lets_go():
    entries = guarded().values()
    spec = guard_spec(entries, entries, None)
    assert [x["updateStrategy"] for x in spec["manifestConfigs"]] == [{"type": "CreateOnly"}]
    assert spec["deleteOption"]["selectivelyOrphans"]["orphaningRules"] == [
        {k: v for k, v in WHICH.items() if v}
    ]
    assert (app_name("shop"), len(app_name("a.b" * 80))) == ("shop", 17)
