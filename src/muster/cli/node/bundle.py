"""`muster node bundle`."""

from pathlib import Path
from typing import Any

from muster.cli.common_flags import repeated_option
from muster.cli.options import Commands, Options, command, kubernetes_version, option, pair, path, text
from muster.cli.output import note, say
from muster.errors import UsageError


def register(verbs: Commands) -> None:
    examples = """
        muster node bundle --version 1.34.3 -o kubernetes-1.34.3.tar
        muster node bundle --version 1.34.3 -o own.tar --offline --binary bin/ --cni-plugin cni/ --image-archive images/
    """
    command(verbs, "bundle", bundle, examples)


def _paths_option(flag: str, help: str) -> Any:
    return option(flag, type=path, nargs="+", action="extend", default=[], metavar="PATH", help=help)


class BundleOptions(Options):
    version: str = option("--version", type=kubernetes_version, required=True, help="the Kubernetes version")
    output: Path = option("-o", "--output", type=path, required=True, metavar="FILE", help="the bundle")
    arch: str | None = option(
        "--arch", choices=["amd64", "arm64"], help="the nodes' architecture (default: this machine's)"
    )
    binaries: list[Path] = _paths_option(
        "--binary", "programs of your own, or folders in which to look for kubeadm, containerd and the rest"
    )
    cni_plugins: list[Path] = _paths_option("--cni-plugin", "CNI plugins of your own, or folders of them")
    image_archives: list[Path] = _paths_option("--image-archive", "OCI archives, or folders of them")
    images: list[str] = option(
        "--image",
        type=text,
        nargs="+",
        action="extend",
        default=[],
        metavar="IMAGE",
        help="more images to pull",
    )
    mirror: str | None = option(
        "--mirror",
        exclusive="images",
        type=text,
        metavar="HOST",
        help="a mirror of Kubernetes' image registry",
    )
    image_repository: str | None = option(
        "--image-repository",
        exclusive="images",
        type=text,
        metavar="HOST",
        help="a repository that has Kubernetes' images side by side",
    )
    plain_http: bool = option("--plain-http", action="store_true", help="the registries have no TLS")
    downloads: list[tuple[str, str]] = repeated_option(
        "--download",
        "another address for kubernetes, containerd, runc or cniPlugins",
        type=pair,
        metavar="WHAT=URL",
    )
    offline: bool = option(
        "--offline", action="store_true", help="pack only what is named, and fetch nothing else"
    )


def bundle(options: BundleOptions) -> None:
    """Pack the programs and images of a cluster into one checksummed file, for nodes that cannot download.

    What is not named is downloaded and verified. It prints the checksum, as sha256sum would.
    """
    import msgspec

    from muster.api.kubeadm import DEFAULT_REPOSITORY, Downloads
    from muster.kubeadm.packages.bundle import local_architecture
    from muster.kubeadm.packages.packing import BundleContents, pack

    known = [field.encode_name for field in msgspec.structs.fields(Downloads)]
    if unknown := [what for what, _ in options.downloads if what not in known]:
        raise UsageError(f"--download: there is no {unknown[0]!r}; choose from {', '.join(known)}")
    contents = BundleContents(
        version=options.version,
        architecture=options.arch or local_architecture(),
        binaries=options.binaries,
        cni_plugins=options.cni_plugins,
        archives=options.image_archives,
        images=options.images,
        downloads=msgspec.convert(dict(options.downloads), Downloads),
        repository=options.image_repository or options.mirror or DEFAULT_REPOSITORY,
        is_mirror=bool(options.mirror),
        plain_http=options.plain_http,
        offline=options.offline,
    )
    say(f"{pack(options.output, contents, note)}  {options.output}")
