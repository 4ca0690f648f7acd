import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.api.conditions import condition
from muster.api.meta import Document
from muster.api.work import WORK_SUMMARIES, WORKS, ManifestStatus, ResourceStatus, WorkStatus
from muster.works import compact_status, pieces, stored_content
from muster.works.pieces import ContentMissing
from tests.support.objects import CONFIG_MAPS, config, config_map, deployment, work

SECRET = b"s" * 32
sizes = st.lists(st.sampled_from([10, 900, 5000, 20_000, 300_000]), min_size=1, max_size=60)


def maps(lengths):
    return [config_map(f"m{number}", "shop", text="x" * length) for number, length in enumerate(lengths)]


def opened(new):
    return {x.digest: pieces.verified(pieces.decrypted(pieces.encrypted(x), x.digest), x.digest) for x in new}


def document(manifests, **spec):
    body = work("app", "edge", manifests, **spec)
    body["metadata"]["generation"] = 2
    return WORKS.seen_as(Document).decode(msgspec.json.encode(body))


@given(sizes)
def test_a_stored_work_reads_as_the_plain_one(lengths):
    manifests, (own, *configs) = maps(lengths), [config(CONFIG_MAPS, name) for name in "abc"]
    new = pieces.cut(manifests, configs, SECRET)
    stored = document([stored_content.reference_to([x.digest for x in new])], manifestConfigs=[own])
    plain = document(manifests, manifestConfigs=[own, *configs])
    assert stored_content.whole_document(stored, opened(new)).json() == plain.json()
    assert WORK_SUMMARIES.decode(stored.text).spec.pieces.split() == [x.digest for x in new]
    assert not WORK_SUMMARIES.decode(plain.text).spec.pieces


@given(sizes, st.data())
def test_a_changed_byte_changes_one_piece(lengths, data):
    before, after = maps(lengths), maps(lengths)
    changed = after[data.draw(st.integers(0, len(after) - 1))]["data"]
    changed["text"] = "y" + changed["text"][1:]
    old, new = ({x.digest for x in pieces.cut(manifests, (), SECRET)} for manifests in (before, after))
    assert len(new - old) == 1


def test_an_object_that_names_its_cluster_has_a_piece_of_its_own():
    def cut_for(name):
        manifests = [*maps([900] * 5), config_map("own", "shop", cluster=name), deployment("web", "shop")]
        return {x.digest: x.text for x in pieces.cut(manifests, (), SECRET, name)}

    east, west = cut_for("east"), cut_for("west")
    assert [text.count(b'"kind"') for digest, text in east.items() if digest not in west] == [1]


def test_a_piece_shows_nothing_and_cannot_be_guessed():
    (piece,), (elsewhere,) = (pieces.cut(maps([50]), (), secret) for secret in (SECRET, b"another hub"))
    assert piece.digest != elsewhere.digest
    assert piece.digest not in pieces.name_of(piece.digest)
    with pytest.raises(ContentMissing, match="is damaged"):
        pieces.decrypted(pieces.encrypted(piece), elsewhere.digest)


@pytest.mark.parametrize("damage", [lambda x: x[:-9], lambda x: b"", lambda x: bytes([x[0] ^ 1]) + x[1:]])
def test_damage_is_noticed(damage):
    (piece,) = pieces.cut(maps([50]), (), SECRET)
    with pytest.raises(ContentMissing, match="is damaged"):
        pieces.decrypted(damage(pieces.encrypted(piece)), piece.digest)
    with pytest.raises(ContentMissing, match="is damaged"):
        pieces.verified(damage(piece.compressed()), piece.digest)


def test_other_content_under_the_right_key_is_noticed():
    (piece,), (other,) = (pieces.cut(maps([length]), (), SECRET) for length in (50, 51))
    forged = pieces.encrypted(piece._replace(text=other.text))
    with pytest.raises(ContentMissing, match="is damaged"):
        pieces.verified(pieces.decrypted(forged, piece.digest), piece.digest)


def test_a_newer_format_is_refused():
    with pytest.raises(ContentMissing, match="newer Muster"):
        stored_content.whole_document(document([stored_content.reference_to(["a"]) | {"format": 2}]), {})


@pytest.mark.parametrize("generation", [1, 2])
def test_entries_are_implied_only_by_a_report_on_this_generation(generation):
    whole = WORKS.decode(document([*maps([1, 1]), deployment("web", "shop")]).text)
    whole.status = WorkStatus([condition("Progressing", False, "Healthy", "", generation)])
    entries = compact_status.all_entries(whole)
    assert len(entries) == (3 if generation == 2 else 0)
    if entries:
        failed = ManifestStatus(entries[1].resource_meta, [condition("Applied", False, "No", "", 2)])
        listed = compact_status.compacted(whole, [entries[0], failed, entries[2]])
        assert listed == [failed]
        whole.status.resource_status = ResourceStatus(listed)
        assert compact_status.all_entries(whole) == [entries[0], failed, entries[2]]
