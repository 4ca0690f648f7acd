"""ClusterQuery: a question that a command puts to a cluster's agent through the hub, and the agent's answer.

The spec has one field for each kind of question, and the status has a field of the same name for its answer.
"""

from typing import Annotated, Literal

from msgspec import Struct, field

from muster.api.builtin import Lease
from muster.api.meta import Doc, Group, Model, Name, Object, ObjectNamespace, Plural, Resource
from muster.api.release import GROUP
from muster.api.work import WorkSpec

# On a query: a random value that is the same for all the queries of one command.
ASKER_LABEL = f"{GROUP}/asker"
# On a cluster's Lease: the questions that its agent answers, and the Lease's renewTime, as in "diff,facts@2030-01-...".
ANSWERS = f"{GROUP}/answers"
DIFF, FACTS = "diff", "facts"
HOOKS = "hooks"  # Not a question: the agent runs HookRuns.
CONFINES_TEAMS = "teams"  # Nor this: it limits works, queries, hooks and prune requests to their team.
# The agent deletes a query this long after it first saw it.
EXPIRY_SECONDS = 600

ChangeAction = Literal["Create", "Update", "Replace", "None", "Fail", "Delete", "Keep", "Unknown"]
Kind = Annotated[str, Doc("The object's kind.")]


class DroppedObject(Model):
    """An object that the works have, and would no longer have."""

    kind: Kind
    name: Name
    group: Group = ""
    namespace: ObjectNamespace = ""
    in_use: Annotated[bool, Doc("It is the Namespace or CRD of an object that the works would have.")] = False
    moved: Annotated[bool, Doc("The works would have its kind and name in another namespace.")] = False

    @property
    def identity(self) -> tuple[str, str, str, str]:
        return self.group, self.kind, self.namespace, self.name


class DiffQuestion(Model):
    """Asks what a change to an application's works would do. A large change takes several queries."""

    works: Annotated[list[str], Doc("The names of the works that carry the application.", atomic=True)] = []
    work: WorkSpec = field(default_factory=WorkSpec)
    annotations: Annotated[dict[str, str], Doc("The annotations that the works would have.")] = {}
    dropped: Annotated[list[DroppedObject], Doc("The objects that would leave the works.", atomic=True)] = []
    show_secrets: Annotated[bool, Doc("Lets the answer hold the values of Secrets.")] = False


class Lookup(Struct, rename="camel", omit_defaults=True, frozen=True):
    """A call of `lookup` in a chart."""

    api_version: Annotated[str, Doc("The API group and version.")]
    resource: Plural
    namespace: Annotated[str, Doc("The namespace; empty for all, or for a cluster-scoped kind.")] = ""
    name: Annotated[str, Doc("The object's name; empty for a list.")] = ""


class FactsQuestion(Model):
    """Asks what a chart's render has to know of the cluster."""

    release: Annotated[str, Doc("The release's name, under which helm may have a record.")]
    namespace: Annotated[str, Doc("The release's namespace on the cluster.")]
    works: Annotated[
        list[str], Doc("The release's works. Their executor limits the reads.", atomic=True)
    ] = []
    lookups: Annotated[list[Lookup], Doc("The objects to read.", atomic=True)] = []
    lookups_only: Annotated[bool, Doc("Leaves out the version, the kinds and helm's record.")] = False
    helm_contents: Annotated[bool, Doc("Adds the values and manifests in helm's record.")] = False


class QuerySpec(Model):
    """The question."""

    diff: DiffQuestion | None = None
    facts: FactsQuestion | None = None
    team: Annotated[str, Doc("It is answered with this team's rights.")] = ""


class ObjectChange(Model):
    """What would happen to one object."""

    action: Annotated[ChangeAction, Doc("What would be done to it. Unknown means that no check could tell.")]
    kind: Kind
    name: Name
    group: Group = ""
    namespace: ObjectNamespace = ""
    adopted: Annotated[bool, Doc("It exists already, and no work has it.")] = False
    data: Annotated[bool, Doc("It is a claim or a volume, or its deletion would take one along.")] = False
    reason: Annotated[str, Doc("Why it would fail or be kept, as one word.")] = ""
    message: Annotated[str, Doc("Why it would fail or be kept.")] = ""
    fields: Annotated[list[str], Doc("How its fields would change, as lines of text.", atomic=True)] = []

    @property
    def identity(self) -> tuple[str, str, str, str]:
        return self.group, self.kind, self.namespace, self.name


class DiffAnswer(Model):
    """What the change would do, according to the live objects and a server-side dry run."""

    manifests: Annotated[list[ObjectChange], Doc("An entry for each manifest, in order.", atomic=True)] = []
    dropped: Annotated[list[ObjectChange], Doc("An entry for each dropped object.", atomic=True)] = []
    claims: Annotated[
        list[ObjectChange], Doc("The claims of the StatefulSets that would be deleted.", atomic=True)
    ] = []


class QueryStatus(Model):
    """The agent's answer."""

    phase: Annotated[
        Literal["Working", "Answered", "Failed"] | None, Doc("Working is reported only by a slow answer.")
    ] = None
    message: Annotated[str, Doc("Why the agent could not answer.")] = ""
    diff: DiffAnswer | None = None
    facts: Annotated[bytes, Doc("The facts, as zlib-compressed JSON. They may hold Secrets.")] = b""

    @property
    def finished(self) -> bool:
        return self.phase in ("Answered", "Failed")


class ClusterQuery(Object):
    """A question for the agent of this namespace's cluster. Whoever may create one can read all that the agent can."""

    spec: Annotated[QuerySpec, Doc("The question. It is answered once.")] = field(default_factory=QuerySpec)
    status: QueryStatus = field(default_factory=QueryStatus)


QUERIES = Resource(GROUP, "v1alpha1", "clusterqueries", "ClusterQuery", ClusterQuery)


def answers_annotation(renew_time: str) -> dict[str, str]:
    """The time voids the annotation as soon as another agent, which leaves it in place, renews the Lease."""
    return {ANSWERS: f"{DIFF},{FACTS},{HOOKS},{CONFINES_TEAMS}@{renew_time}"}


def answered_questions(lease: Lease) -> list[str]:
    questions, _, renew_time = lease.metadata.annotations.get(ANSWERS, "").partition("@")
    return questions.split(",") if renew_time == lease.spec.renew_time else []
