"""Words what apply or diff has kept from the release because it was not given. Values are never shown."""

from muster.admin.releases.record import ReleaseRequest
from muster.api.meta import LabelSelector, Requirement
from muster.cli.release.flags import RequestOptions
from muster.text import listed


def describe_kept_settings(options: RequestOptions, request: ReleaseRequest) -> str:
    """Empty if all that was kept is the default anyway."""
    targets, inputs, patches = request.targets, request.inputs, len(request.content.content.patches)
    settings = [
        (options.clusters, targets.clusters and f"--clusters {listed(targets.clusters, separator=',')}"),
        (options.selector, targets.selector and f"-l {_selector_text(targets.selector)}"),
        (options.placement, targets.placement and f"--placement {targets.placement}"),
        (None, targets.exclude and f"the exclusion of {listed(targets.exclude)}"),
        (options.count, targets.count and f"--count {targets.count}"),
        (options.spread, targets.spread and f"--spread {targets.spread}"),
        (options.failover, targets.failover_after and f"--failover {targets.failover_after}"),
        (options.namespace, inputs.namespace not in ("", "default") and f"-n {inputs.namespace}"),
        (options.create_namespace, inputs.create_namespace and "--create-namespace"),
        (options.gives_values, options.chart and inputs.values and "the chart's values"),
        (options.patches, patches and f"{patches} {'patch' if patches == 1 else 'patches'}"),
    ]
    return ", ".join(str(text) for given, text in settings if text and not given)


def _selector_text(selector: LabelSelector) -> str:
    labels = [f"{key}={value}" for key, value in selector.match_labels.items()]
    return ",".join([*labels, *map(_requirement_text, selector.match_expressions)])


def _requirement_text(requirement: Requirement) -> str:
    key, values = requirement.key, requirement.values
    if not values:
        return key if requirement.operator == "Exists" else f"!{key}"
    if len(values) == 1:
        return f"{key}{'=' if requirement.operator == 'In' else '!='}{values[0]}"
    return f"{key} {requirement.operator.lower()} ({','.join(values)})"
