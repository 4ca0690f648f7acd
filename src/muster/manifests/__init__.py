"""Validating, ordering and comparing Kubernetes manifests, and checking the health of their objects."""
