"""Finds an installed operator's Deployment, and preserves what users have changed in it."""

from collections.abc import Sequence

from muster.api.meta import Document, Json
from muster.errors import MusterError
from muster.install.objects import DEPLOYMENTS
from muster.install.operators import HUB, Side
from muster.install.pods import ROLE_LABEL
from muster.kube.client import Client


def operator_selector(side: Side) -> str:
    return f"{ROLE_LABEL}={side.name}-operator"


async def find_operator(client: Client, side: Side) -> Document | None:
    """The operator's Deployment, in any namespace."""
    deployments = await client.list(DEPLOYMENTS, labels=operator_selector(side))
    return next((deployment for deployment in deployments if deployment.name == side.operator_name), None)


def refuse_if_helm_managed(operator: Document | None, helm_command: str) -> None:
    if operator and (release := operator.metadata.annotations.get("meta.helm.sh/release-name")):
        raise MusterError(f"the operator belongs to the Helm release {release}; use `{helm_command}`")


def no_operator_error(client: Client, side: Side) -> MusterError:
    command = "init" if side is HUB else "join"
    return MusterError(
        f"{client.server} has no operator for the {side.runs}; `muster {command} --image` installs one"
    )


def keep_customizations(manifests: Sequence[Json], operator: Document | None) -> Sequence[Json]:
    """Copies the live operator's replicas, arguments, resources and pull secrets into its new manifest."""
    for manifest in manifests:
        if operator and manifest["kind"] == DEPLOYMENTS.kind:
            live_spec, spec = operator.json()["spec"], manifest["spec"]
            live_pod, pod = live_spec["template"]["spec"], spec["template"]["spec"]
            spec["replicas"] = live_spec.get("replicas") or 1
            pod["containers"][0] |= {
                key: value for key, value in live_pod["containers"][0].items() if key in ("args", "resources")
            }
            if "imagePullSecrets" in live_pod:
                pod.setdefault("imagePullSecrets", live_pod["imagePullSecrets"])
    return manifests
