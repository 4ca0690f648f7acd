"""Builds what Muster is deployed with: its image and its Helm charts."""
