"""HookRun: the hooks of one event, which a cluster's agent runs once and in order."""

from typing import Annotated, Literal

from msgspec import field

from muster.api.meta import Doc, Int64, Model, Name, Object, ObjectNamespace, Resource, Time
from muster.api.release import GROUP, Names

# On a hook's live object: the name of the HookRun that created it.
CREATED_BY = f"{GROUP}/hook-run"
# On the run of a gate's Job: a label, and an annotation with the release's key.
GATE = f"{GROUP}/gate"
# Not one of helm's events. It has no hooks, and retires helm's record of the release.
TAKE_OVER = "take-over"

SEALING_PURPOSE = b"muster hooks, version 1"

RunPhase = Literal["Running", "Succeeded", "Failed"]


class HelmRecordRef(Model):
    """The Secrets in which helm keeps a release."""

    name: Annotated[str, Doc("The release's name.")]
    namespace: Annotated[str, Doc("Its namespace on the cluster.")]
    revision: Annotated[Int64, Doc("Its last revision. If there is a later one, nothing is deleted.")]


class HookRunSpec(Model):
    """What to run."""

    event: Annotated[str, Doc("The event, such as pre-upgrade.")] = ""
    content: Annotated[bytes, Doc("The hooks and the objects that they need, as zlib-compressed JSON.")] = b""
    works: Annotated[Names, Doc("The release's works. Their executor limits the hooks too.")] = []
    revision_time: Annotated[str, Doc("Nothing is run on a cluster that has applied a later revision.")] = ""
    timeout_seconds: Annotated[Int64, Doc("How long each hook may take.", minimum=1)] = 600
    retire: HelmRecordRef | None = None
    sealed_to: Annotated[str, Doc("The id of the cluster's key, if the content is encrypted to it.")] = ""
    team: Annotated[str, Doc("The hooks run as this team.")] = ""


class HookStatus(Model):
    """A hook whose object has been created."""

    kind: Annotated[str, Doc("The object's kind.")]
    name: Name
    uid: Annotated[str, Doc("The object's UID.")]
    phase: Annotated[RunPhase, Doc("The hook's state.")]
    namespace: ObjectNamespace = ""


class HookRunStatus(Model):
    """The agent's progress, from which it carries on after a restart."""

    phase: Annotated[RunPhase | None, Doc("It is Running until the delete policies have been followed.")] = (
        None
    )
    since: Annotated[Time | None, Doc("When the run began, or its last hook ended.")] = None
    hooks: Annotated[list[HookStatus], Doc("The hooks that have begun, in order.", atomic=True)] = []
    reason: Annotated[str, Doc("Why it has failed, as one word.")] = ""
    message: Annotated[
        str, Doc("What it waits for, or why it has failed, with the last lines of the log.")
    ] = ""

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


class HookRun(Object):
    """Hooks for the agent of this namespace's cluster. Whoever may create one can write all that the agent can."""

    spec: Annotated[HookRunSpec, Doc("What to run. It is run once.")] = field(default_factory=HookRunSpec)
    status: HookRunStatus = field(default_factory=HookRunStatus)


class HookRunSummary(Object):
    """A HookRun without its content, for the hub's cache."""

    status: HookRunStatus = field(default_factory=HookRunStatus)


HOOK_RUNS = Resource(GROUP, "v1alpha1", "hookruns", "HookRun", HookRun)
HOOK_RUN_SUMMARIES = HOOK_RUNS.seen_as(HookRunSummary)
