"""Manifests from helm charts and from Kustomize."""

from muster.sources.helm import from_chart
from muster.sources.kustomize import from_kustomize

__all__ = ["from_chart", "from_kustomize"]
