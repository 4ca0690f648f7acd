"""Saving a hub's objects to a file, and putting them on another API server."""
