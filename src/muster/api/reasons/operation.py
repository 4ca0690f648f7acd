"""The reasons in the status of an Operation and of a NodeTask."""

# Why an operation is waiting.
TARGET_BUSY = "TargetBusy"  # Another operation on the same target runs first.
NATS_DISCONNECTED = "NatsDisconnected"  # The hub is not connected to NATS.

# Why a task did not succeed.
ACTION_FAILED = "ActionFailed"  # The action ran, and failed.
TIMED_OUT = "TimedOut"  # The attempt exceeded the step's timeoutSeconds.
INTERRUPTED = "Interrupted"  # The agent or its machine stopped during the attempt.
JOURNAL_UNWRITABLE = "JournalUnwritable"  # The agent could not record the task, so did not run it.
REFUSED = "Refused"  # Another attempt would fail in the same way, as with an unknown action.
NOT_STARTED = "NotStarted"  # The node did not take the task within the step's startSeconds.
NODE_REMOVED = "NodeRemoved"
CANCELLED = "Cancelled"
ABANDONED = "Abandoned"  # Cancelled without the node's confirmation, so it may still be running.
