"""Writes Muster's image as an OCI archive, with no container engine. The same inputs give the same bytes."""

import argparse
import gzip
import hashlib
import io
import json
import sys
import tarfile
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from deploy import rootfs
from muster import __version__
from muster.errors import MusterError
from muster.install.pods import LOCAL_IMAGE, USER, check_image

_OCI = "application/vnd.oci.image"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def build(archive: Path, name: str = LOCAL_IMAGE) -> None:
    check_image(name)
    if "@" in name or ":" not in name.rpartition("/")[2]:
        raise MusterError(f"the name {name} needs a tag, and no digest")
    archive.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        rootfs.assemble(Path(folder))
        write(archive, name, Path(folder))


def write(archive: Path, name: str, root: Path) -> None:
    """Packs a root folder. Muster's code is a separate layer, so that an upgrade often pulls only that."""
    paths = sorted(root.rglob("*"))
    own = {path for path in paths if path.is_relative_to(root / rootfs.PACKAGE)}
    layers = [_layer(root, (path for path in paths if path not in own)), _layer(root, sorted(own))]
    files: dict[str, bytes] = {}

    def blob(kind: str, content: bytes) -> dict[str, Any]:
        files[f"blobs/{_digest(content).replace(':', '/')}"] = content
        return {"mediaType": f"{_OCI}.{kind}", "digest": _digest(content), "size": len(content)}

    labels = {"org.opencontainers.image.title": "muster", "org.opencontainers.image.version": __version__}
    config = {
        "architecture": _ARCHITECTURES[rootfs.MACHINE],
        "os": "linux",
        "config": {
            "User": f"{USER}:{USER}",
            "Env": rootfs.ENVIRONMENT,
            "Entrypoint": ["muster"],
            "Labels": labels,
        },
        "rootfs": {"type": "layers", "diff_ids": [_digest(layer) for layer in layers]},
    }
    config_descriptor = blob("config.v1+json", _json(config))
    layer_descriptors = [blob("layer.v1.tar+gzip", gzip.compress(layer, 6, mtime=0)) for layer in layers]
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{_OCI}.manifest.v1+json",
        "config": config_descriptor,
        "layers": layer_descriptors,
    }
    names = {"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name}
    entry = blob("manifest.v1+json", _json(manifest)) | {"annotations": names}
    files["index.json"] = _json({"schemaVersion": 2, "manifests": [entry]})
    files["oci-layout"] = _json({"imageLayoutVersion": "1.0.0"})
    # `docker load` reads this one instead.
    config_path, *layer_paths = (
        f"blobs/{descriptor['digest'].replace(':', '/')}"
        for descriptor in (config_descriptor, *layer_descriptors)
    )
    files["manifest.json"] = _json([{"Config": config_path, "RepoTags": [name], "Layers": layer_paths}])
    partial = archive.with_name(f"{archive.name}.partial")
    with tarfile.open(partial, "w") as tar:
        for path, content in files.items():
            header = tarfile.TarInfo(path)
            header.size = len(content)
            tar.addfile(header, io.BytesIO(content))
    partial.replace(archive)


def _layer(root: Path, paths: Iterable[Path]) -> bytes:
    def normalize(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.mode = 0o1777 if entry.name == "tmp" else 0o755 if entry.mode & 0o100 else 0o644
        entry.mtime = entry.uid = entry.gid = 0
        entry.uname = entry.gname = ""
        return entry

    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as tar:
        for path in paths:
            tar.add(path, str(path.relative_to(root)), recursive=False, filter=normalize)
    return data.getvalue()


def _json(value: Any) -> bytes:
    return json.dumps(value).encode()


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--name", default=LOCAL_IMAGE, help="the image's name (default: %(default)s)")
    parser.add_argument("--output", type=Path, default="dist/muster.tar", help="(default: %(default)s)")
    parser.add_argument("--root", type=Path, help="put the files in this new folder, and write no archive")
    options = parser.parse_args()
    try:
        if options.root:
            options.root.mkdir(parents=True)
            rootfs.assemble(options.root)
        else:
            build(options.output, options.name)
            print(f"Wrote {options.name} to {options.output} ({options.output.stat().st_size / 1e6:.0f} MB).")
    except (MusterError, OSError) as error:
        sys.exit(f"muster: {error}")


if __name__ == "__main__":
    main()
