"""Installs, repairs and removes the hub that a ClusterManager describes."""
