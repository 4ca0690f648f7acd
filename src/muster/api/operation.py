"""Operation, a plan of steps to run on nodes, and NodeTask, one attempt at one step on one node."""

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


class Input(Model):
    """A text parameter that is filled in as a node takes its task, and is stored in no task."""

    name: Annotated[str, Doc("The action's parameter.", minLength=1, maxLength=63)]
    key: Annotated[str, Doc("The output's name, or the Secret's key.", minLength=1, maxLength=253)]
    step: Annotated[str, Doc("The earlier step whose output it is, secret or not.", maxLength=63)] = ""
    node: Annotated[
        str,
        Doc("Whose output; by default the only node that ran that step, else this node.", maxLength=63),
    ] = ""
    secret: Annotated[str, Doc("Instead of a step: a Secret in muster-nodes.", maxLength=253)] = ""


class Step(Model):
    """One action, on a set of nodes. The next step starts when this one has succeeded."""

    name: Annotated[str, Doc("Unique in the operation.", pattern=DNS_LABEL, maxLength=63)]
    action: Annotated[str, Doc("What to run, such as exec.", minLength=1, maxLength=63)]
    nodes: Annotated[
        list[Annotated[str, Doc(maxLength=63)]], Doc("The FleetNodes.", minItems=1, maxItems=1000)
    ]
    run_on: Annotated[
        Literal["All", "Any"],
        Doc(
            "All run it side by side. With Any, one node at a time tries, Ready ones first, until one succeeds."
        ),
    ] = "All"
    parameters: Annotated[Json, Doc("The action's parameters. Secrets belong in inputs.")] = {}
    inputs: Annotated[list[Input], Doc("Further parameters, from outputs and Secrets.", maxItems=32)] = []
    timeout_seconds: Annotated[int, Doc("The limit for one attempt.", minimum=1, maximum=_DAY)] = 600
    start_seconds: Annotated[
        int,
        Doc("How long an idle node may take to begin, before the step fails there.", minimum=1, maximum=_DAY),
    ] = 300
    retries: Annotated[int, Doc("Further attempts on each node after a failure.", minimum=0, maximum=10)] = 0


class OperationSpec(Model):
    """The plan, which cannot be changed, and the requests to stop or resume it."""

    target: Annotated[
        str,
        Doc(
            "What it changes, such as cluster/edge. A target's operations take turns.",
            minLength=1,
            maxLength=253,
        ),
    ]
    steps: Annotated[list[Step], Doc("In order.", minItems=1, maxItems=256)]
    type: Annotated[str, Doc("What it is for, as one word.", maxLength=63)] = ""
    timeout_seconds: Annotated[
        int, Doc("The limit for all steps, counted again after a retry.", minimum=1, maximum=7 * _DAY)
    ] = 5400
    ttl_seconds: Annotated[int, Doc("Delete it this long after it ends; 0 keeps it.", minimum=0)] = 0
    cancel: Annotated[bool, Doc("Start nothing more, and stop what is running.")] = False
    abandon: Annotated[bool, Doc("With cancel: do not wait for nodes to confirm that they have stopped.")] = (
        False
    )
    retry: Annotated[int, Doc("Raise it to resume a failed or cancelled operation.", minimum=0)] = 0


class StepStatus(Model):
    """How far one step is."""

    name: Annotated[str, Doc("The step's name.")]
    phase: Annotated[Phase, Doc("Its state.")]
    succeeded: Annotated[int, Doc("On how many nodes it has succeeded.")] = 0
    message: Annotated[str, Doc("What it waits for, or where and why it failed.")] = ""


class OperationStatus(Model):
    """How far the operation is."""

    phase: Annotated[Phase | None, Doc("Its state. It ends only when none of its tasks is active.")] = None
    message: Annotated[str, Doc("What it waits for, or why it failed.")] = ""
    steps: Annotated[list[StepStatus], Doc("The steps that have begun.")] = []
    retry: Annotated[int, Doc("The spec.retry that this status answers.")] = 0
    node_uids: Annotated[
        dict[str, str], Doc("The machines that are meant. One that later takes such a name is sent nothing.")
    ] = field(default={}, name="nodeUIDs")
    start_time: Annotated[Time | None, Doc("When it began, or was last resumed.")] = None
    end_time: Annotated[Time | None, Doc("When it ended.")] = None


_PLAN_STAYS = {
    "self.target == oldSelf.target && self.steps == oldSelf.steps": (
        "an operation's target and steps cannot be changed; make a new operation"
    )
}


class Operation(Object):
    """Steps to run on nodes. Its name makes it happen once, however often it is asked for."""

    spec: Annotated[OperationSpec, Doc(rules=_PLAN_STAYS)]
    status: OperationStatus = field(default_factory=OperationStatus)

    @property
    def phase(self) -> Phase:
        """Pending too from the moment that a retry is asked for."""
        resumed = self.status.phase in ("Failed", "Cancelled") and self.spec.retry > self.status.retry
        return "Pending" if resumed else self.status.phase or "Pending"

    @property
    def ended(self) -> bool:
        return self.phase in ENDED

    def superseded_by(self, others: Iterable["Operation"]) -> "Operation | None":
        """One of its target that began after it. Then its remaining steps may no longer be right."""
        began = self.status.start_time or self.status.end_time
        later = (
            other
            for other in others
            if began and other.spec.target == self.spec.target and (other.status.start_time or "") > began
        )
        return next(later, None)


class TaskSpec(Model):
    """Which attempt this is. Its action and parameters are those of the step."""

    operation: Annotated[str, Doc("The operation's name.")]
    step: Annotated[str, Doc("The step's name.")]
    node: Annotated[str, Doc("The node's name.")]
    node_uid: Annotated[str, Doc("The node's UID.")] = field(name="nodeUID")
    attempt: Annotated[int, Doc("Counts from 1, for this step on this node.")]
    retry: Annotated[int, Doc("The operation's spec.retry when it was made.")] = 0
    cancel: Annotated[bool, Doc("The node is to stop it.")] = False


class TaskStatus(Model):
    """The attempt's state. Once it has ended, it never changes."""

    phase: Annotated[Phase | None, Doc("Running is stored before the node is given the task.")] = None
    reason: Annotated[str, Doc("Why it did not succeed, as one CamelCase word.")] = ""
    message: Annotated[str, Doc("The same, for people.")] = ""
    executor: Annotated[str, Doc("The journal of the agent that took it.")] = ""
    outputs: Annotated[dict[str, str], Doc("What the action returned.")] = {}
    secret_outputs: Annotated[list[str], Doc("The keys of the Secret of this name in muster-nodes.")] = []
    start_time: Annotated[Time | None, Doc("When the node took it.")] = None
    end_time: Annotated[Time | None, Doc("When the hub learnt its outcome.")] = None


class NodeTask(Object):
    """One attempt at one step of an operation, on one node. The hub makes these."""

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
