"""Pure: the pod settings that an object's spec comes to, and its Deployment's state as conditions."""

from dataclasses import dataclass, field
from pathlib import PurePosixPath

from muster.api.conditions import condition
from muster.api.meta import Condition, Document, Json
from muster.install.progress import Progress

FOLDER = PurePosixPath("/etc/muster")


@dataclass
class Workload:
    image: str
    arguments: list[str]
    resources: Json
    pod: Json
    secrets: dict[str, str] = field(default_factory=dict)  # Each is mounted in FOLDER, under its key here.

    def container_fields(self) -> Json:
        mounts = [{"name": key, "mountPath": str(FOLDER / key), "readOnly": True} for key in self.secrets]
        return {"resources": self.resources, "volumeMounts": mounts}

    def pod_fields(self, pull_secrets: list[Json]) -> Json:
        volumes = [{"name": key, "secret": {"secretName": name}} for key, name in self.secrets.items()]
        return self.pod | {"volumes": volumes, "imagePullSecrets": pull_secrets}


def server_annotation(server: str) -> dict[str, str]:
    """For a hosted pod's template, from `hosting.server_digest`."""
    return {"fleet.muster.dev/server": server} if server else {}


def described(live: Document | None) -> str:
    return f"Deployment {live.key}: {Progress.of(live)}" if live else "There is no Deployment"


def degraded(type: str, live: Document | None, functional: str, absent: str, short: str) -> Condition:
    """The arguments after the Deployment are the reason for each of its states."""
    whole = live is not None and Progress.of(live).available >= max(Progress.of(live).wanted, 1)
    return condition(type, not whole, functional if whole else short if live else absent, described(live))


def progressing(kind: str, live: Document | None) -> Condition:
    done = live is not None and Progress.of(live).done
    return condition(
        "Progressing", not done, kind + ("UpToDate" if done else "DeploymentRolling"), described(live)
    )
