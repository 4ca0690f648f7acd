"""The process that joins one cluster to a hub and applies its work."""
