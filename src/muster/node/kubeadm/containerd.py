"""Pure: sets and removes Muster's keys in containerd's configuration, and preserves the user's lines.

The file is edited in place, since an imported file would replace a plugin's whole section.
"""

import tomllib
from collections.abc import MutableMapping
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from muster.api.kubeadm import DEFAULT_REPOSITORY
from muster.node.actions import ActionRefused

CONFIG = "/etc/containerd/config.toml"
HOSTS = "/etc/containerd/certs.d"
CNI_BIN = "/opt/cni/bin"
_CRI = "io.containerd.grpc.v1.cri"

Key = tuple[str, ...]
Table = MutableMapping[str, Any]


def config_version(release: tuple[int, ...]) -> int:
    """The newest version of the configuration that this release of containerd reads."""
    return 4 if release >= (2, 3) else 3 if release >= (2, 0) else 2


def with_muster_keys(text: str, sandbox_image: str, mirror_url: str, newest: int = 4) -> str:
    """`newest` is containerd's `config_version`, which a new file gets."""
    document = _parse(text)
    version = document.get("version")
    if version is None and "plugins" not in document:
        document["version"] = version = newest
    if version not in (2, 3, 4):
        raise ActionRefused(
            f"{CONFIG} is not of version 2, 3 or 4; convert it with `containerd config migrate`"
        )
    if version > newest:
        raise ActionRefused(f"{CONFIG} is of version {version}, and this containerd reads up to {newest}")
    images, runtime = _sections(version)
    runc = (*runtime, "containerd", "runtimes", "runc")
    values: dict[Key, Any] = {
        (*images, *(("sandbox_image",) if version == 2 else ("pinned_images", "sandbox"))): sandbox_image,
        (*runc, "runtime_type"): "io.containerd.runc.v2",
        (*runc, "options", "SystemdCgroup"): True,
    }
    if _get(document, (*runtime, "cni", "bin_dir")):
        values[(*runtime, "cni", "bin_dir")] = CNI_BIN
    if (folders := _get(document, (*runtime, "cni", "bin_dirs"))) and CNI_BIN not in folders:
        values[(*runtime, "cni", "bin_dirs")] = [CNI_BIN, *folders]
    # containerd rejects `mirrors` together with `config_path`.
    if mirror_url and _get(document, (*images, "registry", "mirrors")):
        values[(*images, "registry", "mirrors", DEFAULT_REPOSITORY, "endpoint")] = [mirror_url]
    elif mirror_url and not _get(document, (*images, "registry", "config_path")):
        values[(*images, "registry", "config_path")] = HOSTS
    if disabled := document.get("disabled_plugins"):
        values[("disabled_plugins",)] = [
            name for name in disabled if name not in ("cri", _CRI, images[1], runtime[1])
        ]
    text = tomlkit.dumps(document)
    for key, value in values.items():
        text = _with_key(text, key, value)
    return text


def without_muster_keys(current: str, written: str | None, before: str | None) -> str | None:
    """The user's own file, or None if there was none. `written` is what Muster last made from `before`."""
    if written is None:
        return current
    if current in (written, before):
        return before
    ours, original, now = (_leaves(_parse(text).unwrap()) for text in (written, before or "", current))
    for key, value in ours.items():
        if key != ("version",) and original.get(key) != value and now.get(key) == value:
            current = _with_key(current, key, original.get(key))
    return current


def hosts_folder(text: str) -> str:
    """Where this configuration looks for registries' hosts.toml, if anywhere."""
    document = _parse(text)
    paths = _get(document, (*_sections(document["version"])[0], "registry", "config_path"))
    return str(paths or "").partition(":")[0]


def mirror_url(mirror: str, plain_http: bool) -> str:
    host, _, path = mirror.partition("/")
    return f"{'http' if plain_http else 'https'}://{host}" + (f"/v2/{path}" if path else "") if mirror else ""


def hosts_files(mirror: str, plain_http: bool) -> dict[str, str]:
    """The hosts.toml files by registry, so that pods that name registry.k8s.io use the mirror too."""
    if not mirror:
        return {}
    host, _, path = mirror.partition("/")
    entry = f'[host."{mirror_url(mirror, plain_http)}"]\ncapabilities = ["pull", "resolve"]\n'
    files = {DEFAULT_REPOSITORY: entry + ("override_path = true\n" if path else "")}
    if plain_http:
        files[host] = f'server = "http://{host}"\n\n[host."http://{host}"]\n'
    return files


def _sections(version: int) -> tuple[Key, Key]:
    if version == 2:
        return ("plugins", _CRI), ("plugins", _CRI)
    return ("plugins", "io.containerd.cri.v1.images"), ("plugins", "io.containerd.cri.v1.runtime")


def _parse(text: str) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse(text.removeprefix("\ufeff"))
    except TOMLKitError as error:
        raise ActionRefused(f"{CONFIG} is not valid TOML: {error}") from None


def _get(table: Any, key: Key) -> Any:
    for part in key:
        table = table.get(part) if isinstance(table, MutableMapping) else None
    return table


def _leaves(table: Table, above: Key = ()) -> dict[Key, Any]:
    found: dict[Key, Any] = {}
    for name, value in table.items():
        found |= _leaves(value, (*above, name)) if isinstance(value, dict) else {(*above, name): value}
    return found


def _with_key(text: str, key: Key, value: Any) -> str:
    """Sets one key, or with None removes it, and checks that nothing else has changed its meaning."""
    document = _parse(text)
    expected = _leaves(document.unwrap()) | {key: value}
    table = _get(document, key[:-1])
    if _get(document, key) == value:
        return text
    if value is None:
        del table[key[-1]]
        del expected[key]
        edits = [_without_empty(tomlkit.dumps(document), key[:-1])]
    elif table is not None and key[-1] in table:
        table[key[-1]] = value
        edits = [tomlkit.dumps(document)]
    else:  # A new table at the end disturbs least, but TOML allows it only if the file has no such header.
        edits = [f"{text}\n{_header(key[:-1])}\n{tomlkit.dumps({key[-1]: value})}"]
        if table is not None:
            table[key[-1]] = value
            edits.append(tomlkit.dumps(document))
    for edit in edits:
        try:
            if _leaves(tomllib.loads(edit)) == expected:
                return edit
        except tomllib.TOMLDecodeError:
            continue
    raise ActionRefused(
        f"cannot set {'.'.join(key)} in {CONFIG} as it is laid out; set it to {value!r} yourself"
    )


def _header(key: Key) -> str:
    return f"[{'.'.join(tomlkit.key(part).as_string() for part in key)}]"


def _without_empty(text: str, key: Key) -> str:
    """Removes the table if it is empty, since containerd takes an empty one under `mirrors` for a mirror."""
    if key and _get(tomllib.loads(text), key) == {}:
        return text.replace(f"{_header(key)}\n", "", 1)
    return text
