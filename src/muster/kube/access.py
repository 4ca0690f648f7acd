"""Asks an API server what another user may do, with a SubjectAccessReview."""

from muster.api.builtin import ACCESS_REVIEWS
from muster.api.meta import Json
from muster.kube.client import Client


async def subject_is_allowed(client: Client, subject: Json, **attributes: str) -> bool:
    """`subject` holds user and groups; `attributes` the verb, group, resource, name and so on."""
    review = {"spec": subject | {"resourceAttributes": attributes}}
    return bool((await client.create(ACCESS_REVIEWS, review)).json()["status"]["allowed"])
