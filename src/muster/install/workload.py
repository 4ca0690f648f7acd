"""The pod settings that result from a ClusterManager's or Klusterlet's spec."""

from dataclasses import dataclass, field
from pathlib import PurePosixPath

from muster.api.meta import Json

MOUNT_ROOT = PurePosixPath("/etc/muster")


@dataclass
class Workload:
    image: str
    arguments: list[str]
    resources: Json
    pod: Json  # Extra fields of the pod's spec.
    secrets: dict[str, str] = field(default_factory=dict)  # Secret names, by their folder in MOUNT_ROOT.

    def container_fields(self) -> Json:
        mounts = [{"name": key, "mountPath": str(MOUNT_ROOT / key), "readOnly": True} for key in self.secrets]
        return {"resources": self.resources, "volumeMounts": mounts}

    def pod_fields(self, pull_secrets: list[Json]) -> Json:
        volumes = [{"name": key, "secret": {"secretName": name}} for key, name in self.secrets.items()]
        return self.pod | {"volumes": volumes, "imagePullSecrets": pull_secrets}


def server_annotation(server_digest: str) -> dict[str, str]:
    """A pod template annotation that restarts a hosted pod when its API server's address or CA changes."""
    return {"fleet.muster.dev/server": server_digest} if server_digest else {}
