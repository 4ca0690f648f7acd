"""Asks an API server what the client itself may do. Anyone who is authenticated may ask."""

from typing import Any

from muster.api.meta import Document, Resource
from muster.kube.client import Client

_REVIEWS = Resource(
    "authorization.k8s.io", "v1", "selfsubjectaccessreviews", "SelfSubjectAccessReview", Document, False
)


async def self_is_allowed(client: Client, verb: str, resource: Resource[Any], **attributes: str) -> bool:
    """`attributes` are the namespace, name and subresource, where they matter."""
    request = {"verb": verb, "group": resource.group, "resource": resource.plural, **attributes}
    review = await client.create(_REVIEWS, {"spec": {"resourceAttributes": request}})
    return bool(review.json()["status"]["allowed"])
