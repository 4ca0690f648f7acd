"""The rollout strategy that replica sets and add-ons share."""

from typing import Annotated, Literal

from muster.api.meta import Doc, Int32, Model

IntOrPercent = Annotated[int | str, Doc(pattern=r"^((100|[0-9]{1,2})%|[0-9]+)$")]


class RolloutLimits(Model):
    """Settings of the All strategy."""

    min_success_time: Annotated[str, Doc("How long a cluster must stay healthy before the next starts.")] = (
        "0"
    )
    progress_deadline: Annotated[
        str, Doc("How long a cluster may take before it times out.", pattern=r"^(([0-9])+[h|m|s])|None$")
    ] = "None"
    max_failures: Annotated[
        IntOrPercent,
        Doc("How many clusters may fail before the rollout halts, as a count or a percentage.", default=0),
    ] = 0


class MandatoryGroup(Model):
    """A decision group, by name or else by index."""

    group_name: Annotated[str, Doc("The group's name.")] = ""
    group_index: Annotated[Int32, Doc("The group's index.")] = 0


class PerGroupLimits(RolloutLimits):
    """Settings of the ProgressivePerGroup strategy."""

    mandatory_decision_groups: Annotated[list[MandatoryGroup], Doc("Groups that must succeed first.")] = []


class ProgressiveLimits(PerGroupLimits):
    """Settings of the Progressive strategy."""

    max_concurrency: Annotated[
        IntOrPercent | None, Doc("How many clusters are updated at a time, as a count or a percentage.")
    ] = None


class RolloutStrategy(Model):
    """How a change is rolled out to the chosen clusters."""

    type: Annotated[
        Literal["All", "Progressive", "ProgressivePerGroup"],
        Doc("All at once, a few clusters at a time, or one decision group at a time."),
    ] = "All"
    all: RolloutLimits | None = None
    progressive: ProgressiveLimits | None = None
    progressive_per_group: PerGroupLimits | None = None
