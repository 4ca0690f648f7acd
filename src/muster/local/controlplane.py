"""The certificates and command lines of one etcd, and of the API servers that share it.

Each has a CA of its own, so a credential for one is invalid on another, and only API servers reach etcd.
"""

import asyncio
import time
from asyncio.subprocess import PIPE
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from muster.errors import MusterError
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.errors import KubeError, StorageFull
from muster.kube.kubeconfig import Connection
from muster.kube.storage import check_writable
from muster.local.children import Child
from muster.local.files import write_private
from muster.pki import keys
from muster.pki.authority import CertificatePair, issue, new_authority

LOOPBACK = "127.0.0.1"
START_SECONDS = 180
SLOW_START_SECONDS = 5  # After this, an API server may be waiting for room in etcd.
QUOTA_GIB = 8

# A hub runs no workloads, so it needs only these.
HUB_CONTROLLERS = (
    "certificatesigningrequest-cleaner-controller",
    "certificatesigningrequest-signing-controller",
    "clusterrole-aggregation-controller",
    "garbage-collector-controller",
    "namespace-controller",
    "serviceaccount-token-controller",
    "token-cleaner-controller",
)


class CertificateFolder:
    """A CA in a folder. The CA is created once; its certificates are reissued at each start."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.ca_file, self.ca_key_file = folder / "ca.crt", folder / "ca.key"
        if not self.ca_file.exists():
            self._write("ca", new_authority(f"muster-{folder.name}"))
        self.authority = CertificatePair(self.ca_file.read_bytes(), self.ca_key_file.read_bytes())
        if not keys.is_pair(self.authority.certificate, self.authority.key):
            raise MusterError(f"{self.ca_file} and its key are damaged; restore them from a copy")

    def issue(self, name: str, hosts: Sequence[str] = ()) -> tuple[Path, Path]:
        return self._write(name, issue(self.authority, name, hosts=hosts))

    def _write(self, name: str, pair: CertificatePair) -> tuple[Path, Path]:
        key = write_private(self.folder / f"{name}.key", pair.key)
        return write_private(self.folder / f"{name}.crt", pair.certificate), key


class Etcd:
    def __init__(self, programs: Path, root: Path, port: int, peer_port: int) -> None:
        self.programs, self.root = programs, root
        self.url = kubeconfig.https_url(LOOPBACK, port)
        certificates = CertificateFolder(root / "pki" / "etcd")
        self.ca_file, self.client_files = certificates.ca_file, certificates.issue("client")
        certificate, key = certificates.issue("server", [LOOPBACK])
        peer = kubeconfig.https_url(LOOPBACK, peer_port)
        tls = {
            "cert-file": certificate,
            "key-file": key,
            "trusted-ca-file": self.ca_file,
            "client-cert-auth": "true",
        }
        flags = {
            "data-dir": root / "etcd",
            "listen-client-urls": self.url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            "quota-backend-bytes": QUOTA_GIB << 30,
            "enable-grpc-gateway": "false",
            "logger": "zap",
            "log-level": "warn",
            **tls,
            **{f"peer-{name}": value for name, value in tls.items()},
        }
        self.child = self.new_child("etcd", "etcd", flags)
        self._reclaiming = asyncio.Lock()

    async def reclaim_space(self) -> None:
        """Drops the history of a full etcd, shrinks its file and lets it take writes again. Every object stays."""
        async with self._reclaiming:
            if not (await self.control("alarm", "list")).strip():  # Another API server's start has done it.
                return
            (status,) = msgspec.json.decode(await self.control("endpoint", "status", "--write-out=json"))
            with suppress(MusterError):  # It fails if there is no history to drop.
                await self.control("compact", "--physical", str(status["Status"]["header"]["revision"]))
            await self.control("defrag")
            await self.control("alarm", "disarm")

    async def control(self, *arguments: str) -> bytes:
        """Runs etcdctl, and returns its output."""
        certificate, key = self.client_files
        flags = [
            f"--endpoints={self.url}",
            f"--cacert={self.ca_file}",
            f"--cert={certificate}",
            f"--key={key}",
        ]
        command = [str(self.programs / "etcdctl"), *flags, f"--command-timeout={START_SECONDS}s", *arguments]
        try:
            # No environment: ETCDCTL_ variables that are meant for another etcd would conflict with the flags.
            process = await asyncio.create_subprocess_exec(*command, env={}, stdout=PIPE, stderr=PIPE)
        except OSError as error:
            cause = f"{command[0]}: {error.strerror}"
        else:
            output, errors = await process.communicate()
            if not process.returncode:
                return output
            cause = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise MusterError(
            f"etcd has reached its quota of {QUOTA_GIB} GiB, and `etcdctl {arguments[0]}` failed: {cause}"
        )

    def new_child(self, name: str, program: str, flags: Mapping[str, object]) -> Child:
        command = [str(self.programs / program), *(f"--{flag}={value}" for flag, value in flags.items())]
        # etcd 3.4 refuses to run on Arm without this variable.
        return Child(name, command, self.root / "logs" / f"{name}.log", {"ETCD_UNSUPPORTED_ARCH": "arm64"})


class ControlPlane:
    """An API server and its controller manager. Creating one writes NAME.kubeconfig, for an administrator."""

    def __init__(
        self,
        etcd: Etcd,
        name: str,
        port: int,
        *,
        hub: bool = False,
        listen: str = LOOPBACK,
        advertise: str = "",
    ) -> None:
        self.name, self._etcd = name, etcd
        self.certificates = CertificateFolder(etcd.root / "pki" / "planes" / name)
        host = reachable_at(listen)
        self._anonymous = Connection(
            kubeconfig.https_url(host, port), self.certificates.authority.certificate, cluster_name=name
        )
        self.connection = self.connection_as("muster-admin", "system:masters")
        self.kubeconfig = write_private(
            etcd.root / f"{name}.kubeconfig", certificate_kubeconfig(self.connection)
        )
        account_key = self.certificates.folder / "accounts.key"
        if not account_key.exists():
            write_private(account_key, keys.new_key())
        hosts = dict.fromkeys(filter(None, [host, LOOPBACK, "localhost", advertise]))
        certificate, key = self.certificates.issue("server", list(hosts))
        api_flags = {
            "etcd-servers": etcd.url,
            "etcd-prefix": f"/{name}",
            "etcd-cafile": etcd.ca_file,
            "etcd-certfile": etcd.client_files[0],
            "etcd-keyfile": etcd.client_files[1],
            "bind-address": listen,
            "secure-port": port,
            "advertise-address": LOOPBACK,
            "endpoint-reconciler-type": "none",
            "tls-cert-file": certificate,
            "tls-private-key-file": key,
            "client-ca-file": self.certificates.ca_file,
            "authorization-mode": "RBAC",
            "enable-bootstrap-token-auth": "true",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": account_key,
            "service-account-signing-key-file": account_key,
            "service-cluster-ip-range": "10.96.0.0/16",
            "allow-privileged": "true",
            "profiling": "false",
            "shutdown-watch-termination-grace-period": "1s",
        }
        controller_flags = {
            "kubeconfig": self.kubeconfig,
            "controllers": ",".join(HUB_CONTROLLERS) if hub else "*",
            "secure-port": 0,
            "leader-elect": "false",
            "kube-api-qps": 200,
            "kube-api-burst": 400,
            "root-ca-file": self.certificates.ca_file,
            "cluster-signing-cert-file": self.certificates.ca_file,
            "cluster-signing-key-file": self.certificates.ca_key_file,
            "service-account-private-key-file": account_key,
            "flex-volume-plugin-dir": etcd.root
            / "logs"
            / ".plugins",  # Otherwise it creates a folder under /usr.
        }
        self.api_server = etcd.new_child(f"{name}-apiserver", "kube-apiserver", api_flags)
        self.controllers = etcd.new_child(f"{name}-controllers", "kube-controller-manager", controller_flags)

    def connection_as(self, user: str, *groups: str) -> Connection:
        pair = issue(self.certificates.authority, user, groups)
        return replace(self._anonymous, certificate=pair.certificate, key=pair.key)

    async def wait_until_ready(self) -> None:
        """Also makes room in an etcd that is full, which cannot be done by hand while the fleet is down."""
        started, reclaimed = time.monotonic(), False
        async with Client(self.connection) as client:
            while (waited := time.monotonic() - started) < START_SECONDS:
                ready = False
                with suppress(KubeError):
                    ready = bool(await client.request("GET", "/readyz"))
                if (ready or waited > SLOW_START_SECONDS) and (full := await storage_full(client)):
                    if reclaimed:
                        raise full
                    await self._etcd.reclaim_space()
                    reclaimed = True
                elif ready:
                    return
                await asyncio.sleep(0.1)
        child = self.api_server
        raise MusterError(
            f"{child.name} is not ready after {START_SECONDS} s: {child.last_log_line()}\nSee {child.log}"
        )


async def storage_full(client: Client) -> StorageFull | None:
    try:
        await check_writable(client)
    except KubeError as error:
        return error if isinstance(error, StorageFull) else None
    return None


def reachable_at(listen: str) -> str:
    """The address at which this machine reaches a server that listens there."""
    return LOOPBACK if listen in ("0.0.0.0", "::") else listen


def certificate_kubeconfig(connection: Connection) -> bytes:
    assert isinstance(connection.certificate, bytes)
    assert isinstance(connection.key, bytes)
    user = {
        "client-certificate-data": kubeconfig.encode(connection.certificate),
        "client-key-data": kubeconfig.encode(connection.key),
    }
    return kubeconfig.render(connection, user)
