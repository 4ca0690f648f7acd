"""How the hub tells an agent that a work goes back to an earlier revision."""

from muster.api.release import GROUP

# On a work: "true" lets the agent keep what Kubernetes cannot take back, such as an expanded claim's size.
ROLLBACK = f"{GROUP}/rollback"
