"""Pure: kubeadm's configuration, and the text of the systemd units."""

from collections.abc import Sequence
from pathlib import Path

from muster.api.kubeadm import API_PORT, PROXY_PORT
from muster.api.kubeadm_steps import ClusterDescription, JoinParameters, Peer
from muster.api.meta import Json
from muster.node.kubeadm.paths import BIN, CONTAINERD_SOCKET
from muster.node.systemd import quoted

PATCHES = Path("/etc/kubernetes/muster-patches")
_KUBEADM = {"apiVersion": "kubeadm.k8s.io/v1beta4"}
INSTALL_SECTION = "\n[Install]\nWantedBy=multi-user.target\n"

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
{INSTALL_SECTION}"""

KUBELET_UNIT = f"""\
[Unit]
Description=The kubelet
Wants=network-online.target containerd.service
After=network-online.target containerd.service
StartLimitIntervalSec=0

[Service]
Restart=always
RestartSec=2
{INSTALL_SECTION}"""

# It has the same name as the distributions' drop-in, so that it replaces that.
KUBELET_DROP_IN = f"""\
[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart={BIN}/kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \\
  --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
"""


def service_unit(description: str, command: Sequence[str | Path]) -> str:
    line = " ".join(quoted(str(word)) for word in command)
    return (
        f"[Unit]\nDescription={description}\nAfter=network.target\nStartLimitIntervalSec=0\n\n"
        f"[Service]\nExecStart={line}\nRestart=always\nRestartSec=2\n{INSTALL_SECTION}"
    )


def merged(base: Json, overrides: Json) -> Json:
    """Merges mappings, appends to kubeadm's lists of arguments and names, and replaces other values."""
    result = dict(base)
    for key, value in overrides.items():
        old = base.get(key)
        if isinstance(value, dict) and isinstance(old, dict):
            value = merged(old, value)
        elif key in ("extraArgs", "certSANs") and isinstance(value, list) and old:
            value = [*old, *value]
        result[key] = value
    return result


def endpoint(cluster: ClusterDescription) -> str:
    if not cluster.endpoint:
        return f"127.0.0.1:{PROXY_PORT}"
    return cluster.endpoint if ":" in cluster.endpoint else f"{cluster.endpoint}:{API_PORT}"


def init_configuration(
    cluster: ClusterDescription, me: Peer, schedulable: bool = False, **more: str
) -> list[Json]:
    network = cluster.network
    defaults: Json = {
        "clusterName": cluster.name,
        "imageRepository": cluster.repository,
        "controlPlaneEndpoint": endpoint(cluster),
        "networking": {
            "podSubnet": network.pod_cidr,
            "serviceSubnet": network.service_cidr,
            "dnsDomain": network.dns_domain,
        },
    }
    if not network.manifests_secret:  # The hub allocates the pod ranges.
        defaults["controllerManager"] = {"extraArgs": [{"name": "allocate-node-cidrs", "value": "false"}]}
    init = _node(cluster, me, schedulable) | {"localAPIEndpoint": {"advertiseAddress": me.address}}
    init["bootstrapTokens"] = [{"ttl": "5m"}]  # kubeadm requires one. Nodes join with tokens of their own.
    fixed = _KUBEADM | {"kind": "ClusterConfiguration", "kubernetesVersion": f"v{cluster.version}"}
    return [
        _KUBEADM | {"kind": "InitConfiguration"} | init | more,
        merged(defaults, cluster.kubeadm.cluster_configuration) | fixed,
    ]


def component_configurations(cluster: ClusterDescription) -> list[Json]:
    # Pods get no swap by default, so the machine's can stay on.
    kubelet = merged({"cgroupDriver": "systemd", "failSwapOn": False}, cluster.kubeadm.kubelet_configuration)
    proxy = cluster.kubeadm.kube_proxy_configuration
    return [
        kubelet | {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"},
        proxy | {"apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration"},
    ]


def join_configuration(cluster: ClusterDescription, me: Peer, step: JoinParameters) -> list[Json]:
    token = {"apiServerEndpoint": endpoint(cluster), "token": step.token, "caCertHashes": [step.ca_hash]}
    join = _node(cluster, me, step.schedulable) | {"discovery": {"bootstrapToken": token}}
    if me.control_plane:
        address = {"advertiseAddress": me.address}
        join["controlPlane"] = {"localAPIEndpoint": address, "certificateKey": step.certificate_key}
    return [_KUBEADM | {"kind": "JoinConfiguration"} | join]


def _node(cluster: ClusterDescription, me: Peer, schedulable: bool) -> Json:
    registration: Json = {
        "name": me.name,
        "criSocket": f"unix://{CONTAINERD_SOCKET}",
        "kubeletExtraArgs": [{"name": "node-ip", "value": me.address}],
        "imagePullPolicy": "Never",  # The prepare step has provided the images.
        "ignorePreflightErrors": cluster.kubeadm.ignore_preflight_errors,
    }
    if schedulable:
        registration["taints"] = []
    return {"nodeRegistration": registration, "patches": {"directory": str(PATCHES)}}
