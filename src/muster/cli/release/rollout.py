"""Reads the options of apply that say how a revision is rolled out."""

import argparse
import re
from typing import Any

from muster.admin.releases.carry_over import HealthRuleChanges
from muster.api.gates import Gate, HttpGate, PrometheusGate, Window
from muster.api.release import Stage
from muster.cli.release import rollout_flags as flags
from muster.cli.release.flags import spec_duration
from muster.cli.release.rollout_flags import RolloutOptions
from muster.errors import MusterError, UsageError
from muster.kube.selectors import parse_selector
from muster.releases import gates, windows
from muster.sources.files import read_manifests


def read_health_rules(options: RolloutOptions) -> HealthRuleChanges:
    return HealthRuleChanges(dict(options.health_rules), dict(options.failure_rules), options.no_health_rules)


def read_rollout(options: RolloutOptions, follows: bool = False) -> dict[str, Any]:
    """The fields of spec.rollout that the options set."""
    approval = options.approval and (options.canary is not None or not follows)
    if options.no_stages and (options.canary or options.waves or approval):
        raise UsageError("--no-stages cannot go with --canary, --waves or --approval")
    if approval and not options.canary:
        raise UsageError("--approval comes after a canary; add --canary, or --follows")
    stages = [_canary_stage(options.canary)] if options.canary else []
    if options.waves:
        stages.append(_wave_stage(options.waves, approval))
    elif approval:
        stages.append(Stage("rest", approval=True))
    settings = {
        "stages": stages if stages or options.no_stages else None,
        "soak": options.soak,
        "deadline": options.deadline,
        "max_failures": options.max_failures,
        "test": options.test,
        "gates": _gates(options),
        "windows": _windows(options),
        "on_failure": options.on_failure and flags.FAILURE_ACTIONS[options.on_failure],
    }
    return {field: value for field, value in settings.items() if value is not None}


def _canary_stage(value: str) -> Stage:
    size = _stage_size(value, "--canary")
    return Stage("canary", None if size else parse_selector(value), size, max_failures=0)


def _wave_stage(value: str, approval: bool) -> Stage:
    if size := _stage_size(value, "--waves"):
        return Stage("wave", wave_size=size, approval=approval)
    if [(term.key, term.operator) for term in parse_selector(value).match_expressions] != [(value, "Exists")]:
        raise UsageError(f"--waves takes a count, a percentage or a label's name, not {value!r}")
    return Stage("wave", wave_label=value, approval=approval)


def _stage_size(value: str, flag: str) -> int | str | None:
    """None if the value is not meant as a number."""
    if not re.fullmatch(r"[-+.0-9]+%?", value):
        return None
    if not flags.COUNT_OR_PERCENT.fullmatch(value) or not int(value.rstrip("%")):
        raise UsageError(f"{flag} {value} is not a count of 1 or more, or a percentage from 1% to 100%")
    return flags.count_or_percent(value)


def _gates(options: RolloutOptions) -> list[Gate] | None:
    found = [Gate("http", http=HttpGate(url)) for (url,) in options.http_gates]
    found += [Gate("prometheus", _query(*given)) for given in options.prometheus_gates]
    found += [Gate("job", job=job.body) for paths in options.job_gates for job in read_manifests(paths)]
    if found and options.no_gates:
        raise UsageError("--no-gates cannot go with a gate")
    for number, gate in enumerate(found, 1):
        gate.name += f"-{number}" * (len(found) > 1)
        gates.check(gate)
    return found if found or options.no_gates else None


def _query(url: str, query: str, bounds: str) -> PrometheusGate:
    parts = [
        re.fullmatch(r" *(min|max)=([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d\d?)?) *", part)
        for part in bounds.split(",")
    ]
    if not all(parts):
        raise UsageError(f"--gate-prometheus takes a bound like max=0.01 or min=1,max=5, not {bounds!r}")
    given = {part[1]: float(part[2]) for part in parts if part}
    return PrometheusGate(url, query, given.get("min"), given.get("max"))


def _windows(options: RolloutOptions) -> list[Window] | None:
    zone = options.time_zone or "UTC"
    try:
        found = [Window(cron, spec_duration(time), zone) for cron, time in options.windows]
        found += [Window(cron, spec_duration(time), zone, "Deny") for cron, time in options.freezes]
        for window in found:
            windows.check(window)
    except (MusterError, argparse.ArgumentTypeError) as error:
        raise UsageError(str(error)) from None
    if (found and options.no_windows) or (options.time_zone and not found):
        raise UsageError("--time-zone needs --window or --freeze, and --no-windows cannot go with them")
    return found if found or options.no_windows else None
