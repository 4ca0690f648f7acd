"""Adapts the administrator's kubeconfig that kubeadm writes for use outside the cluster's nodes."""

from dataclasses import replace

from muster.kube import kubeconfig


def with_server(config: bytes, server: str) -> bytes:
    admin = kubeconfig.parse(config, "the cluster's kubeconfig")
    pair = {"client-certificate-data": admin.certificate, "client-key-data": admin.key}
    user = {key: kubeconfig.encode(value) for key, value in pair.items() if isinstance(value, bytes)}
    return kubeconfig.render(replace(admin, server=server), user, user_name=f"{admin.cluster_name}-admin")
