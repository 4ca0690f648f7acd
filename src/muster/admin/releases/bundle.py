"""Checks and completes an add-on's manifests, as for a release."""

from collections.abc import Sequence

from muster.api.cluster import check_label_name
from muster.kube.discovery import Discovery
from muster.manifests.manifest import Manifest
from muster.releases.content import Content, make_content


async def make_bundle(name: str, manifests: Sequence[Manifest], kinds: Discovery, namespace: str) -> Content:
    check_label_name(name, "application")
    return await make_content(manifests, kinds, namespace)
