"""The options that several release commands share."""

import argparse
import re
from typing import Any

from muster.cli.common_flags import HubOptions
from muster.cli.options import Options, count, names, option, seconds, text

MAX_CLUSTERS_NAMED = 20
NO_CONTENT = "say what to deliver, with -f, -k, --chart, --source or --follows"

_WHAT, _WHERE = "what", "where"


def spec_duration(value: str) -> str:
    """A time in the notation of a Release's spec."""
    length = seconds(value)
    return value if re.fullmatch(r"([0-9]+[smhd])+", value) else f"{length:.3f}".rstrip("0").rstrip(".") + "s"


def _files_option(*flags: str, help: str) -> Any:
    return option(
        *flags, section=_WHAT, metavar="PATH", type=text, nargs="+", action="extend", default=[], help=help
    )


def _list_option(*flags: str, metavar: str, help: str) -> Any:
    return option(*flags, section=_WHAT, metavar=metavar, type=text, action="append", default=[], help=help)


def switch(flag: str, section: str, help: str, exclusive: str = "") -> Any:
    return option(flag, section=section, exclusive=exclusive, action="store_true", help=help)


def no_wait_option() -> Any:
    return option(
        "--no-wait", exclusive="wait", action="store_false", help="return once the hub has the request"
    )


def no_hooks_option() -> Any:
    return option(
        "--no-hooks", action="store_true", help="run no hooks, and do not wait for any that are running"
    )


class ReleaseNamespaceOptions(HubOptions):
    given_release_namespace: str | None = option(
        "--release-namespace",
        type=text,
        metavar="NS",
        help="the releases' namespace on the hub (default: your team's, else muster)",
    )
    _team = ""

    @property
    def release_namespace(self) -> str:
        """Read it once the hub's client is open."""
        return self.given_release_namespace or self._team or "muster"

    def team_candidates(self, given: str | None, in_context: str) -> list[str]:
        return super().team_candidates(None, self.given_release_namespace or in_context)

    def act_as(self, team: str) -> None:
        self._team = team


class ReleaseOptions(ReleaseNamespaceOptions):
    name: str = option(metavar="NAME", help="the release's name")


class ContentOptions(Options):
    paths: list[str] = _files_option(
        "-f", "--filename", help="YAML or JSON files, folders, or - for standard input"
    )
    kustomize: list[str] = _list_option(
        "-k", "--kustomize", metavar="FOLDER", help="a folder with a kustomization"
    )
    chart: str | None = option(
        "--chart",
        section=_WHAT,
        type=text,
        metavar="CHART",
        help="a helm chart: a folder, an archive, REPO/NAME, a URL, or a name in --source",
    )
    chart_version: str | None = option(
        "--chart-version",
        section=_WHAT,
        type=text,
        metavar="VERSION",
        help="the chart's version, if it comes from a repository",
    )
    source: str | None = option(
        "--source",
        section=_WHAT,
        type=text,
        metavar="NAME",
        help="a source, whose changes the hub ships from now on",
    )
    source_path: str | None = option(
        "--path",
        section=_WHAT,
        type=text,
        metavar="PATH",
        help="the manifests, kustomization or chart in the source",
    )
    follows: str | None = option(
        "--follows",
        section=_WHAT,
        exclusive="follows",
        type=text,
        metavar="RELEASE",
        help="ship what has passed in that release",
    )
    no_follows: bool = switch("--no-follows", _WHAT, "take the source's changes directly again", "follows")
    source_values: list[str] = _list_option(
        "--source-values", metavar="PATH", help="values in a file of the source"
    )
    values: list[str] = _list_option("--values", metavar="FILE", help="values for the chart")
    values_from: list[str] = _list_option(
        "--values-from",
        metavar="KIND/NAME[:KEY]",
        help="values in a secret or configmap in the release's namespace on the hub",
    )
    values_for: list[list[str]] = option(
        "--values-for",
        section=_WHAT,
        metavar=("LABELS", "FILE"),
        type=text,
        nargs=2,
        action="append",
        default=[],
        help="values for the clusters with these labels",
    )
    set_values: list[str] = _list_option("--set", metavar="KEY=VALUE", help="a value for the chart")
    set_strings: list[str] = _list_option(
        "--set-string", metavar="KEY=VALUE", help="a value that stays a string"
    )
    set_files: list[str] = _list_option(
        "--set-file", metavar="KEY=FILE", help="a value that is a file's content"
    )
    rerender: bool = switch(
        "--rerender", _WHAT, "render the chart, or ship the source, again although nothing has changed"
    )
    skip_schema_validation: bool = switch(
        "--skip-schema-validation", _WHAT, "do not check the values against the chart's schema"
    )
    reset_values: bool = switch(
        "--reset-values", _WHAT, "forget the release's values, and use the chart's own"
    )
    patches: list[str] = _files_option("--patch", help="files of per-cluster patches")
    no_patches: bool = switch("--no-patches", _WHAT, "forget the release's patches")
    namespace: str | None = option(
        "-n",
        "--namespace",
        section=_WHAT,
        type=text,
        metavar="NS",
        help="the namespace for objects that have none (default: the release's, or default)",
    )
    create_namespace: bool | None = option(
        "--create-namespace",
        section=_WHAT,
        action=argparse.BooleanOptionalAction,
        help="create that namespace if it is missing; it is never deleted",
    )

    @property
    def has_local_content(self) -> bool:
        return bool(self.paths or self.kustomize or (self.chart and not self.source))

    @property
    def gives_values(self) -> bool:
        return any(
            (
                self.values,
                self.source_values,
                self.values_from,
                self.values_for,
                self.set_values,
                self.set_strings,
                self.set_files,
            )
        )


class ClusterOptions(Options):
    clusters: list[str] | None = option(
        "--clusters",
        section=_WHERE,
        exclusive="targets",
        type=names,
        action="extend",
        metavar="A,B",
        help="only these clusters",
    )
    selector: str | None = option(
        "-l",
        "--selector",
        section=_WHERE,
        exclusive="targets",
        type=text,
        metavar="LABELS",
        help="only clusters with these labels",
    )


class SchedulingOptions(Options):
    all_clusters: bool = switch(
        "--all-clusters", _WHERE, "every cluster, which is the default only for a new release", "targets"
    )
    placement: str | None = option(
        "--placement",
        section=_WHERE,
        exclusive="targets",
        type=text,
        metavar="NAME",
        help="the clusters that this Placement selects",
    )
    count: int | None = option(
        "--count",
        section=_WHERE,
        exclusive="count",
        type=count,
        metavar="N",
        help="only this many of the clusters",
    )
    no_count: bool = switch("--no-count", _WHERE, "forget the count, and use all that match", "count")
    spread: str | None = option(
        "--spread",
        section=_WHERE,
        exclusive="spread",
        type=text,
        metavar="LABEL",
        help="spread the count over this label's values",
    )
    no_spread: bool = switch("--no-spread", _WHERE, "forget the spread", "spread")
    failover: str | None = option(
        "--failover",
        section=_WHERE,
        exclusive="failover",
        type=spec_duration,
        metavar="TIME",
        help="replace a cluster that is unreachable for this long",
    )
    no_failover: bool = switch("--no-failover", _WHERE, "forget the failover", "failover")
    prune: bool = option(
        "--prune",
        section=_WHERE,
        action="store_true",
        help="remove the release from clusters that are not among the targets",
    )


class RequestOptions(ContentOptions, ClusterOptions, SchedulingOptions, ReleaseOptions):
    """What a release contains and where it goes, for apply and diff."""


class RevisionOptions(Options):
    """For the commands that start a new revision and wait for it."""

    replace: bool = option(
        "--replace", action="store_true", help="recreate objects to change their immutable fields"
    )
    no_hooks: bool = no_hooks_option()
    wait: bool = no_wait_option()
    wait_healthy: bool = option(
        "--wait-healthy",
        exclusive="wait",
        action="store_true",
        help="wait until it is healthy and not just applied, as a rollout with stages does",
    )
    timeout: float | None = option(
        "--timeout",
        type=seconds,
        metavar="TIME",
        help="how long to wait (default: 2m, or 30m for health, a chart or hooks)",
    )
