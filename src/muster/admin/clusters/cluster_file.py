"""The file of `muster cluster apply`: a cluster's machines, and the rest of its spec."""

import difflib
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from muster.admin.cluster_selection import check_labels
from muster.admin.nodes.ssh import SshTarget
from muster.api.cluster import check_cluster_name
from muster.api.kubeadm import VERSION_PATTERN, KubeadmSpec
from muster.api.meta import Json, Model
from muster.api.node import name_problem
from muster.errors import MusterError, UsageError
from muster.formats import yaml
from muster.node.service import check_settings

FORMAT = 1
_SET_BY_HOSTS = "controlPlane", "workers", "nodeLabels"


class HostEntry(Model, forbid_unknown_fields=True):
    ssh: str
    role: Literal["control-plane", "worker"] = "worker"
    name: str = ""
    labels: dict[str, str] = {}
    agent: Json = {}

    @property
    def target(self) -> SshTarget:
        return SshTarget.parse(self.ssh)


class ClusterFile(Model):
    name: str
    version: Annotated[str, Meta(pattern=VERSION_PATTERN)]
    hosts: Annotated[list[HostEntry], Meta(min_length=1)]
    labels: dict[str, str] | None = None
    agent: Json = {}  # For every host.
    bundle: str = ""
    cni: list[str] = []
    spec: Json = {}  # Every other key of the file.


def read_cluster_file(path: Path) -> ClusterFile:
    """Paths in it are relative to its folder. A key without a value counts as absent."""
    values = yaml.load(path.read_bytes(), str(path))
    try:
        if not isinstance(values, dict) or "kind" in values:
            raise UsageError(
                "it must have name, version and hosts; for a KubeadmCluster, use `muster cluster create -f`"
            )
        file = _parse({key: value for key, value in values.items() if value is not None})
    except (MusterError, msgspec.ValidationError) as error:
        raise UsageError(f"{path}: {error}") from None
    file.bundle = file.bundle and str(
        path.parent / Path(file.bundle.replace("{version}", file.version)).expanduser()
    )
    file.cni = [str(path.parent / Path(name).expanduser()) for name in file.cni]
    return file


def _parse(values: dict[str, Any]) -> ClusterFile:
    if str(found := values.pop("format", FORMAT)) != str(FORMAT):
        raise UsageError(f"it has format {found}, and this Muster reads {FORMAT}")
    own = [field.encode_name for field in msgspec.structs.fields(ClusterFile) if field.name != "spec"]
    of_spec = [
        field.encode_name
        for field in msgspec.structs.fields(KubeadmSpec)
        if field.encode_name not in _SET_BY_HOSTS
    ]
    for key in values.keys() - {*own, *of_spec}:
        close = difflib.get_close_matches(str(key), [*own, *of_spec], 1)
        hint = (
            "; it follows from hosts"
            if key in _SET_BY_HOSTS
            else f"; did you mean {close[0]}?"
            if close
            else ""
        )
        raise UsageError(f"unknown key {key!r}{hint}")
    if not isinstance(values.get("version", ""), str):
        raise UsageError("version must be a full Kubernetes version, such as 1.34.3")
    spec = {key: value for key, value in values.items() if key not in own}
    file = msgspec.convert(values | {"spec": spec}, ClusterFile)
    file.version = file.version.removeprefix("v")
    msgspec.convert(spec | {"version": file.version, "controlPlane": []}, KubeadmSpec)
    if file.bundle and spec.get("packages"):
        raise UsageError("give either bundle or packages")
    if "labels" in spec.get("hub", {}):
        raise UsageError("write hub.labels as labels, at the top")
    check_cluster_name(file.name)
    check_labels(file.labels or {})
    for host in file.hosts:
        if host.name and (problem := name_problem(host.name)):
            raise UsageError(problem)
        check_labels(host.labels)
        check_settings(file.agent | host.agent, f"the agent of {host.target}")
    for named, count in Counter(
        [*(host.target for host in file.hosts), *(host.name for host in file.hosts if host.name)]
    ).items():
        if count > 1:
            raise UsageError(f"{named} is listed twice")
    if (servers := sum(host.role == "control-plane" for host in file.hosts)) not in (1, 3, 5):
        raise UsageError(f"1, 3 or 5 hosts must have `role: control-plane`, not {servers}")
    return file
