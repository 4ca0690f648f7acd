"""Which clusters a command means. All are checked before anything is sent to any."""

import re
from collections.abc import Mapping, Sequence

from muster.api.cluster import CLUSTERS, ManagedCluster
from muster.api.meta import LabelSelector, Requirement
from muster.errors import MusterError, UsageError
from muster.kube.client import Client
from muster.kube.selectors import SelectorError, matcher
from muster.runtime.tasks import map_concurrently

_TERM = re.compile(
    r"!\s*(?P<absent>[^\s!=()]+)|(?P<key>[^\s!=()]+)"
    r"(?:\s*(?P<sign>==?|!=)\s*(?P<value>\S*)|\s+(?P<word>in|notin)\s*\((?P<values>[^()]*)\))?"
)


def parse_selector(text: str) -> LabelSelector:
    """From kubectl's notation."""
    requirements = []
    for part in re.split(r",(?![^()]*\))", text):
        if not (term := _TERM.fullmatch(part.strip())):
            raise UsageError(f"{text!r} is not a label selector; write it like env=prod,region in (eu,us)")
        if term["sign"] or term["word"]:
            operator = "NotIn" if term["sign"] == "!=" or term["word"] == "notin" else "In"
            values = [term["value"]] if term["sign"] else [x.strip() for x in term["values"].split(",")]
            requirements.append(Requirement(term["key"], operator, values))
        else:
            requirements.append(
                Requirement(term["absent"] or term["key"], "DoesNotExist" if term["absent"] else "Exists")
            )
    return _checked(LabelSelector(match_expressions=requirements))


async def label(hub: Client, clusters: Sequence[ManagedCluster], changes: Mapping[str, str | None]) -> None:
    """None removes a label."""
    _checked(LabelSelector({key: value or "" for key, value in changes.items()}))
    await map_concurrently(
        lambda cluster: hub.patch(CLUSTERS, cluster.name, "", {"metadata": {"labels": changes}}), clusters
    )


def _checked(selector: LabelSelector) -> LabelSelector:
    try:
        matcher(selector)
    except SelectorError as error:
        raise UsageError(str(error)) from None
    return selector


async def select(hub: Client, names: Sequence[str] | None = None, selector: str = "") -> list[ManagedCluster]:
    """The named clusters, or those that match the label selector, or all."""
    found = {cluster.name: cluster for cluster in await hub.list(CLUSTERS, labels=selector)}
    if missing := [name for name in names or () if name not in found]:
        raise MusterError(
            f"there is no cluster {', '.join(missing)}, so nothing was done; see `muster get clusters`"
        )
    if selector and not found:
        raise MusterError(f"no cluster has the labels {selector}")
    return [found[name] for name in sorted(found if names is None else set(names))]


def why_not(cluster: ManagedCluster) -> str:
    """Why a cluster cannot be given work, or nothing if it can."""
    if cluster.deleting:
        return "is being removed"
    if not cluster.spec.hub_accepts_client:
        return f"is not accepted; run `muster accept {cluster.name}`"
    return (
        ""
        if cluster.takes_work
        else f"is not set up on the hub; see `muster describe cluster {cluster.name}`"
    )


async def able(
    hub: Client, names: Sequence[str] | None = None, selector: str = ""
) -> tuple[list[ManagedCluster], list[ManagedCluster]]:
    """The selected clusters that can take work, and those that cannot. A named one must be able to."""
    selected = await select(hub, names, selector)
    unable = [cluster for cluster in selected if why_not(cluster)]
    if unable and (names is not None or len(unable) == len(selected)):
        raise MusterError(f"nothing was sent, because {unable[0].name} {why_not(unable[0])}")
    if not selected:
        raise MusterError("the hub has no clusters; add one with `muster join`")
    return [cluster for cluster in selected if not why_not(cluster)], unable
