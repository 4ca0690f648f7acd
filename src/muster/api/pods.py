"""Pod settings that add-ons and operators share."""

from typing import Annotated

from muster.api.meta import Doc, Int64, Model, Quantity


class PodToleration(Model):
    """A toleration, as in a pod's spec."""

    key: Annotated[str, Doc("The taint's key; empty matches any.")] = ""
    operator: Annotated[str, Doc("Equal or Exists.")] = ""
    value: Annotated[str, Doc("The taint's value.")] = ""
    effect: Annotated[str, Doc("The taint's effect; empty matches any.")] = ""
    toleration_seconds: Annotated[Int64 | None, Doc("How long a NoExecute taint is tolerated.")] = None


class NodePlacement(Model):
    """Which nodes the pods may run on."""

    node_selector: Annotated[dict[str, str], Doc("Labels that a node must have.")] = {}
    tolerations: Annotated[list[PodToleration], Doc("The node taints that the pods tolerate.")] = []


class ResourceClaim(Model):
    """One of the pod's resource claims."""

    name: Annotated[str, Doc("The claim's name.")]
    request: Annotated[str, Doc("One request in the claim; empty means all.")] = ""


class Resources(Model):
    """A container's resources."""

    requests: Annotated[dict[str, Quantity], Doc("The resources to reserve for the container.")] = {}
    limits: Annotated[dict[str, Quantity], Doc("The most that the container may use.")] = {}
    claims: Annotated[list[ResourceClaim], Doc("The resource claims that it uses.", keys=["name"])] = []
