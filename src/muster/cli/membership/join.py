"""join."""

import argparse
import sys
from pathlib import Path

from muster.cli.common_flags import (
    FolderOptions,
    ServerOptions,
    kubeconfig_option,
)
from muster.cli.image_flags import (
    ImageOptions,
    image_option,
    print_manifests,
    read_pull_secret,
)
from muster.cli.options import (
    Commands,
    command,
    option,
    path,
    text,
)
from muster.cli.output import note, say
from muster.errors import MusterError, UsageError


def register(commands: Commands) -> None:
    examples = """
        muster join edge1 --kubeconfig ~/.kube/edge1
        muster join edge1 --kubeconfig ~/.kube/config --context edge1 --token "$TOKEN"
        muster join edge1 --kubeconfig ~/.kube/edge1 --token "$TOKEN" --image registry.example.com/muster:1.0
        muster join edge1 --kubeconfig ~/.kube/edge1 --token "$TOKEN" --proxy http://proxy.example.com:3128
    """
    command(commands, "join", join, examples)


class JoinOptions(ImageOptions, ServerOptions, FolderOptions):
    name: str = option(metavar="NAME", help="the cluster's name on the hub")
    kubeconfig: Path | None = kubeconfig_option("the cluster that joins")
    token: str | None = option(
        "--token", type=text, help="from `muster token`, or - for standard input (default: the local hub)"
    )
    image: str | None = image_option("install an operator that runs the agent from this image")
    any_kind: bool = option("--any-kind", action="store_true", help="let the agent apply objects of any kind")
    managed_kubeconfig: Path | None = option(
        "--managed-kubeconfig",
        type=path,
        metavar="FILE",
        help="join this cluster instead, with its agent hosted on the one in --kubeconfig",
    )
    proxy: str | None = option(
        "--proxy", type=text, metavar="URL", help="the HTTP proxy through which the cluster reaches the hub"
    )
    ca: Path | None = option(
        "--ca", type=path, metavar="FILE", help="a CA to trust besides the token's, such as that of the proxy"
    )
    switch_hub: bool = option(
        "--switch-hub", action="store_true", help="leave the hub that the cluster has joined, for this one"
    )
    tunnel: bool | None = option(
        "--tunnel",
        action=argparse.BooleanOptionalAction,
        help="whether users may reach the cluster through the hub's gateway (default: as before, else yes)",
    )


async def join(options: JoinOptions) -> None:
    """Have a cluster ask to join a hub.

    With --image, its agent runs in the cluster. Otherwise it runs beside the local fleet, which must be up.
    """
    from muster.admin.membership import tokens
    from muster.local import joining
    from muster.local.folder import FleetFolder

    options.require_image_for("pull_secret", "managed_kubeconfig", "any_kind", "no_wait")
    if options.output and not options.image:
        raise UsageError("-o goes with --image")
    if not options.output and not options.kubeconfig:
        raise UsageError("--kubeconfig is required: that of the cluster that joins")
    token = sys.stdin.read() if options.token == "-" else options.token
    bootstrap = None if token is None else tokens.unpack(token)
    if options.proxy or options.ca:
        extra_ca = tokens.read_ca(options.ca) if options.ca else b""
        bootstrap = tokens.through_proxy(
            bootstrap or await _local_bootstrap(options), options.proxy or "", extra_ca
        )
    if options.image:
        await _join_with_operator(options, options.image, bootstrap or await _local_bootstrap(options))
    elif options.kubeconfig:
        await joining.join(
            FleetFolder(options.dir),
            options.name,
            options.kubeconfig,
            options.context,
            bootstrap,
            switch_hub=options.switch_hub,
            tunnel=options.tunnel,
        )
        say(f"{options.name} has asked to join. On the hub, run: muster accept {options.name}")


async def _join_with_operator(options: JoinOptions, image: str, bootstrap: bytes) -> None:
    from functools import partial

    from muster.admin.membership.tokens import check_same_hub
    from muster.admin.operators.install import existing_join_settings, install_operator
    from muster.admin.operators.waiting import Waiter
    from muster.api.builtin import SECRETS
    from muster.api.cluster import AGENT_NAMESPACE
    from muster.api.conditions import find
    from muster.api.klusterlet import HUB_CONNECTION_DEGRADED
    from muster.cli.connect import find_server
    from muster.install.operators import AGENT, join_manifests
    from muster.kube import kubeconfig
    from muster.kube.client import Client
    from muster.pki.identity import SECRET, stored_identity

    _reject_loopback(bootstrap, "the token", "get one with `muster token --server URL`")
    managed = _self_contained_kubeconfig(options.managed_kubeconfig) if options.managed_kubeconfig else b""
    pull_secret = read_pull_secret(options.pull_secret)
    build_manifests = partial(
        join_manifests, image, options.name, bootstrap, managed=managed, pull_secret=pull_secret
    )
    manifests = build_manifests(any_kind=options.any_kind, tunnel=options.tunnel is not False)
    if options.output:
        note("These manifests hold a credential for the hub. Encrypt the Secrets before you commit them.")
        return print_manifests(manifests)
    async with Client(find_server(options)) as client:
        namespace = manifests[-1]["metadata"]["name"]  # A hosted agent's is named after its Klusterlet.
        if not managed:
            existing = await existing_join_settings(client, options.name)
            namespace = existing.namespace or AGENT_NAMESPACE
            spec = {"namespace": existing.namespace} if existing.namespace else None
            tunnel = existing.tunnel if options.tunnel is None else options.tunnel
            manifests = build_manifests(
                any_kind=options.any_kind or existing.any_kind, tunnel=tunnel, spec=spec
            )
        identity = stored_identity(await client.find(SECRETS, SECRET, namespace))
        hub = kubeconfig.parse(bootstrap, "the token")
        if not options.switch_hub:
            check_same_hub(identity, hub, client.server)
        asks_again = bool(identity.user()) and not identity.satisfies(hub)
        status = await install_operator(
            client, AGENT, manifests, None if options.no_wait else Waiter(options.timeout, note)
        )
    degraded = find(status.conditions, HUB_CONNECTION_DEGRADED)
    if degraded and degraded.status == "False" and not options.no_wait and not asks_again:
        say(f"{options.name} has joined, and its agent is running.")
    else:
        state = "will ask" if options.no_wait or asks_again else "has asked"
        say(f"{options.name} {state} to join. On the hub, run: muster accept {options.name}")


def _self_contained_kubeconfig(file: Path) -> bytes:
    """The file's current context alone, with the files that it refers to embedded."""
    from muster.kube import kubeconfig

    connection = kubeconfig.load([file])
    if connection.plugin or connection.headers:
        raise MusterError(f"{file} has to work in a pod, so its user needs a plain token or a certificate")

    def read(value: bytes | Path) -> bytes:
        return kubeconfig.read_file(value, "credential") if isinstance(value, Path) else value

    user = {
        "client-certificate-data": kubeconfig.encode(read(connection.certificate)),
        "client-key-data": kubeconfig.encode(read(connection.key)),
        "token": read(connection.token).decode().strip()
        if isinstance(connection.token, Path)
        else connection.token,
    }
    config = kubeconfig.render(connection, {key: value for key, value in user.items() if value})
    _reject_loopback(config, str(file), "give the cluster's address on the network")
    return config


def _reject_loopback(config: bytes, source: str, fix: str) -> None:
    from urllib.parse import urlsplit

    from muster.kube import kubeconfig

    server = kubeconfig.parse(config, source).server
    if (host := urlsplit(server).hostname or "") in ("localhost", "::1") or host.startswith("127."):
        raise MusterError(f"{source} names {server}, which a pod cannot reach; {fix}")


async def _local_bootstrap(options: JoinOptions) -> bytes:
    """A bootstrap kubeconfig for the local fleet's hub."""
    from muster.admin.membership import tokens
    from muster.kube import kubeconfig
    from muster.kube.client import Client
    from muster.local.folder import FleetFolder

    folder = FleetFolder(options.dir)
    if folder.supervisor_pid() is None:
        raise UsageError(
            "this needs --token, from `muster token` on the hub, unless a local fleet is running"
        )
    async with Client(kubeconfig.load([folder.hub_kubeconfig])) as hub:
        return (await tokens.bootstrap_kubeconfig(hub, 86400, folder.read().advertised_url() or ""))[0]
