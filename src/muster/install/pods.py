"""Builds the Deployment of a hub, agent or operator. Its pods meet the restricted Pod Security Standard."""

import re
from collections.abc import Sequence

from muster import __version__
from muster.api.meta import Json
from muster.errors import UsageError
from muster.install.objects import DEPLOYMENTS
from muster.install.process_rbac import Account

LOCAL_IMAGE = f"localhost/muster:{__version__}"  # The name that `make image` gives the image.
ROLE_LABEL = "fleet.muster.dev/role"
HEALTH_PORT = 8000
USER = 65532

_HOST = r"(?:[a-zA-Z0-9](?:[a-zA-Z0-9.-]*[a-zA-Z0-9])?|\[[a-fA-F0-9:]+\])(?::[0-9]+)?"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_IMAGE = re.compile(
    rf"(?:{_HOST}/)?{_PART}(?:/{_PART})*(?::\w[\w.-]{{0,127}})?(?:@\w+:[a-f0-9]{{32,}})?", re.ASCII
)


def check_image(image: str) -> None:
    if len(image) > 512 or not _IMAGE.fullmatch(image):
        raise UsageError(
            f"{image!r} is not an image reference; write it like registry.example.com/muster:1.0"
        )


def deployment(
    name: str,
    account: Account,
    role: str,
    image: str,
    arguments: Sequence[str],
    *,
    labels: dict[str, str],
    selector: dict[str, str] | None = None,
    container: Json | None = None,
    pod: Json | None = None,
    annotations: dict[str, str] | None = None,
    replicas: int = 1,
    ports: dict[str, int] | None = None,
    ready_path: str = "/readyz",
) -> Json:
    """A Deployment manifest. `container` and `pod` hold extra fields for their specs; empty ones are left out.

    For each of `ports`, the process gets the option --NAME-address.
    """
    ports = {"health": HEALTH_PORT} | (ports or {})
    selector = selector or {ROLE_LABEL: role}
    labels = labels | selector | {"app.kubernetes.io/name": "muster", ROLE_LABEL: role}
    container = container or {}

    def probe(path: str, period: int, failures: int) -> Json:
        target = {"path": path, "port": "health"}
        return {"httpGet": target, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures}

    main_container = {
        "name": role,
        "image": image,
        # Escaped, since the kubelet would expand $(NAME) even in text that a user wrote.
        "args": [
            *(argument.replace("$", "$$") for argument in arguments),
            *(f"--{key}-address=[$(POD_IP)]:{port}" for key, port in ports.items()),
        ],
        **container,
        "env": [
            {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
            *container.get("env", []),
        ],
        "ports": [{"name": key, "containerPort": port} for key, port in ports.items()],
        "livenessProbe": probe("/healthz", 10, 12),
        "readinessProbe": probe(ready_path, 2, 5),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}, *container.get("volumeMounts", [])],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    anti_affinity = [
        {
            "weight": weight,
            "podAffinityTerm": {"topologyKey": key, "labelSelector": {"matchLabels": selector}},
        }
        for weight, key in ((70, "topology.kubernetes.io/zone"), (30, "kubernetes.io/hostname"))
    ]
    # An affinity, because a nodeSelector that a user gives would replace ours.
    on_linux = {"matchExpressions": [{"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]}]}
    spec = {
        "os": {"name": "linux"},
        "serviceAccountName": account.name,
        "enableServiceLinks": False,
        # No runAsUser: the image has a user, and some clusters assign their own.
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "affinity": {
            "nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_linux]}
            },
            "podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": anti_affinity},
        },
        "containers": [_without_empty(main_container)],
        **(pod or {}),
        "volumes": [{"name": "tmp", "emptyDir": {}}, *(pod or {}).get("volumes", [])],
    }
    # A pod that cannot start must never replace a running one. With host ports, though, both cannot run at once.
    surge = 0 if spec.get("hostNetwork") else 1
    return DEPLOYMENTS.body(
        name,
        account.namespace,
        {"labels": labels},
        spec={
            "replicas": replicas,
            "selector": {"matchLabels": selector},
            "strategy": {
                "type": "RollingUpdate",
                "rollingUpdate": {"maxSurge": surge, "maxUnavailable": 1 - surge},
            },
            "template": {
                "metadata": _without_empty({"labels": labels, "annotations": annotations}),
                "spec": _without_empty(spec),
            },
        },
    )


def _without_empty(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value not in (None, "", [], {})}
