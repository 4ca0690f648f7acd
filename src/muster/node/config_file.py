"""Reads and validates the agent's configuration file."""

import difflib
import ipaddress
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from muster.api.meta import Json
from muster.api.node import is_label_value, name_problem
from muster.api.times import duration
from muster.bus.addresses import parse_address
from muster.errors import MusterError, UsageError
from muster.formats import quantity, yaml
from muster.node.network import detector
from muster.node.settings import NodeConfig

FORMAT = 1


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("it must be text" + ("" if isinstance(value, list | dict) else "; put it in quotes"))
    return value.strip()


def _matching(pattern: str, expected: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        if not re.fullmatch(pattern, _text(value), re.ASCII):
            raise ValueError(expected)
        return _text(value).rstrip("/")

    return read


def _name(value: Any) -> str:
    if problem := name_problem(_text(value)):
        raise ValueError(problem)
    return _text(value)


def _region(value: Any) -> str:
    if not is_label_value(_text(value)):
        raise ValueError("it becomes a label, so use up to 63 letters, digits, and inner '-', '_' or '.'")
    return _text(value)


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("it must be true or false, without quotes")
    return value


def _servers(value: Any) -> tuple[str, ...]:
    return tuple(
        parse_address(_text(server))
        for server in (value if isinstance(value, list) else _text(value).split(","))
    )


def _hosts(value: Any) -> tuple[str, ...]:
    entries = map(_text, value) if isinstance(value, list) else _text(value).replace(",", " ").split()
    return tuple(map(_matching(r"[-.:/*\w]+", "write host names, domains, addresses or networks"), entries))


def _method(value: Any) -> str:
    detector(_text(value))
    return _text(value)


def _ip(value: Any) -> str:
    try:
        return str(ipaddress.ip_address(_text(value).partition("%")[0]))
    except ValueError:
        raise ValueError("it must be an IP address, with no port") from None


def _seconds(minimum: float, maximum: float) -> Callable[[Any], float]:
    def read(value: Any) -> float:
        if not minimum <= (seconds := duration(str(value).strip())) <= maximum:
            raise ValueError(f"it must be between {minimum:g}s and {maximum:g}s")
        return seconds

    return read


def _bytes(minimum: str, maximum: str) -> Callable[[Any], int]:
    def read(value: Any) -> int:
        if not quantity.parse(minimum) <= (size := quantity.parse(value)) <= quantity.parse(maximum):
            raise ValueError(f"it must be between {minimum} and {maximum} bytes")
        return int(size)

    return read


def _path(value: Any) -> Path:
    path = Path(_text(value))
    if not path.is_absolute() or "\0" in value or path.resolve() == Path("/"):
        raise ValueError("it must be an absolute path, other than /")
    return path


_KEYS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "agentID": ("agent_id", _name),
    "servers": ("servers", _servers),
    "region": ("region", _region),
    "ipDetect": ("ip_detect", _method),
    "nodeIPDetect": ("node_ip_detect", _method),
    "registerNode": ("register_node", _flag),
    "nodeStatusUpdateFrequency": ("status_seconds", _seconds(1, 86400)),
    "proxyServer": ("proxy_server", _ip),
    "imageMirror": (
        "image_mirror",
        _matching(r"\w[-.\w]*(:\d{1,5})?(/[-.\w]+)*/?", "write HOST[:PORT][/PATH], with no scheme"),
    ),
    "downloadAddress": (
        "download_address",
        _matching(r"https?://[^\s/]\S*", "it must be an http or https URL"),
    ),
    "httpProxy": (
        "http_proxy",
        _matching(r"http://([^\s/'@]+@)?[-.:\w\[\]]+/?", "write http://[USER:PASSWORD@]HOST:PORT"),
    ),
    "noProxy": ("no_proxy", _hosts),
    "allowExec": ("allow_exec", _flag),
    "killGracePeriod": ("kill_grace_seconds", _seconds(0, 600)),
    "stateDir": ("state_dir", _path),
    "hostsFile": ("hosts_file", _path),
    "oplog.dir": ("log_dir", _path),
    "oplog.singleThreshold": ("log_read_bytes", _bytes("1", "1Mi")),
    "oplog.stepLimit": ("log_step_bytes", _bytes("4Ki", "1Gi")),
    "oplog.totalLimit": ("log_total_bytes", _bytes("16Ki", "1Ti")),
}


def read_values(path: Path) -> Json:
    try:
        values = yaml.load(path.read_bytes(), str(path))
    except FileNotFoundError:
        raise MusterError(f"there is no config {path}; `muster node join` writes one") from None
    if not isinstance(values, dict | None):
        raise MusterError(f"{path} must hold keys and values, such as `agentID: node1`")
    return values or {}


def parse(values: Json, source: str) -> NodeConfig:
    """Validates a config's values. An empty value counts as absent."""
    if values.get("format") not in (None, FORMAT, str(FORMAT)):
        raise MusterError(f"{source} has format {values['format']!r}, and this Muster reads {FORMAT}")
    fields = {}
    for key, value in _flattened(values, source):
        if key not in _KEYS:
            raise UsageError(f"{source}: unknown key {key!r}; {_hint(key)}")
        if value not in (None, "", []):
            field, read = _KEYS[key]
            try:
                fields[field] = read(value)
            except (ValueError, MusterError) as error:
                shown = str(value).rpartition("@")[2][:80]  # Without a password.
                raise UsageError(f"{source}: {key}: {shown!r} is wrong: {error}") from None
    for key in ("agentID", "servers"):
        if _KEYS[key][0] not in fields:
            raise UsageError(f"{source}: {key} is missing; `muster node join` fills it in")
    config = NodeConfig(**fields)
    if config.log_total_bytes < 4 * config.log_step_bytes:
        raise UsageError(f"{source}: oplog.totalLimit must be at least four times oplog.stepLimit")
    return config


def _flattened(values: Json, source: str) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if key == "oplog" and not isinstance(value, dict | None):
            raise UsageError(f"{source}: oplog must hold keys and values, such as `dir: /var/log/muster`")
        if key == "oplog":
            yield from ((f"oplog.{inner}", inner_value) for inner, inner_value in (value or {}).items())
        elif key != "format":
            yield key, value


def _hint(key: str) -> str:
    known = {name.lower(): name for name in _KEYS}
    close = difflib.get_close_matches(key.lower(), known, 1)
    return f"did you mean {known[close[0]]}?" if close else f"the keys are {', '.join(_KEYS)}"
