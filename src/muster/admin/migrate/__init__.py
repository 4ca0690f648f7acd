"""Migrates a hub or an agent from OCM to Muster, in place. Every step is idempotent."""
