"""Reads the path of a request for objects."""

import re
from typing import Any, NamedTuple
from urllib.parse import unquote

from muster.api.meta import Resource

_PATH = re.compile(
    r"(?:/api|/apis/(?P<group>[^/]+))/(?P<version>[^/]+)"
    r"(?:/namespaces/(?P<namespace>[^/]+))?/(?P<plural>[^/]+)(?:/(?P<name>[^/]+))?"
)


class ObjectPath(NamedTuple):
    group: str
    version: str
    namespace: str
    plural: str
    name: str

    def is_for(self, resource: Resource[Any]) -> bool:
        return (self.group, self.plural) == (resource.group, resource.plural)


def parse_path(path: str) -> ObjectPath | None:
    """None for any other path, such as that of discovery or of a subresource."""
    found = _PATH.fullmatch(path)
    return ObjectPath(*map(unquote, found.groups(""))) if found else None
