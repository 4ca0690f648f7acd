"""The reasons in a FleetNode's conditions, and those for which the hub rejects a node's request."""

# The Ready condition.
AGENT_READY = "AgentReady"  # The agent is renewing its lease.
AGENT_STOPPED = "AgentStopped"  # The agent shut down on a signal.
STATUS_UNKNOWN = "NodeStatusUnknown"  # Its lease has expired.
STATUS_NEVER_UPDATED = "NodeStatusNeverUpdated"  # No agent has ever reported for the node.

# The AddressesFound condition.
DETECTED = "Detected"  # ipDetect and nodeIPDetect each found an address.
NO_ADDRESS = "NoAddress"  # One of them found no IPv4 address.

# A reply over NATS.
REVOKED = "Revoked"  # The key belongs to no node, so the machine has to enrol with a new one.
TRY_AGAIN = "TryAgain"  # The failure is temporary, and the node retries.
