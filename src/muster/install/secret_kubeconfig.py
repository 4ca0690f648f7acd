"""Reads a kubeconfig from a Secret that someone else may have written."""

from dataclasses import replace
from pathlib import Path

from muster.api.builtin import Secret
from muster.kube import kubeconfig
from muster.kube.errors import ConfigError
from muster.kube.kubeconfig import Connection


def connection_from_secret(secret: Secret) -> Connection:
    """File paths in the kubeconfig refer to keys of the same Secret. No local file is read, and no plugin is run."""
    where = f"the Secret {secret.key}"
    if not secret.data.get("kubeconfig"):
        raise ConfigError(f"{where} has no key kubeconfig")

    def content(value: bytes | Path) -> bytes:
        if isinstance(value, Path) and value.name not in secret.data:
            raise ConfigError(f"the kubeconfig names the file {value.name}, and {where} has no such key")
        return secret.data[value.name] if isinstance(value, Path) else value

    connection = kubeconfig.parse(secret.data["kubeconfig"], where, content)
    if connection.plugin:
        raise ConfigError(f"the kubeconfig in {where} runs a plugin; give it a token or a certificate")
    token = (
        content(connection.token).decode(errors="replace").strip()
        if isinstance(connection.token, Path)
        else connection.token
    )
    return replace(
        connection, certificate=content(connection.certificate), key=content(connection.key), token=token
    )
