"""The work agent's small pure decisions."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import convert

from muster.agent.work.applied_work import RUNS, JobRun, job_runs_of
from muster.agent.work.deletion import RemainingObjects
from muster.agent.work.drift_backoff import IMMEDIATE_REPAIRS, MAX_DELAY_SECONDS, QUIET_SECONDS, DriftBackoff
from muster.agent.work.resolver import ObjectRef, ResolvedManifest, configure
from muster.agent.work.results import ManifestResult
from muster.agent.work.status import after_apply
from muster.api.conditions import find
from muster.api.meta import ObjectMeta
from muster.api.reasons import work as reasons
from muster.api.work import MAX_LISTED_MANIFESTS, AppliedManifestWork, ManifestWork
from muster.errors import MusterError
from muster.works.configs import wildcard
from tests.support.objects import CONFIG_MAPS, config, config_map

LONG_AGO = "2020-01-01T00:00:00Z"


def result(name, **found):
    manifest = config_map(name, "n")
    return ManifestResult(ResolvedManifest(0, manifest, CONFIG_MAPS), live=manifest, **found)


def status_of(work, results, unpruned=None):
    return after_apply(work, results, unpruned or RemainingObjects(), nodeless=False)


@given(st.text("ab.*", max_size=6), st.text("ab.", max_size=6))
def test_a_wildcard_matches_as_a_regular_expression_would(pattern, text):
    assert wildcard(pattern, text) == bool(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), text))


def test_each_setting_comes_from_the_first_entry_that_has_it():
    configs = [
        config(CONFIG_MAPS, "other", updateStrategy={"type": "ReadOnly"}),
        config(CONFIG_MAPS, "a*", feedbackRules=[{"type": "JSONPaths"}]),
        config(
            CONFIG_MAPS, updateStrategy={"type": "CreateOnly"}, feedbackRules=[{"type": "WellKnownStatus"}]
        ),
    ]
    manifest = ResolvedManifest(0, config_map("app", "n"), CONFIG_MAPS)
    configure(manifest, convert({"metadata": {}, "spec": {"manifestConfigs": configs}}, ManifestWork))
    assert (manifest.strategy.type, manifest.feedback_rules[0].type) == ("CreateOnly", "JSONPaths")


def test_repairs_slow_down_to_a_cap_and_recover_after_quiet():
    backoff, now, delays = DriftBackoff(), 1000.0, []
    for _ in range(IMMEDIATE_REPAIRS + 12):
        backoff.record_repair(now, "cause")
        delays.append(backoff.next_repair_at - now)
        now = backoff.next_repair_at + 1
    assert delays[: IMMEDIATE_REPAIRS + 2] == [0] * (IMMEDIATE_REPAIRS - 1) + [1, 2, 4]
    assert delays[-1] == MAX_DELAY_SECONDS
    assert backoff.is_active(now)
    assert not backoff.is_active(now + QUIET_SECONDS)
    backoff.record_repair(now + QUIET_SECONDS, "cause")
    assert backoff.repairs == 1


def test_a_new_generation_resets_the_transition_times_that_rollouts_read():
    old = [
        {
            "type": type,
            "status": status,
            "reason": "R",
            "message": "",
            "lastTransitionTime": LONG_AGO,
            "observedGeneration": 1,
        }
        for type, status in (("Progressing", "False"), ("Available", "True"), ("SomeoneElses", "True"))
    ]
    work = convert({"metadata": {"generation": 2}, "status": {"conditions": old}}, ManifestWork)
    status = status_of(work, [result("a")])
    unmoved = {found.type for found in status.conditions if found.last_transition_time == LONG_AGO}
    assert unmoved == {"Available", "SomeoneElses"}
    work.status = status
    assert status_of(work, [result("a")]) == status


def test_a_work_of_very_many_manifests_lists_only_the_notable_ones():
    results = [
        *(result(f"m{index}", adopted=True) for index in range(MAX_LISTED_MANIFESTS)),
        result("bad", error=MusterError("refused")),
    ]
    status = status_of(ManifestWork(ObjectMeta()), results)
    assert [entry.resource_meta.name for entry in status.resource_status.manifests] == ["bad"]
    assert find(status.conditions, "Applied").message == "ConfigMap n/bad: refused"


def test_runs_in_format_1_are_read():
    text = '{"format":1,"objects":{"jobs.batch n/once":{"digest":"abc","state":"Succeeded"}}}'
    applied_work = AppliedManifestWork(ObjectMeta(annotations={RUNS: text}))
    assert job_runs_of(applied_work) == {"jobs.batch n/once": JobRun("abc", "Succeeded")}


@pytest.mark.parametrize(
    ("failures", "expected"),
    [
        ([reasons.TERMINATING, reasons.SERVER_UNAVAILABLE], 0),
        ([reasons.TERMINATING, reasons.ACCESS_DENIED], 1),
        ([reasons.ACCESS_DENIED, reasons.TERMINATING, reasons.WRITE_CONFLICT, reasons.REJECTED], 3),
        ([reasons.IMMUTABLE_FIELD, reasons.REJECTED], 0),
    ],
)
def test_a_work_reports_its_first_lasting_failure(failures, expected):
    results = [
        result(f"m{index}", error=MusterError("no", reason=reason)) for index, reason in enumerate(failures)
    ]
    conditions = status_of(ManifestWork(ObjectMeta()), results).conditions
    failed = find(conditions, "ApplyFailed")
    assert (failed.reason, failed.message) == (failures[expected], f"ConfigMap n/m{expected}: no")
    assert find(conditions, "Applied").message.startswith(failed.message)


def test_adoption_is_remembered_across_restarts_and_failures_until_the_object_is_recreated():
    work = ManifestWork(ObjectMeta())
    steps = [
        ({"adopted": True, "error": MusterError("no")}, False),
        ({"adopted": True}, True),
        ({"error": MusterError("no")}, True),
        ({}, True),
        ({"adopted": False}, False),
        ({}, False),
    ]
    for found, expected in steps:
        work.status = status_of(work, [result("a", **found)])
        (entry,) = work.status.resource_status.manifests
        assert (find(entry.conditions, "Adopted") is not None) == expected, found


def test_an_object_that_waits_for_finalizers_is_named_however_many_remain():
    refs = [ObjectRef("", "configmaps", "n", f"m{index}") for index in range(12)]
    unpruned = RemainingObjects(dict.fromkeys(refs, "waiting"), awaiting_finalizers={refs[-1]})
    blocked = find(status_of(ManifestWork(ObjectMeta()), [], unpruned).conditions, "DeletionBlocked")
    assert blocked.reason == reasons.FINALIZERS_PENDING
    assert blocked.message.startswith("configmaps n/m11: waiting; ")
    assert blocked.message.endswith("; and 2 more")
