"""Joining the hub, staying known to it, and telling it about the cluster."""
