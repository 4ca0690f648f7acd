"""The options of the commands that can install an operator from an image: init, join and migrate."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from muster.cli.common_flags import (
    timeout_option,
)
from muster.cli.options import (
    Options,
    option,
    path,
    text,
)
from muster.errors import MusterError, UsageError


def image_option(help: str) -> Any:
    return option("--image", type=text, metavar="REF", help=help)


def pull_secret_option() -> Any:
    return option("--pull-secret", type=path, metavar="FILE", help="a Docker config.json for that image")


class ImageOptions(Options):
    image: str | None = image_option("install an operator that runs it from this image")
    pull_secret: Path | None = pull_secret_option()
    output: str | None = option(
        "-o", "--output", choices=["yaml"], help="print the manifests, and apply nothing"
    )
    timeout: float = timeout_option("5m")
    no_wait: bool = option("--no-wait", action="store_true", help="return once the manifests are applied")

    def require_image_for(self, *fields: str) -> None:
        """Raises if one of these options is given without --image."""
        for name in fields:
            if getattr(self, name) and not self.image:
                raise UsageError(f"--{name.replace('_', '-')} goes with --image")


def print_manifests(manifests: Sequence[dict[str, Any]]) -> None:
    from muster.formats import yaml

    sys.stdout.write("".join(f"---\n{yaml.dump(manifest)}" for manifest in manifests))


def read_pull_secret(file: Path | None) -> bytes:
    """Reads the logins from a Docker config.json. The rest of such a file is of no use in a cluster."""
    import json

    from muster.formats import yaml
    from muster.kube import kubeconfig

    if not file:
        return b""
    config = yaml.load(kubeconfig.read_file(file, "pull secret"), str(file))
    auths = config.get("auths") if isinstance(config, dict) else None
    logins = {
        registry: entry
        for registry, entry in (auths.items() if isinstance(auths, dict) else ())
        if isinstance(entry, dict) and (entry.get("auth") or entry.get("password"))
    }
    if not logins:
        raise MusterError(f"{file} has no login under `auths`; a cluster cannot use a credential helper's")
    return json.dumps({"auths": logins}).encode()
