"""The work agent's small pure decisions."""

import re

from hypothesis import given
from hypothesis import strategies as st
from msgspec import convert

from muster.agent.work.contest import MAX_DELAY, PATIENCE, QUIET_SECONDS, Contest
from muster.agent.work.plan import Item, configure
from muster.agent.work.records import RUNS, Run, runs
from muster.agent.work.status import MAX_LISTED_MANIFESTS, Outcome, work_status
from muster.api.conditions import find
from muster.api.meta import ObjectMeta
from muster.api.work import AppliedManifestWork, ManifestWork
from muster.works.configs import wildcard
from tests.support.objects import CONFIG_MAPS, config, config_map

LONG_AGO = "2020-01-01T00:00:00Z"


def outcome(name, **found):
    manifest = config_map(name, "n")
    return Outcome(Item(0, manifest, CONFIG_MAPS), live=manifest, **found)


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
    item = Item(0, config_map("app", "n"), CONFIG_MAPS)
    configure(item, convert({"metadata": {}, "spec": {"manifestConfigs": configs}}, ManifestWork))
    assert (item.strategy.type, item.feedback_rules[0].type) == ("CreateOnly", "JSONPaths")


def test_repairs_slow_down_to_a_cap_and_recover_after_quiet():
    contest, now, delays = Contest(), 1000.0, []
    for _ in range(PATIENCE + 12):
        contest.repaired(now, "cause")
        delays.append(contest.next_repair_at - now)
        now = contest.next_repair_at + 1
    assert delays[: PATIENCE + 2] == [0] * (PATIENCE - 1) + [1, 2, 4]
    assert delays[-1] == MAX_DELAY
    assert contest.is_on(now)
    assert not contest.is_on(now + QUIET_SECONDS)
    contest.repaired(now + QUIET_SECONDS, "cause")
    assert contest.repairs == 1


def test_a_new_generation_restarts_the_clocks_that_rollouts_read():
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
    status = work_status(work, [outcome("a")], nodeless=False, pruning="")
    unmoved = {each.type for each in status.conditions if each.last_transition_time == LONG_AGO}
    assert unmoved == {"Available", "SomeoneElses"}
    work.status = status
    assert work_status(work, [outcome("a")], nodeless=False, pruning="") == status


def test_a_work_of_very_many_manifests_lists_those_in_trouble():
    outcomes = [
        *(outcome(f"m{index}") for index in range(MAX_LISTED_MANIFESTS)),
        outcome("bad", error="refused"),
    ]
    status = work_status(ManifestWork(ObjectMeta()), outcomes, nodeless=False, pruning="")
    assert [each.resource_meta.name for each in status.resource_status.manifests] == ["bad"]
    assert find(status.conditions, "Applied").message == "ConfigMap n/bad: refused"


def test_runs_in_format_1_are_read():
    text = '{"format":1,"objects":{"jobs.batch n/once":{"digest":"abc","state":"Succeeded"}}}'
    record = AppliedManifestWork(ObjectMeta(annotations={RUNS: text}))
    assert runs(record) == {"jobs.batch n/once": Run("abc", "Succeeded")}
