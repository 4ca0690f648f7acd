"""The Kubernetes kinds that Muster's own controllers use, cut down to the fields that they read."""

from msgspec import field

from muster.api.meta import Document, Json, Model, Object, Resource


class Secret(Object):
    data: dict[str, bytes] = {}


class LeaseSpec(Model):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    lease_transitions: int = 0
    renew_time: str | None = None


class Lease(Object):
    spec: LeaseSpec = field(default_factory=LeaseSpec)


class NodeSpec(Model):
    unschedulable: bool = False


class NodeStatus(Model):
    capacity: dict[str, str] = {}
    allocatable: dict[str, str] = {}


class Node(Object):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


class SigningRequestSpec(Model):
    request: bytes
    signer_name: str
    usages: list[str] = []
    expiration_seconds: int | None = None
    username: str = ""
    uid: str = ""
    groups: list[str] = []
    extra: dict[str, list[str]] = {}


class SigningRequestCondition(Model):
    type: str
    status: str = "True"
    reason: str = ""
    message: str = ""
    last_update_time: str | None = None


class SigningRequestStatus(Model):
    conditions: list[SigningRequestCondition] = []
    certificate: bytes = b""


class SigningRequest(Object):
    spec: SigningRequestSpec
    status: SigningRequestStatus = field(default_factory=SigningRequestStatus)

    @property
    def approved(self) -> bool:
        return any(condition.type == "Approved" for condition in self.status.conditions)

    @property
    def refusal(self) -> SigningRequestCondition | None:
        conditions = self.status.conditions
        return next((condition for condition in conditions if condition.type in ("Denied", "Failed")), None)

    @property
    def pending(self) -> bool:
        return not self.approved and self.refusal is None


class Role(Object):
    rules: list[Json] | None = None


class Binding(Object):
    role_ref: Json
    subjects: list[Json] = []


RBAC = "rbac.authorization.k8s.io"
_ADMISSION = "admissionregistration.k8s.io"

NAMESPACES = Resource("", "v1", "namespaces", "Namespace", Object, namespaced=False)
NODES = Resource("", "v1", "nodes", "Node", Node, namespaced=False)
SECRETS = Resource("", "v1", "secrets", "Secret", Secret)
SELF_SUBJECT_REVIEWS = Resource(
    "authentication.k8s.io", "v1", "selfsubjectreviews", "SelfSubjectReview", Document, namespaced=False
)
SERVICE_ACCOUNTS = Resource("", "v1", "serviceaccounts", "ServiceAccount", Object)
EVENTS = Resource("events.k8s.io", "v1", "events", "Event", Document)
LEASES = Resource("coordination.k8s.io", "v1", "leases", "Lease", Lease)
SIGNING_REQUESTS = Resource(
    "certificates.k8s.io",
    "v1",
    "certificatesigningrequests",
    "CertificateSigningRequest",
    SigningRequest,
    False,
)
CLUSTER_ROLES = Resource(RBAC, "v1", "clusterroles", "ClusterRole", Role, namespaced=False)
CLUSTER_ROLE_BINDINGS = Resource(RBAC, "v1", "clusterrolebindings", "ClusterRoleBinding", Binding, False)
ROLES = Resource(RBAC, "v1", "roles", "Role", Role)
ROLE_BINDINGS = Resource(RBAC, "v1", "rolebindings", "RoleBinding", Binding)
ACCESS_REVIEWS = Resource(
    "authorization.k8s.io", "v1", "subjectaccessreviews", "SubjectAccessReview", Document, namespaced=False
)
CRDS = Resource(
    "apiextensions.k8s.io", "v1", "customresourcedefinitions", "CustomResourceDefinition", Document, False
)
ADMISSION_POLICIES = Resource(
    _ADMISSION, "v1", "validatingadmissionpolicies", "ValidatingAdmissionPolicy", Object, False
)
ADMISSION_POLICY_BINDINGS = Resource(
    _ADMISSION, "v1", "validatingadmissionpolicybindings", "ValidatingAdmissionPolicyBinding", Object, False
)
