"""Cluster selection, for the add-on commands."""

from muster.admin.cluster_selection import select_clusters as select
from muster.admin.cluster_selection import select_ready as able
from muster.admin.cluster_selection import why_not_ready as why_not

__all__ = ["able", "select", "why_not"]
