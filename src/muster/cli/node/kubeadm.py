"""node bundle and node reset: the node commands that concern clusters."""

import os
import sys

from muster.cli.cluster.flags import version
from muster.cli.options import Commands, LegacyOptions, command, pair, path, text
from muster.cli.output import confirm, note, say
from muster.errors import MusterError, UsageError


def register(verbs: Commands) -> None:
    examples = """
        muster node bundle --version 1.34.3 -o kubernetes-1.34.3.tar
        muster node bundle --version 1.34.3 -o own.tar --offline --binary bin/ --cni-plugin cni/ --image-archive images/
    """
    parser = command(verbs, "bundle", bundle, examples)
    parser.add_argument("--version", type=version, required=True, help="of Kubernetes")
    parser.add_argument("-o", "--output", type=path, required=True, metavar="FILE", help="the bundle")
    parser.add_argument("--arch", choices=["amd64", "arm64"], help="the nodes' (default: this machine's)")
    for flag, help in (
        (
            "--binary",
            "programs of your own, or folders in which to look for kubeadm, containerd and the rest",
        ),
        ("--cni-plugin", "CNI plugins of your own, or folders of them"),
        ("--image-archive", "OCI archives, or folders of them"),
    ):
        parser.add_argument(
            flag, type=path, nargs="+", action="extend", default=[], metavar="PATH", help=help
        )
    parser.add_argument(
        "--image", type=text, nargs="+", action="extend", default=[], help="more images to pull"
    )
    parser.add_argument(
        "--image-repository", type=text, metavar="HOST", help="where to pull Kubernetes' images"
    )
    parser.add_argument("--plain-http", action="store_true", help="the registries have no TLS")
    parser.add_argument(
        "--download",
        type=pair,
        action="append",
        default=[],
        metavar="WHAT=URL",
        help="another address for kubernetes, containerd, runc or cniPlugins; repeatable",
    )
    parser.add_argument(
        "--offline", action="store_true", help="pack only what is named, and fetch nothing else"
    )

    parser = command(verbs, "reset", reset, "muster node reset edge")
    parser.add_argument(
        "cluster", type=text, metavar="CLUSTER", help="the one that this machine is a node of"
    )
    parser.add_argument(
        "--config", type=path, metavar="FILE", help="the agent's (default: /etc/muster/node.yaml)"
    )
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask, even at a terminal")


def bundle(options: LegacyOptions) -> None:
    """Pack the programs and images of a cluster into one checksummed file, for nodes that cannot download.

    What is not named is downloaded and verified. It prints the checksum, as sha256sum would.
    """
    import msgspec

    from muster.api.kubeadm import DEFAULT_REPOSITORY, Downloads
    from muster.node.kubeadm.bundle import own_architecture
    from muster.node.kubeadm.packing import Contents, pack

    known = [each.encode_name for each in msgspec.structs.fields(Downloads)]
    if unknown := [what for what, _ in options.download if what not in known]:
        raise UsageError(f"--download: there is no {unknown[0]!r}; choose from {', '.join(known)}")
    contents = Contents(
        version=options.version,
        architecture=options.arch or own_architecture(),
        binaries=options.binary,
        cni_plugins=options.cni_plugin,
        archives=options.image_archive,
        images=options.image,
        downloads=msgspec.convert(dict(options.download), Downloads),
        repository=options.image_repository or DEFAULT_REPOSITORY,
        plain_http=options.plain_http,
        offline=options.offline,
    )
    say(f"{pack(options.output, contents, note)}  {options.output}")


async def reset(options: LegacyOptions) -> None:
    """Wipe a cluster from this machine, when the hub no longer knows of it.

    It is for a node that `muster cluster delete --force` or `--orphan` has left as it was.
    """
    from muster.api.kubeadm_steps import InCluster
    from muster.node import config_file
    from muster.node.config import DEFAULT_CONFIG
    from muster.node.context import Context
    from muster.node.kubeadm import machine
    from muster.node.kubeadm.reset import reset as wipe

    if os.geteuid() != 0:
        raise MusterError("wiping a node needs root")
    file = options.config or DEFAULT_CONFIG
    context = Context(config_file.parse(config_file.read_settings(file), str(file)), lambda *_: None)
    ledger = machine.read_ledger(context)
    if ledger is None:
        return say("Muster has built no cluster on this machine.")
    if ledger.description.name != options.cluster:
        raise MusterError(f"this machine is a node of {ledger.description.name}, not of {options.cluster}")
    if not options.yes and sys.stdin.isatty():
        confirm(f"This ends the pods of {options.cluster} on this machine, and deletes its data here.")
    await wipe(context, InCluster(cluster=ledger.cluster))
    return say(f"{options.cluster} is wiped from this machine.")
