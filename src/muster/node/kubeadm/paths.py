"""Where Kubernetes and containerd keep their files on a node."""

from pathlib import Path

BIN = Path("/usr/local/bin")
UNITS = Path("/etc/systemd/system")
KUBERNETES = Path("/etc/kubernetes")
ADMIN_KUBECONFIG = KUBERNETES / "admin.conf"
CA = KUBERNETES / "pki/ca.crt"
ETCD_DATA = Path("/var/lib/etcd")
CONTAINERD_SOCKET = "/run/containerd/containerd.sock"
