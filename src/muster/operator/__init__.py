"""The operators, which install a hub from a ClusterManager and an agent from a Klusterlet."""
