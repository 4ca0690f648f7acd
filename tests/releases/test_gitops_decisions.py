import json
from datetime import datetime
from itertools import pairwise
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.api.cluster import ManagedCluster
from muster.api.gates import Gate, PrometheusGate, Window
from muster.api.meta import ObjectMeta
from muster.api.release import Counts, Release, ReleaseSpec, ReleaseStatus, Revision
from muster.errors import MusterError
from muster.hub.notifications.events import events_of
from muster.releases import dependencies, gates, windows
from muster.releases.build_request import passed_revision
from muster.releases.definitions import doubtful_deletion


def at(text):
    return datetime.fromisoformat(text).timestamp()


OFFICE = Window("0 9 * * 1-5", "8h", "Europe/Berlin")
HOLIDAYS = Window("0 0 24 12 *", "9d", "Europe/Berlin", "Deny")


@pytest.mark.parametrize(
    ("now", "opens"),
    [
        ("2026-03-27T08:00:00Z", "2026-03-27T08:00:00Z"),
        ("2026-03-27T15:59:59Z", "2026-03-27T15:59:59Z"),
        ("2026-03-27T16:00:00Z", "2026-03-30T07:00:00Z"),  # Over a weekend in which the clocks change.
        ("2026-12-23T17:00:00Z", "2027-01-04T08:00:00Z"),
    ],
)
def test_when_a_window_opens(now, opens):
    assert windows.next_open([OFFICE, HOLIDAYS], at(now)) == at(opens)


@given(st.floats(at("2026-01-01T00:00:00Z"), at("2028-01-01T00:00:00Z")))
def test_the_time_at_which_it_opens_is_open(now):
    opens = windows.next_open([OFFICE, HOLIDAYS], now)
    assert opens >= now
    assert windows.next_open([OFFICE], opens) == windows.next_open([HOLIDAYS], opens) == opens


def test_windows_that_never_open_and_those_that_are_invalid():
    assert windows.next_open([Window("0 * * * *", "2h", kind="Deny")], at("2026-01-01T00:00:00Z")) is None
    for window in (
        Window("9 * *", "1h"),
        Window("0 25 * * *", "1h"),
        Window("0 9 * * *", "1h", "../etc"),
        Window("0 9 * * *", "0"),
    ):
        with pytest.raises(MusterError):
            windows.check(window)


@given(st.dictionaries(st.sampled_from("abcde"), st.lists(st.sampled_from("abcdef"), max_size=3)))
def test_releases_are_ordered_or_their_cycle_is_named(graph):
    specs = {name: ReleaseSpec(depends_on=others) for name, others in graph.items()}
    if cycles := [cycle for name in graph if (cycle := dependencies.find_cycle(name, specs.get))]:
        assert all(after in graph[before] for cycle in cycles for before, after in pairwise(cycle))
        with pytest.raises(MusterError, match="wait for each other"):
            dependencies.in_order(graph, specs.get)
    else:
        order = dependencies.in_order(graph, specs.get)
        assert all(
            order.index(other) < order.index(name)
            for name in graph
            for other in graph[name]
            if other in graph
        )


@pytest.mark.parametrize(
    ("values", "result"),
    [
        (["0.1", "0.5"], "Passed"),
        (["0.1", "0.6"], "No"),
        (["+Inf"], "No"),
        ([], "Unanswered"),
        (["0", "NaN"], "Unanswered"),
    ],
)
def test_only_values_within_the_bounds_pass(values, result):
    answer = {
        "status": "success",
        "data": {"resultType": "vector", "result": [{"value": [0, x]} for x in values]},
    }
    assert (
        gates.judge_query(PrometheusGate("", "", max=0.5), 200, json.dumps(answer).encode()).result == result
    )


@pytest.mark.parametrize(
    "body", [b"", b"<html>", b"[]", b'{"status": "success"}', b'{"status": "error", "error": "x"}']
)
def test_any_other_answer_is_no_pass(body):
    assert gates.judge_query(PrometheusGate("", "", max=1), 200, body).result == "Unanswered"


def test_a_clusters_label_stays_text_in_a_query_and_an_address():
    gate = Gate("x", PrometheusGate("http://h.test/$(muster.label.a)", 'up{a="$(muster.label.a)"}', min=1))
    (url,) = gates.urls_of(gate, [ManagedCluster(ObjectMeta("one", labels={"a": '"} or 1 #/?'}))])
    assert urlsplit(url).path == "/%22%7D%20or%201%20%23%2F%3F/api/v1/query"
    assert parse_qs(urlsplit(url).query) == {"query": ['up{a="\\"} or 1 #/?"}']}


def release(phase, *states, **status):
    history = [Revision(number, str(number), "", state) for number, state in enumerate(states, 1)]
    status = {"target_revision": len(states), "counts": Counts(total=1, healthy=1)} | status
    return Release(
        ObjectMeta("shop"), status=ReleaseStatus(phase=phase, revision=len(states), history=history, **status)
    )


def test_only_what_has_passed_and_is_still_healthy_is_promoted():
    assert passed_revision(release("Healthy", "Succeeded", "Succeeded")).number == 2
    assert passed_revision(release("RolledBack", "Succeeded", "RolledBack", target_revision=1)).number == 1
    unpassed = [
        release("Progressing", "Succeeded", "RollingOut"),
        release("Degraded", "Succeeded"),
        release("Healthy", "Succeeded", "PartlyRolledBack"),
        release("Healthy", "Succeeded", observed_generation=7),
        release(
            "RolledBack", "Succeeded", "RolledBack", target_revision=1, counts=Counts(2, healthy=1, failed=1)
        ),
    ]
    assert list(map(passed_revision, unpassed)) == [None] * 5


def test_each_change_of_a_release_is_one_event():
    steps = [
        (release("Progressing", "RollingOut"), ["Started"]),
        (release("AwaitingApproval", "RollingOut", approval="1/prod"), ["AwaitingApproval"]),
        (release("Progressing", "RollingOut"), []),
        (release("Healthy", "Succeeded"), ["Succeeded"]),
        (release("Degraded", "Succeeded"), ["Degraded"]),
        (release("Healthy", "Succeeded"), ["Recovered"]),
        (
            release("Progressing", "Succeeded", "Superseded", "RollingOut"),
            ["Started", "Superseded", "Started"],
        ),
        (release("Failed", "Succeeded", "Superseded", "Failed"), ["Failed"]),
    ]
    cursor = ""
    for state, expected in steps:
        events = events_of(state, cursor)
        cursor = events[-1].cursor if events else cursor
        assert ([event.type for event in events], events_of(state, cursor)) == (expected, [])


@pytest.mark.parametrize(
    ("releases", "others", "gone", "waits"),
    [
        (3, 0, 1, False),
        (4, 0, 2, False),
        (3, 0, 2, True),
        (1, 9, 1, True),
        (3, 9, 2, True),
        (100, 0, 11, True),
    ],
)
def test_a_large_deletion_waits(releases, others, gone, waits):
    owned = [("Release", "muster", f"r{n}") for n in range(releases)] + [
        ("Team", "", f"t{n}") for n in range(others)
    ]
    assert bool(doubtful_deletion(owned, dict.fromkeys(owned[gone:]))) == waits
