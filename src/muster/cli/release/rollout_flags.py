"""The options of apply that say how a revision is rolled out."""

import argparse
import re
from typing import TYPE_CHECKING, Any

from muster.cli.options import Options, names, option, pair, text
from muster.cli.release.flags import spec_duration, switch

if TYPE_CHECKING:
    from muster.api.release import DeletionPolicy

COUNT_OR_PERCENT = re.compile(r"(100|[0-9]{1,2})%|[0-9]{1,9}")
DELETION_POLICIES: dict[str, "DeletionPolicy"] = {
    "own": "Own",
    "everything": "Everything",
    "nothing": "Nothing",
}
FAILURE_ACTIONS = {"rollback": "RollBack", "halt": "Halt"}

_HOW = "how (the release remembers these)"


def count_or_percent(value: str) -> int | str:
    if not COUNT_OR_PERCENT.fullmatch(value):
        raise argparse.ArgumentTypeError(f"{value!r} is not a count, or a percentage up to 100%")
    return value if value.endswith("%") else int(value)


def _tuple_option(flag: str, metavar: tuple[str, ...], help: str) -> Any:
    return option(
        flag,
        section=_HOW,
        metavar=metavar,
        nargs=len(metavar),
        type=text,
        action="append",
        default=[],
        help=help,
    )


def _rule_option(flag: str, help: str) -> Any:
    return option(
        flag, section=_HOW, metavar="KIND[.GROUP]=CEL", type=_rule, action="append", default=[], help=help
    )


def _rule(value: str) -> tuple[str, str]:
    kind, expression = pair(value)
    return kind.strip(), text(expression).strip()


class RolloutOptions(Options):
    canary: str | None = option(
        "--canary", section=_HOW, type=text, metavar="N|N%|LABELS", help="the clusters that go first"
    )
    waves: str | None = option(
        "--waves",
        section=_HOW,
        type=text,
        metavar="N|N%|LABEL",
        help="then this many at a time, or one wave for each value of a label",
    )
    approval: bool = option(
        "--approval",
        section=_HOW,
        exclusive="approval",
        action="store_true",
        help="wait for `muster approve` after the canary, or else before each promotion",
    )
    no_approval: bool = switch("--no-approval", _HOW, "promote without approval again", "approval")
    no_stages: bool = option(
        "--no-stages", section=_HOW, action="store_true", help="clear the canary, waves and approval"
    )
    soak: str | None = option(
        "--soak",
        section=_HOW,
        type=spec_duration,
        metavar="TIME",
        help="how long each wave must stay healthy (default: 0)",
    )
    deadline: str | None = option(
        "--deadline",
        section=_HOW,
        type=spec_duration,
        metavar="TIME",
        help="how long a cluster may take to become healthy (default: 10m)",
    )
    max_failures: int | str | None = option(
        "--max-failures",
        section=_HOW,
        type=count_or_percent,
        metavar="N|N%",
        help="how many clusters may fail in a wave before the rollout fails (default: 0)",
    )
    test: bool | None = option(
        "--test",
        section=_HOW,
        action=argparse.BooleanOptionalAction,
        help="require the test hooks to pass on each cluster",
    )
    depends_on: list[str] | None = option(
        "--depends-on",
        section=_HOW,
        exclusive="depends",
        type=names,
        action="extend",
        metavar="A,B",
        help="on each cluster, wait until these releases are healthy",
    )
    no_depends_on: bool = switch("--no-depends-on", _HOW, "forget the dependencies", "depends")
    http_gates: list[list[str]] = _tuple_option(
        "--gate-http", ("URL",), "each wave needs a GET of this to succeed"
    )
    prometheus_gates: list[list[str]] = _tuple_option(
        "--gate-prometheus",
        ("URL", "QUERY", "BOUND"),
        "each wave needs the query to be within max=N, min=N or both",
    )
    job_gates: list[list[str]] = _tuple_option(
        "--gate-job", ("FILE",), "each wave needs this Job to complete"
    )
    no_gates: bool = switch("--no-gates", _HOW, "forget the gates")
    windows: list[list[str]] = _tuple_option(
        "--window", ("CRON", "TIME"), "ship only for this long from each such time"
    )
    freezes: list[list[str]] = _tuple_option(
        "--freeze", ("CRON", "TIME"), "ship nothing for this long from each such time"
    )
    time_zone: str | None = option(
        "--time-zone",
        section=_HOW,
        type=text,
        metavar="ZONE",
        help="that of --window and --freeze (default: UTC)",
    )
    no_windows: bool = switch("--no-windows", _HOW, "forget the windows and freezes")
    on_failure: str | None = option(
        "--on-failure",
        section=_HOW,
        choices=list(FAILURE_ACTIONS),
        help="what to do when the rollout fails (default: rollback)",
    )
    max_removal: int | str | None = option(
        "--max-removal",
        section=_HOW,
        type=count_or_percent,
        metavar="N|N%",
        help="removal from more clusters than this needs confirmation (default: 50%%)",
    )
    deletion: str | None = option(
        "--deletion",
        section=_HOW,
        choices=list(DELETION_POLICIES),
        help="which objects may be deleted (default: own)",
    )
    health_rules: list[tuple[str, str]] = _rule_option(
        "--health-rule", "objects of this kind are healthy when the expression over `object` is true"
    )
    failure_rules: list[tuple[str, str]] = _rule_option("--failure-rule", "and have failed when this one is")
    no_health_rules: bool = switch("--no-health-rules", _HOW, "forget the release's health and failure rules")
