from muster.api.conditions import MAX_MESSAGE, condition, is_true, merged
from muster.api.meta import Condition

THEN = "2020-01-01T00:00:00Z"


def test_the_transition_time_moves_only_with_the_status():
    old = [Condition(type, "True", "Old", "", THEN) for type in "ABC"]
    new = merged(
        old,
        condition("B", None, "New", ""),
        condition("A", True, "New", ""),
        condition("D", False, "New", ""),
    )
    assert [(item.type, item.status, item.reason, item.last_transition_time == THEN) for item in new] == [
        ("A", "True", "New", True),
        ("B", "Unknown", "New", False),
        ("C", "True", "Old", True),
        ("D", "False", "New", False),
    ]
    assert [is_true(new, type) for type in "ABDE"] == [True, False, False, False]
    assert {original.reason for original in old} == {"Old"}


def test_a_condition_that_had_no_time_gets_one():
    unstamped = condition("A", True, "Why", "")
    assert merged([unstamped], unstamped)[0].last_transition_time


def test_a_long_message_keeps_both_ends():
    message = condition("A", False, "Why", f"start{'.' * 50_000}end").message
    assert (message[:5], message[-3:], len(message)) == ("start", "end", MAX_MESSAGE)
