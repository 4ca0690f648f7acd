"""Restoring a hub, and managing the stores that hold backups."""
