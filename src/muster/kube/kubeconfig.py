"""Reads kubeconfigs as kubectl does, and writes the simple ones that Muster issues."""

import base64
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast, get_args
from urllib.parse import quote, urlsplit

import msgspec

from muster.api.cluster import Driver
from muster.api.meta import Json
from muster.errors import MusterError
from muster.formats import yaml
from muster.kube.errors import ConfigError

IN_CLUSTER = Path("/var/run/secrets/kubernetes.io/serviceaccount")
DRIVER_EXTENSION = "fleet.muster.dev/driver"


class _Entry(msgspec.Struct, rename="kebab", frozen=True):
    pass


class Plugin(msgspec.Struct, rename="camel", frozen=True):
    """An exec credential plugin."""

    command: str
    api_version: str = "client.authentication.k8s.io/v1"
    args: list[str] = []
    env: list[dict[str, str]] = []
    install_hint: str = ""
    interactive_mode: str = "IfAvailable"
    provide_cluster_info: bool = False


class _Cluster(_Entry, frozen=True):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    proxy_url: str = ""
    tls_server_name: str = ""


class _User(_Entry, frozen=True):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    exec: Plugin | None = None
    auth_provider: Json | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class _Extension(_Entry, frozen=True):
    name: str = ""
    extension: Any = None


class _Context(_Entry, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""
    extensions: list[_Extension] = []


@dataclass(frozen=True)
class Connection:
    """How to reach one API server as one user. A credential given as a Path is read again as it changes."""

    server: str
    ca: bytes = field(default=b"", repr=False)
    certificate: bytes | Path = field(default=b"", repr=False)
    key: bytes | Path = field(default=b"", repr=False)
    token: str | Path = field(default="", repr=False)
    plugin: Plugin | None = field(default=None, repr=False)
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    proxy_url: str = field(default="", repr=False)
    tls_server_name: str = ""
    cluster_name: str = "cluster"
    namespace: str = ""
    driver: Driver | None = None  # In a bootstrap kubeconfig: the kind of credential for the agent to get.

    def anonymous(self) -> "Connection":
        """The same server, CA and proxy, with no credential."""
        return Connection(
            self.server,
            self.ca,
            proxy_url=self.proxy_url,
            tls_server_name=self.tls_server_name,
            cluster_name=self.cluster_name,
        )

    def cluster_entry(self) -> Json:
        entry = {
            "server": self.server,
            "certificate-authority-data": encode(self.ca),
            "proxy-url": self.proxy_url,
            "tls-server-name": self.tls_server_name,
        }
        return {key: value for key, value in entry.items() if value}


def load(paths: Sequence[Path], context: str | None = None) -> Connection:
    """The named or current context. Of several files, the first to define a name wins."""
    return _connection([(read_file(path, "kubeconfig"), path) for path in paths], context)


def parse(data: bytes, source: str, read_ca: Callable[[Path], bytes] | None = None) -> Connection:
    """A kubeconfig that came from somewhere other than a file. `read_ca` finds a CA file that it names."""
    return _connection([(data, Path(source))], None, read_ca)


def environment_paths() -> list[Path]:
    """The files in $KUBECONFIG. As with kubectl, missing ones are skipped unless all are missing."""
    paths = [Path(name).expanduser() for name in os.environ.get("KUBECONFIG", "").split(os.pathsep) if name]
    return [path for path in paths if path.exists()] or paths


def in_cluster() -> Connection | None:
    """The pod's service account, if this process runs in a pod."""
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if not host or not (IN_CLUSTER / "token").exists():
        return None
    ca = read_file(IN_CLUSTER / "ca.crt", "certificate authority")
    return Connection(https_url(host, port), ca, token=IN_CLUSTER / "token")


def render(
    connection: Connection, user: Json, *, context: str = "", user_name: str = "", namespace: str = ""
) -> bytes:
    """A kubeconfig for the connection's server, with `user` as its one user entry."""
    cluster = connection.cluster_name
    context, user_name = context or cluster, user_name or f"{cluster}-user"
    entry: Json = {"cluster": cluster, "user": user_name} | ({"namespace": namespace} if namespace else {})
    if connection.driver:
        entry["extensions"] = [{"name": DRIVER_EXTENSION, "extension": {"name": connection.driver}}]
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": context,
        "clusters": [{"name": cluster, "cluster": connection.cluster_entry()}],
        "users": [{"name": user_name, "user": user}],
        "contexts": [{"name": context, "context": entry}],
    }
    return yaml.dump(config).encode()


def https_url(host: str, port: int | str) -> str:
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"


def is_http_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        well_formed = text.isprintable() and not set(text) & set(" ?#")
        return well_formed and url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:  # Its text can quote a part of a password.
        return False


def encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


def read_file(path: Path, what: str) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(yaml.MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read the {what} {path}: {error.strerror}") from None
    if len(data) > yaml.MAX_BYTES:
        raise ConfigError(f"the {what} {path} is larger than the limit of {yaml.MAX_BYTES >> 20} MiB")
    return data


def _connection(
    files: Sequence[tuple[bytes, Path]],
    context_name: str | None,
    read_ca: Callable[[Path], bytes] | None = None,
) -> Connection:
    source = ", ".join(str(path) for _, path in files)
    entries: dict[tuple[str, str], tuple[Any, Path]] = {}
    for data, path in files:
        try:
            config = yaml.load(data, str(path)) or {}
        except MusterError as error:
            raise ConfigError(str(error)) from None
        if not isinstance(config, dict) or config.get("kind", "Config") != "Config":
            raise ConfigError(f"{path} is not a kubeconfig, which has `kind: Config`")
        context_name = context_name or _name(config.get("current-context"))
        for section in ("cluster", "user", "context"):
            items = config.get(f"{section}s") or []
            if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
                raise ConfigError(f"{path}: {section}s must be a list of named entries")
            for item in items:
                entries.setdefault((section, _name(item.get("name"))), (item.get(section) or {}, path))

    def entry(section: str, name: str, model: type[Any]) -> tuple[Any, Path]:
        if (section, name) not in entries:
            known = ", ".join(entry_name for kind, entry_name in entries if kind == section) or "none"
            problem = f"has no {section} {name!r}" if name else f"does not say which {section} to use"
            raise ConfigError(f"{source} {problem}; its {section}s are: {known}")
        value, path = entries[section, name]
        try:
            return msgspec.convert(_without_nulls(value), model), path.absolute().parent
        except msgspec.ValidationError as error:
            raise ConfigError(f"{path}: {section} {name!r}: {error}") from None

    context, _ = entry("context", context_name or "", _Context)
    cluster, cluster_folder = entry("cluster", context.cluster, _Cluster)
    user, user_folder = entry("user", context.user, _User) if context.user else (_User(), Path())
    try:
        ca = _data_or_path(cluster.certificate_authority_data, cluster.certificate_authority, cluster_folder)
        if isinstance(ca, Path):
            ca = read_ca(ca) if read_ca else read_file(ca, "certificate authority")
        return Connection(
            _server(cluster),
            ca,
            certificate=_data_or_path(user.client_certificate_data, user.client_certificate, user_folder),
            key=_data_or_path(user.client_key_data, user.client_key, user_folder),
            token=user_folder / user.token_file if user.token_file else _token(user),
            plugin=_plugin(user.exec, user_folder),
            headers=_headers(user),
            proxy_url=cluster.proxy_url,
            tls_server_name=cluster.tls_server_name,
            cluster_name=context.cluster,
            namespace=context.namespace,
            driver=_driver(context),
        )
    except (ConfigError, ValueError) as error:
        raise ConfigError(f"{source}: {error}") from None


def _driver(context: _Context) -> Driver | None:
    for entry in context.extensions:
        if entry.name == DRIVER_EXTENSION:
            name = entry.extension.get("name") if isinstance(entry.extension, dict) else None
            if name not in get_args(Driver):
                raise ConfigError(f"the extension {DRIVER_EXTENSION} must have the name csr or token")
            return cast(Driver, name)
    return None


def _name(value: Any) -> str:
    return "" if value is None else str(value)


def _without_nulls(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _without_nulls(item) for key, item in value.items() if item is not None}


def _server(cluster: _Cluster) -> str:
    if cluster.insecure_skip_tls_verify:
        raise ConfigError(
            "Muster always verifies TLS; replace insecure-skip-tls-verify with the cluster's CA"
        )
    server = cluster.server.strip()
    if "@" in server:  # Every error names the server, and would show the password.
        raise ConfigError("the server's address holds a user or password; move them to the user entry")
    server = server if "://" in server else f"https://{server}"
    if not is_http_url(server):
        raise ConfigError(f"{cluster.server!r} is not the address of an API server")
    url = urlsplit(server)
    if url.scheme == "http" and url.hostname not in ("localhost", "127.0.0.1", "::1"):
        raise ConfigError(f"{server} is not encrypted; use https")
    if cluster.proxy_url and not is_http_url(cluster.proxy_url):
        raise ConfigError("proxy-url must be an http or https proxy, such as http://proxy:3128")
    return server


def _data_or_path(data: str, path: str, folder: Path) -> bytes | Path:
    if not data:
        return folder / path if path else b""
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise ConfigError("a certificate or key given as -data is not valid base64") from None


def _token(user: _User) -> str:
    if user.auth_provider is None or user.token:
        return user.token
    config = user.auth_provider.get("config")
    if isinstance(config, dict) and (token := config.get("id-token")):
        return str(token)
    raise ConfigError("auth-provider entries are obsolete; use that provider's exec plugin")


def _plugin(plugin: Plugin | None, folder: Path) -> Plugin | None:
    if plugin is None or os.sep not in plugin.command:
        return plugin
    return msgspec.structs.replace(plugin, command=str(folder / plugin.command))


def _headers(user: _User) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-Group", group) for group in user.as_groups]
    if user.as_user:
        headers.append(("Impersonate-User", user.as_user))
    if user.as_uid:
        headers.append(("Impersonate-Uid", user.as_uid))
    for name, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(name, safe='')}", value) for value in values]
    if not all(value.isprintable() for _, value in headers):
        raise ConfigError("the user, groups and extras to impersonate must each be a single line")
    if user.username and (user.token or user.token_file):
        raise ConfigError("the user has both a token and a username; keep one")
    if user.username:
        headers.append(("Authorization", f"Basic {encode(f'{user.username}:{user.password}'.encode())}"))
    return tuple(headers)
