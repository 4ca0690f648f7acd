"""operator, upgrade and uninstall, and what init and join do with --image."""

import io
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

from muster.cli.options import (
    Commands,
    LegacyOptions,
    Parser,
    add_kubeconfig,
    add_timeout,
    command,
    count,
    path,
    text,
)
from muster.cli.output import note, say
from muster.errors import MusterError, UsageError

_NEED_IMAGE = "pull_secret", "managed_kubeconfig", "any_kind", "no_wait"


def register(commands: Commands) -> None:
    from muster.cli.service.commands import add_process  # That module imports this one.

    examples = """
        muster operator cluster-manager --kubeconfig hub.kubeconfig
        muster operator klusterlet --image registry.example.com/muster:1.0
    """
    parser = command(commands, "operator", operator, examples)
    parser.add_argument("side", choices=["cluster-manager", "klusterlet"], help="which one")
    add_kubeconfig(parser, "its cluster (default: $KUBECONFIG, else the pod's account)")
    parser.add_argument(
        "--image",
        type=text,
        metavar="REF",
        help="for objects that name none of Muster's (default: $MUSTER_IMAGE)",
    )
    parser.add_argument(
        "--namespace",
        metavar="NS",
        type=text,
        help="of its lease and the pull secret (default: $POD_NAMESPACE, else open-cluster-management)",
    )
    parser.add_argument(
        "--deployment-replicas",
        type=count,
        metavar="N",
        help="(default: 3 with several control-plane nodes, else 1)",
    )
    parser.add_argument(
        "--control-plane-label", type=text, metavar="KEY", help="the label that marks those nodes"
    )
    parser.add_argument(
        "--enable-sync-labels", action="store_true", help="copy an object's labels to what it makes"
    )
    parser.add_argument(
        "--disable-addon-namespace", action="store_true", help="do not create the add-ons' namespace"
    )
    add_process(parser)

    examples = """
        muster upgrade hub --kubeconfig hub.kubeconfig --image registry.example.com/muster:1.1
        muster upgrade agent --kubeconfig edge1.kubeconfig --image registry.example.com/muster:1.1
    """
    parser = command(commands, "upgrade", upgrade, examples)
    _add_side(parser)
    parser.add_argument("--image", type=text, metavar="REF", required=True, help="the image to run")
    add_timeout(parser, "5m")

    parser = command(commands, "uninstall", uninstall, "muster uninstall agent --kubeconfig edge1.kubeconfig")
    _add_side(parser)
    parser.add_argument("--name", type=text, help="the ClusterManager or Klusterlet, if not the usual one")
    parser.add_argument("--keep-objects", action="store_true", help="go on although the cluster has works")
    parser.add_argument("--keep-operator", action="store_true", help="remove only the hub or agent")
    add_timeout(parser, "5m")


def _add_side(parser: Parser) -> None:
    parser.add_argument("side", choices=["hub", "agent"], help="which one")
    add_kubeconfig(parser, "the cluster that it runs on (default: $KUBECONFIG, else ~/.kube/config)")


def add_image(parser: Parser, runs: str) -> None:
    parser.add_argument(
        "--image", type=text, metavar="REF", help=f"install an operator that runs the {runs} from it"
    )
    parser.add_argument(
        "--pull-secret", type=path, metavar="FILE", help="a Docker config.json for that image"
    )
    parser.add_argument("-o", "--output", choices=["yaml"], help="print the manifests, and apply nothing")
    add_timeout(parser, "5m")
    parser.add_argument("--no-wait", action="store_true", help="return once the manifests are applied")
    if runs == "agent":
        parser.add_argument("--any-kind", action="store_true", help="let works hold objects of any kind")
        parser.add_argument(
            "--managed-kubeconfig",
            type=path,
            metavar="FILE",
            help="join this cluster instead, with its agent hosted on the other",
        )


def refuse_without_image(options: LegacyOptions) -> None:
    if given := [name for name in _NEED_IMAGE if getattr(options, name, None)]:
        raise UsageError(f"--{given[0].replace('_', '-')} goes with --image")


def operator(options: LegacyOptions) -> None:
    """Run an operator, which installs a hub from a ClusterManager or an agent from a Klusterlet."""
    from muster.api.cluster import HUB_NAMESPACE
    from muster.cli.connect import find_server
    from muster.install.operators import AGENT, HUB, IMAGE_VARIABLE, NAMESPACE_VARIABLE
    from muster.install.pods import LOCAL_IMAGE
    from muster.operator.service import Operator
    from muster.operator.settings import CONTROL_PLANE_LABELS, OperatorSettings
    from muster.runtime import logs
    from muster.runtime.process import run_service

    label = options.control_plane_label
    settings = OperatorSettings(
        image=options.image or os.environ.get(IMAGE_VARIABLE) or LOCAL_IMAGE,
        namespace=options.namespace or os.environ.get(NAMESPACE_VARIABLE) or HUB_NAMESPACE,
        leader_election=options.leader_election,
        replicas=options.deployment_replicas,
        control_plane_labels=(label.removesuffix("="),) if label else CONTROL_PLANE_LABELS,
        sync_labels=options.enable_sync_labels,
        addon_namespace=not options.disable_addon_namespace,
        check_command=check_command,
    )
    side = HUB if options.side == HUB.name else AGENT
    logs.configure(options.log_level, options.log_format)
    run_service(
        lambda: Operator(find_server(options, in_cluster=True), side, settings), options.health_address
    )


def check_command(words: list[str]) -> None:
    from muster.cli.main import parser

    with redirect_stderr(io.StringIO()) as complaint, redirect_stdout(io.StringIO()):
        try:
            parser().parse_args(words)
        except SystemExit:
            cause = complaint.getvalue().partition("\n")[0].removeprefix("muster: ")
            raise UsageError(cause or "with these options the command only prints its help") from None


async def init(options: LegacyOptions) -> None:
    from muster.admin.operators.lifecycle import Operation
    from muster.cli.connect import find_hub
    from muster.install.operators import HUB, init_manifests
    from muster.install.setup import hub_manifests
    from muster.kube.client import Client

    if not options.image:
        return _print(hub_manifests(options.joinable_sets or ()))
    manifests = init_manifests(
        options.image, joinable_sets=options.joinable_sets, pull_secret=pull_secret_of(options)
    )
    if options.output:
        return _print(manifests)
    async with Client(find_hub(options)) as client:
        await Operation(client, HUB, options.timeout, note).install(manifests, wait=not options.no_wait)
        state = "is being installed" if options.no_wait else "is running"
        say(f"The hub {state} on {client.server}. `muster token` prints a token for clusters to join with.")


async def join(options: LegacyOptions, bootstrap: bytes | None) -> None:
    from muster.admin.operators.lifecycle import Operation, earlier_choices
    from muster.api.conditions import find
    from muster.api.klusterlet import HUB_CONNECTION
    from muster.cli.connect import find_server
    from muster.install.operators import AGENT, join_manifests
    from muster.kube.client import Client

    bootstrap = bootstrap or await _local_bootstrap(options)
    _require_reachable(bootstrap, "the token", "get one with `muster token --server URL`")
    managed = _self_contained(options.managed_kubeconfig) if options.managed_kubeconfig else b""
    choices = {"managed": managed, "any_kind": options.any_kind, "pull_secret": pull_secret_of(options)}
    manifests = join_manifests(options.image, options.name, bootstrap, **choices)
    if options.output:
        note("These manifests hold a credential for the hub. Encrypt the Secrets before you commit them.")
        return _print(manifests)
    async with Client(find_server(options)) as client:
        if not managed:
            choices |= await earlier_choices(client, options.name)
            manifests = join_manifests(options.image, options.name, bootstrap, **choices)
        obj = await Operation(client, AGENT, options.timeout, note).install(
            manifests, wait=not options.no_wait
        )
    link = find(obj.status.conditions, HUB_CONNECTION) if obj.status else None
    if link and link.status == "False" and not options.no_wait:
        say(f"{options.name} has joined, and its agent is running.")
    else:
        state = "will ask" if options.no_wait else "has asked"
        say(f"{options.name} {state} to join. On the hub, run: muster accept {options.name}")


async def upgrade(options: LegacyOptions) -> None:
    """Roll an operator, and then its hub or agents, to another image.

    An old pod stops only once its successor is ready.
    """
    from muster.admin.operators.lifecycle import Operation
    from muster.cli.connect import find_server
    from muster.install.operators import SIDES
    from muster.install.pods import check_image
    from muster.kube.client import Client

    check_image(options.image)
    async with Client(find_server(options)) as client:
        names = await Operation(client, SIDES[options.side], options.timeout, note).upgrade(options.image)
    say(f"Now running {options.image}: {', '.join(['the operator', *names])}.")


async def uninstall(options: LegacyOptions) -> None:
    """Remove a hub or an agent that an operator runs, and then the operator.

    The CRDs stay. It refuses while the hub has clusters, or the cluster has works.
    """
    from muster.admin.operators.lifecycle import Operation
    from muster.cli.connect import find_server
    from muster.install.operators import SIDES
    from muster.kube.client import Client

    side = SIDES[options.side]
    async with Client(find_server(options, in_cluster=options.keep_operator)) as client:
        await Operation(client, side, options.timeout, note).uninstall(
            options.name or side.name, keep_objects=options.keep_objects, keep_operator=options.keep_operator
        )
        say(f"The {side.runs} is removed from {client.server}. Its CRDs stay.")


def _print(manifests: Sequence[dict[str, Any]]) -> None:
    from muster.formats import yaml

    sys.stdout.write("".join(f"---\n{yaml.dump(each)}" for each in manifests))


def pull_secret_of(options: LegacyOptions) -> bytes:
    """Only the logins: the rest of such a file is of no use in a cluster."""
    import json

    from muster.formats import yaml
    from muster.kube import kubeconfig

    if not options.pull_secret:
        return b""
    config = yaml.load(kubeconfig.read_file(options.pull_secret, "pull secret"), str(options.pull_secret))
    auths = config.get("auths") if isinstance(config, dict) else None
    logins = {
        registry: entry
        for registry, entry in (auths.items() if isinstance(auths, dict) else ())
        if isinstance(entry, dict) and (entry.get("auth") or entry.get("password"))
    }
    if not logins:
        raise MusterError(
            f"{options.pull_secret} has no login under `auths`; a cluster cannot use a credential helper's"
        )
    return json.dumps({"auths": logins}).encode()


def _self_contained(file: Path) -> bytes:
    """The current context alone, with the files that it names read in."""
    from muster.kube import kubeconfig

    found = kubeconfig.load([file])
    if found.plugin or found.headers:
        raise MusterError(f"{file} has to work in a pod, so its user needs a plain token or a certificate")

    def read(value: bytes | Path) -> bytes:
        return kubeconfig.read_file(value, "credential") if isinstance(value, Path) else value

    user = {
        "client-certificate-data": kubeconfig.encode(read(found.certificate)),
        "client-key-data": kubeconfig.encode(read(found.key)),
        "token": read(found.token).decode().strip() if isinstance(found.token, Path) else found.token,
    }
    config = kubeconfig.render(found, {key: value for key, value in user.items() if value})
    _require_reachable(config, str(file), "give the cluster's address on the network")
    return config


def _require_reachable(config: bytes, source: str, cure: str) -> None:
    from urllib.parse import urlsplit

    from muster.kube import kubeconfig

    server = kubeconfig.parse(config, source).server
    if (host := urlsplit(server).hostname or "") in ("localhost", "::1") or host.startswith("127."):
        raise MusterError(f"{source} names {server}, which a pod cannot reach; {cure}")


async def _local_bootstrap(options: LegacyOptions) -> bytes:
    from muster.admin.membership import tokens
    from muster.kube import kubeconfig
    from muster.kube.client import Client
    from muster.local.folder import FleetFolder

    folder = FleetFolder(options.dir)
    if folder.supervisor() is None:
        raise UsageError(
            "--image needs --token, from `muster token` on the hub, unless a local fleet is running"
        )
    async with Client(kubeconfig.load([folder.hub_kubeconfig])) as hub:
        return (await tokens.bootstrap_kubeconfig(hub, 86400, folder.read().advertised_url() or ""))[0]
