"""What ClusterManager and Klusterlet have in common."""

from typing import Annotated, Literal

from muster.api.meta import Conditions, Doc, Group, InNamespace, Int64, Model, Name, Plural, Version
from muster.api.pods import Resources

GROUP = "operator.open-cluster-management.io"
PULL_SECRET = "open-cluster-management-image-pull-credentials"
APPLIED = "Applied"
SUPPORTED = "SettingsSupported"
REMOVING = "Deleting"
# More options for `muster hub` or `muster agent`, for what OCM's schemas have no field for.
ARGUMENTS = "fleet.muster.dev/arguments"

HOSTNAME = (
    r"^(([a-zA-Z0-9]|[a-zA-Z0-9][a-zA-Z0-9\-]*[a-zA-Z0-9])\.)*"
    r"([A-Za-z0-9]|[A-Za-z0-9][A-Za-z0-9\-]*[A-Za-z0-9])$"
)

Image = Annotated[str, Doc("The image to run.")]
AuthType = Annotated[Literal["csr", "awsirsa", "grpc"], Doc("How agents authenticate.", required=True)]
Arn = Annotated[
    str,
    Doc(
        "The ARN of an EKS cluster.",
        pattern=r"^arn:aws:eks:([a-zA-Z0-9-]+):(\d{12}):cluster/([a-zA-Z0-9-]+)$",
    ),
]


class FeatureGate(Model):
    """Turns one feature on or off."""

    feature: Annotated[str, Doc("The feature's name.")]
    mode: Annotated[Literal["Enable", "Disable"], Doc("On or off.")] = "Disable"


class Features(Model):
    """Settings of one component."""

    feature_gates: Annotated[list[FeatureGate], Doc("Features to turn on or off.")] = []


class ResourcePolicy(Model):
    """The resources of every container."""

    type: Annotated[
        Literal["Default", "BestEffort", "ResourceRequirement"],
        Doc("The built-in requests, none, or resourceRequirements."),
    ] = "Default"
    resource_requirements: Resources | None = None


class RelatedResource(Model):
    """An object that the operator maintains."""

    group: Group
    version: Version
    resource: Plural
    name: Name
    namespace: InNamespace = ""


class Generation(RelatedResource):
    """A workload that the operator maintains."""

    last_generation: Annotated[Int64, Doc("The generation that it last wrote.", required=True)] = 0


class OperatorStatus(Model):
    """What the operator reports."""

    conditions: Conditions = []
    observed_generation: Annotated[Int64, Doc("The generation that was acted on.")] = 0
    generations: Annotated[list[Generation], Doc("Its workloads.")] = []
    related_resources: Annotated[list[RelatedResource], Doc("Everything that it maintains.")] = []
