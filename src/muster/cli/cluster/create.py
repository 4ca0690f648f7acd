"""`muster cluster create`."""

from pathlib import Path
from typing import Any

from muster.cli.cluster.flags import BundleSourceOptions, ChangeOptions, nodes_option
from muster.cli.common_flags import repeated_option
from muster.cli.options import Commands, command, kubernetes_version, option, pair, path, text
from muster.cli.output import say
from muster.errors import UsageError


def register(verbs: Commands) -> None:
    examples = """
        muster cluster create edge --control-plane n1 --workers n2,n3
        muster cluster create edge --control-plane n1,n2,n3 --bundle /srv/kubernetes-1.34.3.tar --dry-run
        muster cluster create edge -f edge.yaml
    """
    command(verbs, "create", create, examples)


def _text_option(flag: str, metavar: str, help: str) -> Any:
    return option(flag, type=text, metavar=metavar, help=help)


class CreateOptions(BundleSourceOptions, ChangeOptions):
    filename: Path | None = option(
        "-f", "--filename", type=path, metavar="FILE", help="a KubeadmCluster, which options add to"
    )
    version: str | None = option(
        "--version",
        type=kubernetes_version,
        help="the Kubernetes version (default: the one that `muster up` runs)",
    )
    control_plane: list[str] = nodes_option("--control-plane", "one, three or five nodes")
    workers: list[str] = nodes_option("--workers", "more nodes; with none, pods run on the control plane")
    endpoint: str | None = _text_option(
        "--endpoint", "HOST:PORT", "your load balancer (default: a proxy on each node)"
    )
    pod_cidr: str | None = _text_option("--pod-cidr", "RANGE", "(default: 10.244.0.0/16)")
    service_cidr: str | None = _text_option("--service-cidr", "RANGE", "(default: 10.96.0.0/12)")
    mirror: str | None = _text_option("--mirror", "HOST", "a mirror of Kubernetes' image registry")
    mirror_plain_http: bool = option("--mirror-plain-http", action="store_true", help="the mirror has no TLS")
    image_repository: str | None = _text_option(
        "--image-repository", "HOST", "kubeadm's image repository (default: the mirror)"
    )
    hub_server: str | None = _text_option("--hub-server", "URL", "the hub's API server, as the nodes see it")
    agent_image: str | None = _text_option(
        "--agent-image", "IMAGE", "run the cluster's agent from it, not as a systemd unit"
    )
    backup_every: str | None = _text_option("--backup-every", "TIME", "take a snapshot of etcd this often")
    backup_store: str | None = _text_option("--backup-store", "NAME", "put its backups in this store too")
    cni: list[str] | None = option(
        "--cni", type=text, nargs="+", metavar="PATH", help="manifests of a CNI (default: the bridge plugin)"
    )
    labels: list[tuple[str, str]] = repeated_option(
        "--label", "a label for its ManagedCluster", type=pair, metavar="KEY=VALUE"
    )


async def create(options: CreateOptions) -> None:
    """Build a cluster with kubeadm. It joins the hub by itself.

    If it fails, fix the cause or change the options, and run it again.
    """
    from muster.admin.clusters import kubeadm
    from muster.cli.cluster import progress
    from muster.cli.connect import hub_client, server_for_nodes
    from muster.sources.programs import KUBERNETES

    name = options.name
    spec = kubeadm.read_spec(options.filename, name) if options.filename else {}
    _apply_options(spec, options)
    spec.setdefault("version", KUBERNETES)
    network = kubeadm.read_cni_manifests(options.cni) if options.cni else b""
    async with hub_client(options) as hub:
        if not isinstance(spec.get("hub"), dict) or not spec["hub"].get("server"):
            _set_field(spec, "hub.server", server_for_nodes(options, hub))
        change = await kubeadm.create(hub, name, spec, network, dry_run=options.dry_run)
        if progress.report_unless_waiting(change, options):
            await progress.await_change(hub, change.cluster, options.timeout)
            await progress.await_available(hub, name)
            say(
                f"{name} is built, and Available on the hub. For access, run `muster cluster kubeconfig {name}`."
            )


def _apply_options(spec: dict[str, Any], options: CreateOptions) -> None:
    fields = {
        "version": options.version,
        "controlPlane": options.control_plane,
        "workers": options.workers,
        "packages.bundle": options.bundle,
        "packages.sha256": options.sha256,
        "controlPlaneEndpoint": options.endpoint,
        "network.podCIDR": options.pod_cidr,
        "network.serviceCIDR": options.service_cidr,
        "mirror": options.mirror,
        "mirrorPlainHTTP": options.mirror_plain_http,
        "imageRepository": options.image_repository,
        "hub.server": options.hub_server,
        "hub.agentImage": options.agent_image,
        "hub.labels": dict(options.labels),
        "backup.every": options.backup_every,
        "backup.store": options.backup_store,
    }
    for field, value in fields.items():
        if value:
            _set_field(spec, field, value)
    if not spec.get("controlPlane"):
        raise UsageError(
            "name the control-plane nodes with --control-plane; `muster node list` shows the nodes"
        )


def _set_field(spec: dict[str, Any], field: str, value: Any) -> None:
    parent, _, key = field.rpartition(".")
    if not parent:
        spec[key] = value
    elif isinstance(siblings := spec.get(parent) or {}, dict):
        spec[parent] = siblings | {key: value}
    else:
        raise UsageError(f"spec.{parent} must be a mapping")
