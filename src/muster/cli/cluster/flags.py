"""The options of the cluster commands, and the parts of a spec that they stand for."""

import argparse
import re
from typing import Any

from muster.cli.options import LegacyOptions, Parser, add_hub, add_timeout, names, pair, path, text
from muster.errors import UsageError

# Each is an option, its place in the spec, what it takes, and its help.
_PACKAGES = (
    ("--bundle", "packages.bundle", "WHERE", "from `muster node bundle`: a URL, or a path on the nodes"),
    ("--sha256", "packages.sha256", "HEX", "the bundle's checksum"),
)
_BUILD = (
    ("--endpoint", "controlPlaneEndpoint", "HOST:PORT", "your load balancer (default: a proxy on each node)"),
    ("--pod-cidr", "network.podCIDR", "RANGE", "(default: 10.244.0.0/16)"),
    ("--service-cidr", "network.serviceCIDR", "RANGE", "(default: 10.96.0.0/12)"),
    ("--mirror", "mirror", "HOST", "the registry that stands in for Kubernetes' own"),
    ("--image-repository", "imageRepository", "HOST", "kubeadm's (default: the mirror)"),
    ("--hub-server", "hub.server", "URL", "the hub's API server, as the nodes see it"),
    ("--agent-image", "hub.agentImage", "IMAGE", "run the cluster's agent from it, not as a systemd unit"),
    ("--backup-every", "backup.every", "TIME", "take a snapshot of etcd this often"),
)


def version(value: str) -> str:
    if not re.fullmatch(r"v?1\.[0-9]{1,3}\.[0-9]{1,3}", value):
        raise argparse.ArgumentTypeError(f"{value!r} is not a whole version of Kubernetes, such as 1.34.3")
    return value.removeprefix("v")


def add_name(parser: Parser) -> Parser:
    parser.add_argument("name", type=text, metavar="NAME", help="the cluster")
    add_hub(parser)
    return parser


def add_running(parser: Parser) -> Parser:
    parser.add_argument(
        "--dry-run", action="store_true", help="check it and print its steps, and change nothing"
    )
    parser.add_argument("--no-wait", dest="wait", action="store_false", help="return once it is asked for")
    add_timeout(parser, "2h")
    return add_name(parser)


def add_nodes(parser: Parser, flag: str, help: str) -> None:
    parser.add_argument(flag, type=names, action="extend", default=[], metavar="A,B", help=help)


def add_draining(parser: Parser) -> None:
    parser.add_argument("--force-drain", action="store_true", help="also delete pods that have no controller")


def add_packages(parser: Parser) -> None:
    _add_fields(parser, _PACKAGES)


def add_build(parser: Parser) -> None:
    parser.add_argument(
        "-f", "--filename", type=path, metavar="FILE", help="a KubeadmCluster, which options add to"
    )
    parser.add_argument(
        "--version", type=version, help="of Kubernetes (default: the one that `muster up` runs)"
    )
    add_nodes(parser, "--control-plane", "one, three or five nodes")
    add_nodes(parser, "--workers", "more nodes; with none, pods run on the control plane")
    _add_fields(parser, (*_PACKAGES, *_BUILD))
    parser.add_argument("--mirror-plain-http", action="store_true", help="the mirror has no TLS")
    parser.add_argument(
        "--cni", type=text, nargs="+", metavar="PATH", help="manifests of a CNI (default: the bridge plugin)"
    )
    parser.add_argument(
        "--label", type=pair, action="append", default=[], metavar="KEY=VALUE", help="on the hub; repeatable"
    )


def built_spec(options: LegacyOptions, spec: dict[str, Any]) -> dict[str, Any]:
    values = {place: getattr(options, place) for _, place, _, _ in (*_PACKAGES, *_BUILD)}
    values |= {"version": options.version, "controlPlane": options.control_plane, "workers": options.workers}
    values |= {"mirrorPlainHTTP": options.mirror_plain_http, "hub.labels": dict(options.label)}
    for place, value in values.items():
        if value:
            put(spec, place, value)
    if not spec.get("controlPlane"):
        raise UsageError(
            "name the control-plane nodes with --control-plane; `muster node list` shows the nodes"
        )
    return spec


def put(spec: dict[str, Any], place: str, value: Any) -> None:
    above, _, key = place.rpartition(".")
    if above and not isinstance(spec.get(above) or {}, dict):
        raise UsageError(f"spec.{above} must be a mapping")
    if above:
        spec[above] = (spec.get(above) or {}) | {key: value}
    else:
        spec[key] = value


def _add_fields(parser: Parser, fields: tuple[tuple[str, str, str, str], ...]) -> None:
    for flag, place, metavar, help in fields:
        parser.add_argument(flag, dest=place, type=text, metavar=metavar, help=help)
