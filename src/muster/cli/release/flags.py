"""The options that say what a release holds, where it goes and how, and the request that they make."""

import argparse
import re
from typing import TYPE_CHECKING, Any

from muster.cli.options import LegacyOptions, Parser, add_hub, count, names, seconds, text
from muster.cli.output import note
from muster.errors import UsageError

if TYPE_CHECKING:
    from muster.admin.releases.record import Request
    from muster.api.release import Patch, Targets
    from muster.kube.client import Client
    from muster.manifests.manifest import Manifest

Sources = tuple[list["Manifest"], list["Patch"]]

_SHARE = re.compile(r"(100|[0-9]{1,2})%|[0-9]{1,9}")
_DELETIONS = {"own": "Own", "everything": "Everything", "nothing": "Nothing"}
_FAILURE_ACTIONS = {"rollback": "RollBack", "halt": "Halt"}


def add_release(parser: Parser, about: str = "the name given to apply") -> None:
    parser.add_argument("name", metavar="NAME", help=about)
    parser.add_argument(
        "--release-namespace",
        type=text,
        default="muster",
        metavar="NS",
        help="where on the hub (default: muster)",
    )
    add_hub(parser)


def add_sources(parser: Parser) -> None:
    add = parser.add_argument_group("what").add_argument
    files: dict[str, Any] = {"metavar": "PATH", "type": text, "nargs": "+", "action": "extend", "default": []}
    several: dict[str, Any] = {"type": text, "action": "append", "default": []}
    add(
        "-f", "--filename", dest="paths", help="YAML or JSON files, folders, or - for standard input", **files
    )
    add("-k", "--kustomize", metavar="FOLDER", help="a folder with a kustomization", **several)
    add(
        "--chart",
        type=text,
        metavar="CHART",
        help="a helm chart: a folder, an archive, REPO/NAME or an address",
    )
    add("--chart-version", type=text, metavar="VERSION", help="its version, if it comes from a repository")
    add("--values", metavar="FILE", help="values for the chart", **several)
    add("--set", metavar="KEY=VALUE", help="a value for the chart", **several)
    add("--patch", dest="patches", help="files of patches for some clusters", **files)
    add("-n", "--namespace", type=text, metavar="NS", help="for objects that name none (default: default)")
    add("--create-namespace", action="store_true", help="create it if need be; it is never deleted")


def add_targets(parser: Parser, *, scheduled: bool = True) -> None:
    group = parser.add_argument_group("where")
    one = group.add_mutually_exclusive_group().add_argument
    one("--clusters", type=names, action="extend", metavar="A,B", help="only these (default: all)")
    one("-l", "--selector", type=text, metavar="LABELS", help="only clusters with these labels")
    if scheduled:
        add = group.add_argument
        one("--placement", type=text, metavar="NAME", help="the clusters that this Placement chooses")
        add("--count", type=count, metavar="N", help="only so many of them")
        add("--spread", type=text, metavar="LABEL", help="spread the count over this label's values")
        add(
            "--failover",
            type=_duration,
            metavar="TIME",
            help="replace a cluster that is unreachable this long",
        )
        add("--prune", action="store_true", help="remove it from clusters that the targets no longer include")


def add_rollout(parser: Parser) -> None:
    add = parser.add_argument_group("how (the release remembers these)").add_argument
    add("--canary", type=text, metavar="N|N%|LABELS", help="the clusters that go first")
    add("--waves", type=text, metavar="N|N%|LABEL", help="then so many at a time, or each value of a label")
    add("--approval", action="store_true", help="wait for `muster approve` after the canary")
    add("--no-stages", action="store_true", help="forget the canary, waves and approval")
    add("--soak", type=_duration, metavar="TIME", help="how long each wave must stay healthy (0)")
    add("--deadline", type=_duration, metavar="TIME", help="how long a cluster may take to be healthy (10m)")
    add("--max-failures", type=_share, metavar="N|N%", help="the failed clusters to bear in each wave (0)")
    add("--on-failure", choices=list(_FAILURE_ACTIONS), help="(default: rollback)")
    add(
        "--max-removal",
        type=_share,
        metavar="N|N%",
        help="removal from more clusters needs confirming (50%%)",
    )
    add("--deletion", choices=list(_DELETIONS), help="what may be deleted (default: own)")


def read_sources(options: LegacyOptions) -> Sources:
    """Outside the event loop, as helm may have to be fetched."""
    from muster.admin.releases.patch_files import read_patches
    from muster.api.cluster import check_label_name
    from muster.sources.files import read_manifests
    from muster.sources.render import from_chart, from_kustomize

    check_label_name(options.name, "application")
    if not (options.paths or options.kustomize or options.chart):
        raise UsageError("say what to deliver, with -f, -k or --chart")
    if (options.values or options.set or options.chart_version) and not options.chart:
        raise UsageError("--values, --set and --chart-version need --chart")
    manifests = read_manifests(options.paths) if options.paths else []
    manifests += [each for folder in options.kustomize for each in from_kustomize(folder)]
    if options.chart:
        rendered, notes = from_chart(
            options.name,
            options.chart,
            options.namespace or "default",
            values=options.values,
            settings=options.set,
            version=options.chart_version,
        )
        manifests += rendered
        for each in notes:
            note(each)
    return manifests, read_patches(options.patches)


def read_targets(options: LegacyOptions) -> "Targets":
    from muster.admin.releases.targets import parse_selector
    from muster.api.release import Targets
    from muster.errors import MusterError
    from muster.releases.targets import check

    if options.count == 0:
        raise UsageError("--count must be at least 1")
    selector = parse_selector(options.selector) if options.selector else None
    clusters = sorted(set(options.clusters or ()))
    targets = Targets(
        clusters, selector, options.count, options.spread or "", options.placement or "", options.failover
    )
    try:
        check(targets)
    except MusterError as error:
        raise UsageError(str(error)) from None
    if options.spread:
        parse_selector(options.spread)
    return targets


def read_rollout(options: LegacyOptions) -> dict[str, Any]:
    """The fields of the release's rollout that the options set."""
    from muster.admin.releases.targets import parse_selector
    from muster.api.release import Stage

    canary, waves = options.canary, options.waves
    if options.no_stages and (canary or waves or options.approval):
        raise UsageError("--no-stages cannot go with --canary, --waves or --approval")
    if options.approval and not canary:
        raise UsageError("--approval comes after a canary; add --canary")
    stages = []
    if canary:
        size = _amount(canary, "--canary")
        stages.append(Stage("canary", None if size else parse_selector(canary), size, max_failures=0))
    if waves or options.approval:
        size = waves and _amount(waves, "--waves")
        label = "" if size or not waves else waves
        if label and [(x.key, x.operator) for x in parse_selector(label).match_expressions] != [
            (label, "Exists")
        ]:
            raise UsageError(f"--waves takes a count, a percentage or a label's name, not {label!r}")
        stages.append(Stage("wave" if waves else "rest", None, None, size or None, label, options.approval))
    settings = {
        "stages": stages if stages or options.no_stages else None,
        "soak": options.soak,
        "deadline": options.deadline,
        "max_failures": options.max_failures,
        "on_failure": _FAILURE_ACTIONS.get(options.on_failure),
    }
    return {key: value for key, value in settings.items() if value is not None}


async def read_request(
    hub: "Client",
    options: LegacyOptions,
    sources: Sources,
    targets: "Targets",
    **more: Any,
) -> "Request":
    """Checks the content and the targets. Nothing is written."""
    from muster.admin.releases.record import Request
    from muster.admin.releases.targets import select
    from muster.kube.discovery import Discovery
    from muster.releases.content import PackedContent, make_content
    from muster.releases.variants import Variants

    manifests, patches = sources
    content = await make_content(
        manifests,
        Discovery(hub),
        options.namespace or "",
        create_namespace=options.create_namespace,
        patches=patches,
    )
    if named := [name for patch in patches for name in patch.clusters]:
        await select(hub, named)
    chart = [" ".join(filter(None, ("chart", options.chart, options.chart_version)))] if options.chart else []
    source = ", ".join(
        [*(x if x != "-" else "standard input" for x in options.paths), *options.kustomize, *chart]
    )
    variants = Variants(PackedContent.of(content))
    return Request(
        options.name, options.release_namespace, variants, source, targets, prune=options.prune, **more
    )


def deletion_policy(options: LegacyOptions) -> Any:
    return _DELETIONS.get(options.deletion)


def _amount(value: str, option: str) -> int | str | None:
    """None if the value is not meant as a number."""
    if not re.fullmatch(r"[-+.0-9]+%?", value):
        return None
    if not _SHARE.fullmatch(value) or not int(value.rstrip("%")):
        raise UsageError(f"{option} {value} is no count of 1 or more, and no percentage from 1% to 100%")
    return _share(value)


def _share(value: str) -> int | str:
    if not _SHARE.fullmatch(value):
        raise argparse.ArgumentTypeError(f"{value!r} is no count, and no percentage up to 100%")
    return value if value.endswith("%") else int(value)


def _duration(value: str) -> str:
    length = seconds(value)
    return value if re.fullmatch(r"([0-9]+[smhd])+", value) else f"{length:.3f}".rstrip("0").rstrip(".") + "s"
