"""Pure: what kubeadm is told, and the text of the units."""

from collections.abc import Sequence
from pathlib import Path

from muster.api.kubeadm import API_PORT, PROXY_PORT
from muster.api.kubeadm_steps import Description, Join, Peer
from muster.api.meta import Json
from muster.node.kubeadm.machine import BIN, SOCKET
from muster.node.unit import quoted

PATCHES = Path("/etc/kubernetes/muster-patches")
_KUBEADM = {"apiVersion": "kubeadm.k8s.io/v1beta4"}
WANTED = "\n[Install]\nWantedBy=multi-user.target\n"

CONTAINERD_UNIT = f"""\
[Unit]
Description=containerd
After=network.target

[Service]
ExecStart={BIN}/containerd
Type=notify
Delegate=yes
KillMode=process
Restart=always
RestartSec=2
LimitNOFILE=1048576
TasksMax=infinity
OOMScoreAdjust=-999
{WANTED}"""

KUBELET_UNIT = f"""\
[Unit]
Description=The kubelet
Wants=network-online.target containerd.service
After=network-online.target containerd.service
StartLimitIntervalSec=0

[Service]
Restart=always
RestartSec=2
{WANTED}"""

# Under the name that distributions give theirs, so that it takes its place.
KUBELET_DROP_IN = f"""\
[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart={BIN}/kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \\
  --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
"""


def service(description: str, command: Sequence[str | Path]) -> str:
    line = " ".join(quoted(str(word)) for word in command)
    return (
        f"[Unit]\nDescription={description}\nAfter=network.target\nStartLimitIntervalSec=0\n\n"
        f"[Service]\nExecStart={line}\nRestart=always\nRestartSec=2\n{WANTED}"
    )


def merged(base: Json, over: Json) -> Json:
    """Mappings are merged. kubeadm's lists of arguments and names are added to, and other values replaced."""
    result = dict(base)
    for key, value in over.items():
        old = base.get(key)
        if isinstance(value, dict) and isinstance(old, dict):
            value = merged(old, value)
        elif key in ("extraArgs", "certSANs") and isinstance(value, list) and old:
            value = [*old, *value]
        result[key] = value
    return result


def endpoint(cluster: Description) -> str:
    if not cluster.endpoint:
        return f"127.0.0.1:{PROXY_PORT}"
    return cluster.endpoint if ":" in cluster.endpoint else f"{cluster.endpoint}:{API_PORT}"


def init_configuration(cluster: Description, me: Peer, schedulable: bool = False, **more: str) -> list[Json]:
    network = cluster.network
    own: Json = {
        "clusterName": cluster.name,
        "imageRepository": cluster.repository,
        "controlPlaneEndpoint": endpoint(cluster),
        "networking": {
            "podSubnet": network.pod_cidr,
            "serviceSubnet": network.service_cidr,
            "dnsDomain": network.dns_domain,
        },
    }
    if not network.manifests_secret:  # The hub hands out the ranges, and a second set would only mislead.
        own["controllerManager"] = {"extraArgs": [{"name": "allocate-node-cidrs", "value": "false"}]}
    init = _node(cluster, me, schedulable) | {"localAPIEndpoint": {"advertiseAddress": me.address}}
    init["bootstrapTokens"] = [{"ttl": "5m"}]  # kubeadm insists on one. Nodes join with tokens of their own.
    fixed = _KUBEADM | {"kind": "ClusterConfiguration", "kubernetesVersion": f"v{cluster.version}"}
    return [
        _KUBEADM | {"kind": "InitConfiguration"} | init | more,
        merged(own, cluster.kubeadm.cluster_configuration) | fixed,
    ]


def component_configurations(cluster: Description) -> list[Json]:
    # Pods get no swap by default, so the machine's can stay on.
    kubelet = merged({"cgroupDriver": "systemd", "failSwapOn": False}, cluster.kubeadm.kubelet_configuration)
    proxy = cluster.kubeadm.kube_proxy_configuration
    return [
        kubelet | {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"},
        proxy | {"apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration"},
    ]


def join_configuration(cluster: Description, me: Peer, step: Join) -> list[Json]:
    token = {"apiServerEndpoint": endpoint(cluster), "token": step.token, "caCertHashes": [step.ca_hash]}
    join = _node(cluster, me, step.schedulable) | {"discovery": {"bootstrapToken": token}}
    if me.control_plane:
        address = {"advertiseAddress": me.address}
        join["controlPlane"] = {"localAPIEndpoint": address, "certificateKey": step.certificate_key}
    return [_KUBEADM | {"kind": "JoinConfiguration"} | join]


def _node(cluster: Description, me: Peer, schedulable: bool) -> Json:
    registration: Json = {
        "name": me.name,
        "criSocket": f"unix://{SOCKET}",
        "kubeletExtraArgs": [{"name": "node-ip", "value": me.address}],
        "imagePullPolicy": "Never",  # They are there by now.
        "ignorePreflightErrors": cluster.kubeadm.ignore_preflight_errors,
    }
    if schedulable:
        registration["taints"] = []
    return {"nodeRegistration": registration, "patches": {"directory": str(PATCHES)}}
