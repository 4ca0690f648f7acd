"""The controllers that run beside the hub's API server."""
