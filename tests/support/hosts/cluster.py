"""A running one-node cluster, for tests that need real pods and do not care how it was built.

with Lab(tmp_path) as lab:
    host = start_cluster(lab)
    host.import_image(archive)
    host.kubectl("get", "pods", "-A")
    kubeconfig = outside_kubeconfig(host)
"""

import json
import shutil
import subprocess
import tomllib
from pathlib import Path

from muster.sources.programs import KUBERNETES
from tests.support.hosts import images, packages

PODS = "10.244.0.0/16"
# What differs from a real machine: no registry, a shared kernel and disk, and an old etcd.
CONTAINERD = """\
version = 2

[plugins."io.containerd.grpc.v1.cri"]
  restrict_oom_score_adj = true
  disable_apparmor = true
"""
CLUSTER = {"etcd": {"local": {"imageTag": images.ETCD_TAG}}, "dns": {"imageTag": images.COREDNS_TAG}}
KUBELET = {
    "failSwapOn": False,
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"nodefs.available": "0%", "nodefs.inodesFree": "0%", "imagefs.available": "0%"},
}
KUBE_PROXY = {"mode": "iptables", "conntrack": {"maxPerCore": 0}}
_PROBES = {f"{kind}Probe": {"httpGet": {"path": "/health"}} for kind in ("liveness", "readiness", "startup")}
PATCHES = {"etcd": {"spec": {"containers": [{"name": "etcd", **_PROBES}]}}}

_KUBELET = """/usr/local/bin/kubelet --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS \
--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env"""


def binaries(version=KUBERNETES, containerd=None):
    programs = containerd or packages.debian() / "programs/usr/bin"
    found = [packages.kubernetes(version) / name for name in ("kubeadm", "kubelet", "kubectl")]
    found += [programs / name for name in ("containerd", "containerd-shim-runc-v2", "ctr")]
    return [*found, Path(__file__).with_name("runc")]


def cni_plugins():
    folder = packages.debian() / "programs/usr/lib/cni"
    return [folder / name for name in ("bridge", "host-local", "loopback", "portmap")]


def install_programs(host):
    for folder, files in (("/usr/local/bin", binaries()), ("/opt/cni/bin", cni_plugins())):
        host.path(folder).mkdir(parents=True, exist_ok=True)
        for file in files:
            shutil.copy(file, host.path(folder))


def start_cluster(lab, name="node"):
    """Returns its host once the node is Ready. Pods may run on it, and reach `lab.hub.address`."""
    host = lab.host(name)
    install_programs(host)
    cri = 'plugins."io.containerd.grpc.v1.cri"'
    runc = f"{cri}.containerd.runtimes.runc"
    host.write(
        "/etc/containerd/config.toml",
        f'{CONTAINERD}sandbox_image = "{images.PAUSE}"\n[{cri}.cni]\nbin_dir = "/opt/cni/bin"\n'
        f'[{runc}]\nruntime_type = "io.containerd.runc.v2"\n[{runc}.options]\nSystemdCgroup = true\n',
    )
    ipam = {"type": "host-local", "subnet": "10.244.0.0/24"}
    bridge = {"type": "bridge", "isDefaultGateway": True, "ipMasq": True, "hairpinMode": True, "ipam": ipam}
    network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
    host.write("/etc/cni/net.d/10-pods.conflist", json.dumps(network))
    units = {"containerd": "/usr/local/bin/containerd\nType=notify\nDelegate=yes", "kubelet": _KUBELET}
    for unit, start in units.items():
        text = f"[Service]\nExecStart={start}\nKillMode=process\nRestart=always\nRestartSec=2\n"
        host.write(f"/etc/systemd/system/{unit}.service", f"{text}[Install]\nWantedBy=multi-user.target\n")
    host.run(
        "tee", "/proc/sys/net/ipv4/ip_forward", "/proc/sys/net/bridge/bridge-nf-call-iptables", stdin="1"
    )
    host.run("systemctl", "enable", *units)
    host.run("systemctl", "start", "containerd")
    for archive in images.archives(KUBERNETES):
        host.import_image(archive)
    host.write("/patches/etcd.json", json.dumps(PATCHES["etcd"]))
    host.write("/kubeadm.yaml", "\n---\n".join(map(json.dumps, _configuration(host))))
    host.run("kubeadm", "init", "--config=/kubeadm.yaml")
    host.kubectl("wait", "--for=condition=Ready", f"node/{name}", "--timeout=5m")
    return host


def outside_kubeconfig(host):
    """An administrator's kubeconfig that works on the machine itself, through a loopback port."""
    config = json.loads(host.kubectl("config", "view", "--raw", "-o", "json").stdout)
    server = f"https://127.0.0.1:{host.lab.reach(host.address, 6443)}"
    config["clusters"][0]["cluster"] |= {"server": server, "tls-server-name": "kubernetes"}
    path = host.folder / "outside.kubeconfig"
    path.write_text(json.dumps(config))
    return path


def _configuration(host):
    node = {"taints": [], "imagePullPolicy": "Never"}
    node["kubeletExtraArgs"] = [{"name": "node-ip", "value": host.address}]
    init = {"nodeRegistration": node, "localAPIEndpoint": {"advertiseAddress": host.address}}
    cluster = {"kubernetesVersion": f"v{KUBERNETES}", "imageRepository": images.REPOSITORY}
    cluster["networking"] = {"podSubnet": PODS}
    kubeadm = {"apiVersion": "kubeadm.k8s.io/v1beta4"}
    return [
        kubeadm | {"kind": "InitConfiguration", "patches": {"directory": "/patches"}} | init,
        kubeadm | {"kind": "ClusterConfiguration"} | cluster | CLUSTER,
        {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"} | KUBELET,
        {"apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration"} | KUBE_PROXY,
    ]


def containerd_2_settings():
    """CONTAINERD, in the newest format that `packages.containerd_2` reads."""
    default = subprocess.run(
        [packages.containerd_2() / "containerd", "config", "default"], capture_output=True, text=True
    )
    settings = CONTAINERD.replace("version = 2", f"version = {tomllib.loads(default.stdout)['version']}")
    return settings.replace("io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime")
