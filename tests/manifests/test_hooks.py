"""Hook annotations are read, and hooks ordered, as helm does."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.manifests.hooks import BEFORE_CREATION, delete_policies, events_of, hooks_for, is_hook


def hook(name="a", events="pre-install", kind="Job", **annotations):
    marks = {f"helm.sh/hook-{key.replace('_', '-')}": value for key, value in annotations.items()}
    return {"kind": kind, "metadata": {"name": name, "annotations": {"helm.sh/hook": events} | marks}}


@pytest.mark.parametrize(
    ("text", "events"),
    [
        (" Pre-Install , post-delete", {"pre-install", "post-delete"}),
        ("test-success", {"test"}),
        ("pre-install,crd-install", set()),
        ("", set()),
    ],
)
def test_an_unknown_event_drops_the_hook_and_never_makes_it_an_ordinary_object(text, events):
    assert is_hook(hook(events=text))
    assert events_of(hook(events=text)) == events


def test_the_default_policy_counts_only_if_none_is_named():
    assert delete_policies(hook()) == [BEFORE_CREATION]
    assert delete_policies(hook(delete_policy="hook-succeeded, Hook-Failed")) == [
        "hook-succeeded",
        "hook-failed",
    ]


ORDERED = [
    hook("z", weight="-10"),
    hook("a", weight="-2"),
    hook("a", kind="ServiceAccount", weight="1.5"),
    hook("a", kind="Job"),
    hook("a", kind="Apple"),
    hook("b", weight=" 3"),
    hook("a", weight="+2"),
    hook("a", weight="10"),
]


@given(st.permutations([*ORDERED, hook("other", events="post-install")]))
def test_hooks_go_by_weight_then_name_then_kind(manifests):
    assert hooks_for("pre-install", manifests) == ORDERED
