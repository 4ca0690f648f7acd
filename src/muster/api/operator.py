"""The models and constants that ClusterManager and Klusterlet share."""

from typing import Annotated, Literal

from muster.api.meta import Conditions, Doc, Group, Int64, Model, Name, ObjectNamespace, Plural, Version
from muster.api.pods import Resources

GROUP = "operator.open-cluster-management.io"
PULL_SECRET = "open-cluster-management-image-pull-credentials"
# An annotation with extra options for `muster hub` or `muster agent`, for settings that OCM's schemas lack.
ARGUMENTS = "fleet.muster.dev/arguments"

# Condition types.
APPLIED = "Applied"
PROGRESSING = "Progressing"
SETTINGS_SUPPORTED = "SettingsSupported"
VALID_FEATURE_GATES = "ValidFeatureGates"
DELETING = "Deleting"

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
    mode: Annotated[Literal["Enable", "Disable"], Doc("Whether the feature is enabled or disabled.")] = (
        "Disable"
    )


class Features(Model):
    """Settings of one component."""

    feature_gates: Annotated[list[FeatureGate], Doc("Features to turn on or off.")] = []


class ResourcePolicy(Model):
    """The resource requests and limits of every container."""

    type: Annotated[
        Literal["Default", "BestEffort", "ResourceRequirement"],
        Doc("Default sets built-in requests, BestEffort none, and ResourceRequirement those given."),
    ] = "Default"
    resource_requirements: Resources | None = None


class RelatedResource(Model):
    """An object that the operator maintains."""

    group: Group
    version: Version
    resource: Plural
    name: Name
    namespace: ObjectNamespace = ""


class Generation(RelatedResource):
    """A workload that the operator maintains."""

    last_generation: Annotated[
        Int64, Doc("The workload's generation after the last reconcile.", required=True)
    ] = 0


class OperatorStatus(Model):
    """The state of the installation, as reported by the operator."""

    conditions: Conditions = []
    observed_generation: Annotated[Int64, Doc("The generation that was last reconciled.")] = 0
    generations: Annotated[list[Generation], Doc("The Deployments that the operator maintains.")] = []
    related_resources: Annotated[list[RelatedResource], Doc("All objects that the operator maintains.")] = []
