"""The protocol between the gateway and its agents, and between the gateway's replicas."""
