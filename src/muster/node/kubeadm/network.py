"""The kernel's settings, the loopback proxy, and the bridge network with its routes."""

import ipaddress
import re
import shutil
from pathlib import Path

import msgspec

from muster.api.kubeadm import API_PORT, PROXY_PORT
from muster.api.kubeadm_steps import ClusterDescription, Peer
from muster.node import installation
from muster.node.actions import ActionRefused
from muster.node.kubeadm import configs, proxy
from muster.node.kubeadm.containerd import CNI_BIN
from muster.node.kubeadm.machine import Machine
from muster.node.kubeadm.paths import CA

BRIDGE = "cni0"
ROUTE_PROTOCOL = "77"  # Marks the routes as ours.
CHAIN = "MUSTER-PODS"
_MODULES = {"overlay": "/sys/module/overlay", "br_netfilter": "/proc/sys/net/bridge"}
_SYSCTLS = (
    "net.ipv4.ip_forward",
    "net.bridge.bridge-nf-call-iptables",
    "net.bridge.bridge-nf-call-ip6tables",
)
_CLUSTERS_CHAIN = re.compile(r"(KUBE|CNI|MUSTER)-\S+")
# Restores the routes, since network managers drop unknown ones whenever they restart.
_TIMER = "[Timer]\nOnUnitInactiveSec=30\nAccuracySec=5\n\n[Install]\nWantedBy=timers.target\n"


async def set_up_kernel(machine: Machine) -> None:
    for module, evidence in _MODULES.items():
        if not Path(evidence).exists() and module not in Path("/proc/filesystems").read_text().split():
            await machine.run("modprobe", module)
    machine.write(Path("/etc/modules-load.d/muster.conf"), "".join(f"{name}\n" for name in _MODULES))
    machine.write(Path("/etc/sysctl.d/99-muster.conf"), "".join(f"{name} = 1\n" for name in _SYSCTLS))
    for name in _SYSCTLS:
        path = Path("/proc/sys", *name.split("."))
        if path.exists() and path.read_text().strip() != "1":
            path.write_text("1")


async def set_up_proxy(machine: Machine) -> None:
    if machine.cluster.endpoint:
        return
    script, backends = machine.folder / "proxy.py", machine.folder / "backends"
    machine.write(backends, "".join(f"{backend}\n" for backend in backends_of(machine.cluster, machine.me)))
    changed = machine.write(script, Path(proxy.__file__))
    command = [
        installation.python(),
        "-I",
        "-S",
        str(script),
        str(PROXY_PORT),
        str(backends),
        str(CA),
    ]
    unit = configs.service_unit("Muster's proxy to the Kubernetes API servers", command)
    changed |= await machine.install_unit("muster-api-proxy.service", unit)
    await machine.systemctl("restart" if changed else "start", "muster-api-proxy")


def backends_of(cluster: ClusterDescription, me: Peer) -> list[str]:
    """The API servers, with the node's own first. Workers start at different ones, to spread the load."""
    servers = [peer for peer in cluster.peers if peer.control_plane]
    first = servers.index(me) if me in servers else int(ipaddress.ip_address(me.address)) % len(servers)
    return [f"{peer.address}:{API_PORT}" for peer in servers[first:] + servers[:first]]


async def set_up_bridge(machine: Machine) -> None:
    cluster, me = machine.cluster, machine.me
    if cluster.network.manifests_secret:
        return
    plugins = ("bridge", "host-local", "loopback", "portmap")
    if missing := [name for name in plugins if not Path(CNI_BIN, name).exists()]:
        raise ActionRefused(f"the packages lack the CNI plugins {', '.join(missing)}")
    script = machine.folder / "network.sh"
    machine.write(script, network_script(cluster, me))
    unit = (
        "[Unit]\nDescription=Muster's routes between pods\nWants=network-online.target\n"
        "After=network-online.target\nBefore=kubelet.service\nStartLimitIntervalSec=0\n\n"
        f'[Service]\nType=oneshot\nLogLevelMax=notice\nSyslogLevel=warning\nExecStart=/bin/sh "{script}"\n'
    )
    await machine.install_unit("muster-network.service", unit + configs.INSTALL_SECTION)
    await machine.install_unit("muster-network.timer", _TIMER)
    if not (await machine.systemctl("restart", "muster-network.service", check=False)).ok:
        await machine.run("/bin/sh", script)  # Run directly, it fails with the cause.
    await machine.systemctl("start", "muster-network.timer")
    ipam = {"type": "host-local", "ranges": [[{"subnet": me.pod_cidr}]]}
    bridge = {"type": "bridge", "bridge": BRIDGE, "isDefaultGateway": True, "hairpinMode": True, "ipam": ipam}
    ports = {"type": "portmap", "capabilities": {"portMappings": True}}
    listed = {"cniVersion": "1.0.0", "name": "muster", "plugins": [bridge | await _mtu(machine), ports]}
    machine.write(Path("/etc/cni/net.d/10-muster.conflist"), msgspec.json.encode(listed).decode())


def network_script(cluster: ClusterDescription, me: Peer) -> str:
    """Every value is parsed as an address first, so nothing else can reach the shell."""
    pods = ipaddress.IPv4Network(cluster.network.pod_cidr)
    routes = {
        ipaddress.IPv4Network(peer.pod_cidr): ipaddress.IPv4Address(peer.address)
        for peer in cluster.peers
        if peer != me
    }
    rules = [
        ("nat", "POSTROUTING", f"-s {pods} ! -d {pods} -j MASQUERADE"),
        ("filter", "FORWARD", f"-s {pods} -j ACCEPT"),  # Docker, for example, drops the rest.
        ("filter", "FORWARD", f"-d {pods} -j ACCEPT"),
    ]
    lines = ["set -e"]
    for table, hook, rule in rules:
        iptables = f"iptables -w -t {table}"
        lines.append(f"{iptables} -N {CHAIN} 2>/dev/null || true")
        for entry in (f"{CHAIN} {rule}", f"{hook} -j {CHAIN}"):
            lines.append(f"{iptables} -C {entry} 2>/dev/null || {iptables} -A {entry}")
    lines += [
        f"ip route show proto {ROUTE_PROTOCOL} | while read -r range rest; do",
        f'  case " {" ".join(map(str, routes))} " in *" $range "*) ;;',
        f'  *) ip route del "$range" proto {ROUTE_PROTOCOL} ;; esac',
        "done",
        "ip -force -batch - <<END",
        *(f"route replace {range} via {address} proto {ROUTE_PROTOCOL}" for range, address in routes.items()),
        "END",
    ]
    return "\n".join(lines) + "\n"


async def tear_down(machine: Machine) -> None:
    await machine.run("ip", "route", "flush", "proto", ROUTE_PROTOCOL)
    for link in (BRIDGE, "kube-ipvs0"):
        if Path("/sys/class/net", link).exists():
            await machine.run("ip", "link", "delete", link)
    for program in ("iptables", "ip6tables"):
        if shutil.which(f"{program}-save"):
            saved = await machine.run(f"{program}-save", check=False, quiet=True)
            if script := rule_removal_script(saved.stdout):
                await machine.run(f"{program}-restore", "--noflush", "--wait", input=script)


def rule_removal_script(saved: str) -> str:
    """An iptables-restore script that removes the cluster's chains and the jumps to them, and nothing else."""
    script = []
    for table, body in re.findall(r"^\*(\w+)\n(.*?)^COMMIT", saved, re.MULTILINE | re.DOTALL):
        chains = [
            name for name in re.findall(r"^:(\S+)", body, re.MULTILINE) if _CLUSTERS_CHAIN.fullmatch(name)
        ]
        rules = re.findall(r"^-A ((\S+) (?:.* )?-[jg] (\S+))$", body, re.MULTILINE)
        ours = set(chains)
        if chains:
            script += [f"*{table}", *(f":{name} - [0:0]" for name in chains)]  # Declaring a chain empties it.
            script += [f"-D {rule}" for rule, chain, target in rules if target in ours and chain not in ours]
            script += [*(f"-X {name}" for name in chains), "COMMIT"]
    return "".join(f"{line}\n" for line in script)


async def _mtu(machine: Machine) -> dict[str, int]:
    """The MTU of the link that pod traffic leaves by."""
    shown = await machine.run("ip", "-json", "address", "show", "to", f"{machine.me.address}/32", quiet=True)
    return next(({"mtu": link["mtu"]} for link in msgspec.json.decode(shown.stdout) if "mtu" in link), {})
