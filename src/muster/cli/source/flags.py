"""The options that the commands for sources and notifiers share."""

from typing import Any

from muster.cli.common_flags import timeout_option
from muster.cli.options import option, text
from muster.cli.release.flags import ReleaseNamespaceOptions

KEYS = "keys (each FILE may be - for standard input)"


class SourceOptions(ReleaseNamespaceOptions):
    name: str = option(metavar="NAME", type=text, help="the source's name")


class WaitingSourceOptions(SourceOptions):
    timeout: float = timeout_option("2m")


def key_option(flag: str, help: str, *, repeated: bool = False) -> Any:
    """A secret is read from a file, since arguments show in the list of processes."""
    many: dict[str, Any] = {"action": "append", "default": []} if repeated else {}
    return option(flag, section=KEYS, type=text, metavar="FILE", help=help, **many)


def read_key(path: str) -> bytes:
    from pathlib import Path

    from muster.errors import MusterError
    from muster.sources.files import read_inputs

    if Path(path).is_dir():
        raise MusterError(f"{path} is a folder, and not a file with a key")
    ((_, data),) = read_inputs([path])
    if not data.strip() or len(data) > 512 * 1024:
        raise MusterError(f"{path} is empty, or too large for a key")
    return data
