"""Shows the warnings that an API server sends with its responses, such as for a deprecated API. Each is shown once."""

import logging
import re
import sys
from collections.abc import Iterable

MAX_REMEMBERED = 512
_WARNING = re.compile(r'299 \S+ "((?:[^"\\]|\\.)*)"')  # Other codes are from HTTP caches.
_SECRETS = re.compile(r"/api/v1/(namespaces/[^/]+/)?secrets(/|$)")

_shown: dict[int, None] = {}  # Hashes, the oldest first.


def parse(headers: Iterable[str]) -> list[str]:
    """The texts in Warning headers. A proxy may have joined several into one."""
    return [re.sub(r"\\(.)", r"\1", text) for header in headers for text in _WARNING.findall(header) if text]


def show(server: str, path: str, headers: Iterable[str]) -> None:
    """A service logs them. A command, which has no log, prints them as kubectl does."""
    for text in parse(headers):
        if (key := hash((server, text))) in _shown:
            continue
        _shown[key] = None
        if len(_shown) > MAX_REMEMBERED:
            del _shown[next(iter(_shown))]
        if not logging.root.handlers:
            printable = (each if each.isprintable() else ascii(each)[1:-1] for each in text)
            print("Warning:", "".join(printable), file=sys.stderr, flush=True)
            continue
        if _SECRETS.match(path):
            text = "withheld, because a warning about a Secret can quote its values"
        fields = {"server": server, "path": path, "warning": text}
        logging.getLogger("muster").warning("the API server warns", extra={"fields": fields})
