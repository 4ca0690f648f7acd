"""Registers the cluster with its hub, keeps the credential valid, and reports heartbeats and status."""
