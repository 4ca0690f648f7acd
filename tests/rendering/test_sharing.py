"""When one cluster may use the result of another cluster's run of helm."""

from hypothesis import given
from hypothesis import strategies as st

from muster.api.query import Lookup
from muster.releases.facts import LookupAnswer
from muster.rendering.sharing import AGREEING_RUNS, SharedRuns

FIRST, SECOND = (Lookup("v1", "secrets", "shop", name) for name in ("first", "second"))
answers = st.fixed_dictionaries(
    {}, optional={key: st.sampled_from([{"a": 1}, {"a": 2}]).map(LookupAnswer) for key in (FIRST, SECOND)}
)


def render(key, found):
    """A chart whose second lookup depends on the answer to its first."""
    lookups = (FIRST, SECOND) if FIRST in found else (FIRST,)
    return lookups, repr([key, *(found.get(lookup) for lookup in lookups)])


@given(st.lists(st.tuples(st.sampled_from("xy"), answers), max_size=60))
def test_a_shared_result_is_the_clusters_own_and_equal_inputs_run_few_times(clusters):
    shared, ran = SharedRuns(), []
    for key, found in clusters:
        lookups, own = render(key, found)
        if (result := shared.find(key, found)) is None:
            shared.add(key, lookups, found, own, own)
            ran.append(own)
        assert result in (None, own)
        assert ran.count(own) <= AGREEING_RUNS


@given(st.lists(st.sampled_from("ab"), min_size=1))
def test_a_chart_that_has_given_two_results_is_never_shared(outputs):
    shared = SharedRuns()
    for output in outputs:
        shared.add("key", (), {}, output, output)
    agrees = len(set(outputs)) == 1 and len(outputs) >= AGREEING_RUNS
    assert shared.find("key", {}) == (outputs[0] if agrees else None)
