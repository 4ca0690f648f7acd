"""Asks an API server what another user may do, with a SubjectAccessReview."""

import re
from urllib.parse import parse_qsl, unquote

from muster.api.builtin import ACCESS_REVIEWS
from muster.api.meta import Json
from muster.kube.client import Client

_OBJECTS = re.compile(
    r"(?:/api|/apis/(?P<group>[^/]+))/[^/]+(?P<watch>/watch)?(?:/namespaces/(?P<namespace>[^/]+))?"
    r"/(?P<resource>[^/]+)(?:/(?P<name>[^/]+)(?:/(?P<subresource>[^/]+).*)?)?/?"
)
_ONE_NAME = re.compile(r"(?:^|,)metadata\.name==?([^,]+)")


async def subject_is_allowed(client: Client, subject: Json, **attributes: str) -> bool:
    """`subject` holds user and groups; `attributes` the verb, group, resource, name and so on."""
    review = {"spec": subject | {"resourceAttributes": attributes}}
    return bool((await client.create(ACCESS_REVIEWS, review)).json()["status"]["allowed"])


def attributes_of_request(method: str, target: str) -> dict[str, str]:
    """What the API server authorizes a request for objects by. Empty for any other path."""
    path, _, text = target.partition("?")
    if not (found := _OBJECTS.fullmatch(unquote(path))):
        return {}
    attributes, query = found.groupdict(""), dict(parse_qsl(text))
    is_watch = attributes.pop("watch") or (
        not attributes["name"] and query.get("watch", "0") not in ("0", "false")
    )
    read = "watch" if is_watch else "get" if attributes["name"] else "list"
    if method == "GET" and (name := _ONE_NAME.search(query.get("fieldSelector", ""))):
        attributes["name"] = attributes["name"] or name[1]
    write = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}.get(method)
    if attributes["resource"] == "namespaces":
        attributes["namespace"] = found["name"] or ""
    return attributes | {
        "verb": "deletecollection" if write == "delete" and not attributes["name"] else write or read
    }
