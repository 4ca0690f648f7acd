"""Talking to Kubernetes, and the small languages it uses."""
