"""Pure: the request that tells a server about an event. A commit's texts stay text in each format."""

import hashlib
import hmac
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from muster.api.meta import Json
from muster.api.notifier import NotifierType
from muster.api.release import Release
from muster.api.source import Source
from muster.hub.notifications.events import Event
from muster.manifests.compare import digest
from muster.sources.access import Address

COMMIT_STATUS_TYPES = "GitHub", "GitLab", "Gitea"
MAX_DESCRIPTION = 140  # GitHub's limit.
# For GitHub and Gitea, and for GitLab.
_STATES = {
    "Started": ("pending", "running"),
    "AwaitingApproval": ("pending", "running"),
    "Succeeded": ("success", "success"),
    "Recovered": ("success", "success"),
    "Superseded": ("error", "canceled"),
}


class Post(NamedTuple):
    url: str
    headers: dict[str, str]
    body: bytes


def webhook(url: str, token: str, subject: Release | Source, event: Event) -> Post:
    """`id` is the same if an event is sent twice."""
    payload = {
        "id": digest(subject.metadata.uid, event.cursor, event.message, event.type),
        "event": event.type,
        "kind": type(subject).__name__,
        "namespace": subject.metadata.namespace,
        "name": subject.name,
        "revision": event.revision or None,
        "message": event.message,
        "origin": event.origin,
    }
    post = _post(url, payload)
    if token:
        post.headers["X-Muster-Signature"] = (
            f"sha256={hmac.new(token.encode(), post.body, hashlib.sha256).hexdigest()}"
        )
    return post


def slack(url: str, subject: Release | Source, event: Event) -> Post:
    text = f"{type(subject).__name__} {subject.key}: {event.message}" + (
        f"\n{event.origin}" if event.origin else ""
    )
    # The three characters are Slack's markup for links and mentions. Mattermost finds mentions by @ alone.
    escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "@\u200b")
    return _post(url, {"text": escaped, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False})


def commit_status(
    type: NotifierType, api: str, token: str, repository: str, subject: Release, event: Event
) -> Post:
    assert event.origin
    address, is_gitlab = Address.of(repository), type == "GitLab"
    path = address.path.strip("/").removesuffix(".git")
    state = _STATES.get(event.type or "", ("failure", "failed"))[is_gitlab]
    body = {
        "state": state,
        "context": f"muster/{subject.key}",
        "description": event.message[:MAX_DESCRIPTION],
    }
    project = (
        f"projects/{quote(path, safe='')}" if is_gitlab else f"repos/{quote('/'.join(path.split('/')[-2:]))}"
    )
    post = _post(f"{api.rstrip('/')}/{project}/statuses/{quote(event.origin.id, safe='')}", body)
    post.headers["Authorization"] = f"{'token' if type == 'Gitea' else 'Bearer'} {token}"
    return post


def _post(url: str, payload: Json) -> Post:
    return Post(url, {"Content-Type": "application/json"}, msgspec.json.encode(payload))
