"""Operation, a list of steps to run on nodes, and NodeTask, one attempt at one step on one node."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

from msgspec import field

from muster.api.meta import DNS_LABEL, Doc, Json, Model, Object, Resource, Time
from muster.api.node import GROUP

OPERATION_LABEL = f"{GROUP}/operation-uid"  # On its tasks, and on the Secrets of their outputs.
OPERATION_FINALIZER = f"{GROUP}/stop-tasks"

Phase = Literal["Pending", "Running", "Succeeded", "Failed", "Cancelled"]
ENDED = ("Succeeded", "Failed", "Cancelled")
_DAY = 86400


class StepInput(Model):
    """A string parameter that is resolved when a node takes its task, so that no task stores it."""

    name: Annotated[str, Doc("The action's parameter.", minLength=1, maxLength=63)]
    key: Annotated[str, Doc("The output's name, or the Secret's key.", minLength=1, maxLength=253)]
    step: Annotated[
        str, Doc("The earlier step that produced the output, which may be a secret one.", maxLength=63)
    ] = ""
    node: Annotated[
        str,
        Doc(
            "The node that produced it. By default the only one that ran that step, else this node.",
            maxLength=63,
        ),
    ] = ""
    secret: Annotated[
        str, Doc("A Secret in muster-nodes to read the value from, instead of a step.", maxLength=253)
    ] = ""


class Step(Model):
    """One action, on a set of nodes. The next step starts when this one has succeeded."""

    name: Annotated[str, Doc("The step's name, unique in the operation.", pattern=DNS_LABEL, maxLength=63)]
    action: Annotated[str, Doc("What to run, such as exec.", minLength=1, maxLength=63)]
    nodes: Annotated[
        list[Annotated[str, Doc(maxLength=63)]],
        Doc("The FleetNodes to run it on.", minItems=1, maxItems=1000),
    ]
    run_on: Annotated[
        Literal["All", "Any"],
        Doc(
            "All runs it on every node in parallel. Any tries one node at a time, Ready ones first, until one succeeds."
        ),
    ] = "All"
    parameters: Annotated[Json, Doc("The action's parameters. Secrets belong in inputs.")] = {}
    inputs: Annotated[list[StepInput], Doc("Further parameters, from outputs and Secrets.", maxItems=32)] = []
    timeout_seconds: Annotated[int, Doc("The timeout for one attempt.", minimum=1, maximum=_DAY)] = 600
    start_seconds: Annotated[
        int,
        Doc("How long an idle node may take to start before the step fails on it.", minimum=1, maximum=_DAY),
    ] = 300
    retries: Annotated[
        int, Doc("How many times to retry on each node after a failure.", minimum=0, maximum=10)
    ] = 0


class OperationSpec(Model):
    """The steps, which are immutable, and the requests to cancel or retry them."""

    target: Annotated[
        str,
        Doc(
            "What it changes, such as cluster/edge. Operations on one target run one at a time.",
            minLength=1,
            maxLength=253,
        ),
    ]
    steps: Annotated[list[Step], Doc("The steps, in the order in which they run.", minItems=1, maxItems=256)]
    type: Annotated[str, Doc("What it is for, as one word.", maxLength=63)] = ""
    timeout_seconds: Annotated[
        int, Doc("The timeout for all steps together. A retry restarts it.", minimum=1, maximum=7 * _DAY)
    ] = 5400
    ttl_seconds: Annotated[int, Doc("Delete it this long after it ends; 0 keeps it.", minimum=0)] = 0
    cancel: Annotated[bool, Doc("Start no more tasks, and stop the running ones.")] = False
    abandon: Annotated[bool, Doc("With cancel: do not wait for nodes to confirm that they have stopped.")] = (
        False
    )
    retry: Annotated[int, Doc("Increment it to resume a failed or cancelled operation.", minimum=0)] = 0


class StepStatus(Model):
    """The progress of one step."""

    name: Annotated[str, Doc("The step's name.")]
    phase: Annotated[Phase, Doc("The step's phase.")]
    succeeded: Annotated[int, Doc("On how many nodes it has succeeded.")] = 0
    message: Annotated[str, Doc("What it waits for, or where and why it failed.")] = ""


class OperationStatus(Model):
    """The progress of the operation."""

    phase: Annotated[
        Phase | None, Doc("The operation's phase. It ends only when none of its tasks is active.")
    ] = None
    reason: Annotated[str, Doc("Set while it waits for another operation or for NATS.")] = ""
    message: Annotated[str, Doc("What it waits for, or why it failed.")] = ""
    steps: Annotated[list[StepStatus], Doc("The steps that have started.")] = []
    retry: Annotated[int, Doc("The spec.retry that this status reflects.")] = 0
    node_uids: Annotated[
        dict[str, str],
        Doc("The UID of each node, by name. A machine that later reuses the name gets no task."),
    ] = field(default={}, name="nodeUIDs")
    start_time: Annotated[Time | None, Doc("When it started, or was last resumed.")] = None
    end_time: Annotated[Time | None, Doc("When it ended.")] = None


_STEPS_ARE_IMMUTABLE = {
    "self.target == oldSelf.target && self.steps == oldSelf.steps": (
        "an operation's target and steps cannot be changed; create a new operation"
    )
}


class Operation(Object):
    """Steps to run on nodes. Applying an existing Operation again runs nothing."""

    spec: Annotated[OperationSpec, Doc(rules=_STEPS_ARE_IMMUTABLE)]
    status: OperationStatus = field(default_factory=OperationStatus)

    @property
    def phase(self) -> Phase:
        """The phase in the status, or Pending as soon as a retry is requested."""
        resumed = self.status.phase in ("Failed", "Cancelled") and self.spec.retry > self.status.retry
        return "Pending" if resumed else self.status.phase or "Pending"

    @property
    def ended(self) -> bool:
        return self.phase in ENDED

    def superseded_by(self, others: Iterable["Operation"]) -> "Operation | None":
        """An operation on the same target that started later, and so may have invalidated the remaining steps."""
        started = self.status.start_time or self.status.end_time
        later = (
            other
            for other in others
            if started and other.spec.target == self.spec.target and (other.status.start_time or "") > started
        )
        return next(later, None)


class TaskSpec(Model):
    """Which attempt this is. Its action and parameters are those of the step."""

    operation: Annotated[str, Doc("The operation's name.")]
    step: Annotated[str, Doc("The step's name.")]
    node: Annotated[str, Doc("The node's name.")]
    node_uid: Annotated[str, Doc("The node's UID.")] = field(name="nodeUID")
    attempt: Annotated[int, Doc("Counts from 1, for this step on this node.")]
    retry: Annotated[int, Doc("The operation's spec.retry when the task was created.")] = 0
    cancel: Annotated[bool, Doc("Tells the node to stop the task.")] = False


class TaskStatus(Model):
    """The attempt's state. Once it has ended, it never changes."""

    phase: Annotated[
        Phase | None, Doc("The task's phase. Running is stored before the node is given the task.")
    ] = None
    reason: Annotated[str, Doc("Why it did not succeed, as one CamelCase word.")] = ""
    message: Annotated[str, Doc("A human-readable explanation of the reason.")] = ""
    executor: Annotated[str, Doc("The ID of the task journal of the agent that took it.")] = ""
    outputs: Annotated[dict[str, str], Doc("What the action returned.")] = {}
    secret_outputs: Annotated[
        list[str], Doc("The names of the secret outputs, in this task's Secret in muster-nodes.")
    ] = []
    start_time: Annotated[Time | None, Doc("When the node took it.")] = None
    end_time: Annotated[Time | None, Doc("When the hub recorded its result.")] = None


class NodeTask(Object):
    """One attempt at one step of an operation, on one node. The hub creates these."""

    spec: TaskSpec
    status: TaskStatus = field(default_factory=TaskStatus)

    @property
    def phase(self) -> Phase:
        return self.status.phase or "Pending"

    @property
    def ended(self) -> bool:
        return self.phase in ENDED

    @property
    def operation_uid(self) -> str:
        return self.metadata.labels.get(OPERATION_LABEL, "")


OPERATIONS = Resource(GROUP, "v1alpha1", "operations", "Operation", Operation, namespaced=False)
TASKS = Resource(GROUP, "v1alpha1", "nodetasks", "NodeTask", NodeTask, namespaced=False)


def new_operation(
    name: str, target: str, steps: Sequence[Step], metadata: Json | None = None, **spec: Any
) -> Json:
    """The body to create. `spec` takes OperationSpec's other fields."""
    metadata = {"finalizers": [OPERATION_FINALIZER], **(metadata or {})}
    return OPERATIONS.body(name, metadata=metadata, spec=OperationSpec(target, list(steps), **spec))
