"""Backs a hub's objects up to a file, and restores them to an API server."""
