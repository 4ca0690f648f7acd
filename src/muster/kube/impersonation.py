"""A client that makes its requests as another user, over another client's connections."""

from collections.abc import Sequence
from typing import Any

from muster.kube.client import Client
from muster.kube.transport import Headers


class Impersonator(Client):
    """Watches are not impersonated. The server adds a service account's own groups."""

    def __init__(self, client: Client, user: str, groups: Sequence[str] = ()) -> None:
        self.transport = client.transport
        self._identity = [("Impersonate-User", user), *(("Impersonate-Group", group) for group in groups)]

    async def request(self, *arguments: Any, headers: Headers = (), **options: Any) -> bytes:
        return await super().request(*arguments, headers=[*headers, *self._identity], **options)
