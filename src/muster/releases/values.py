"""Brings a chart's values into the form in which a revision stores them, and reads those in objects on the hub."""

from msgspec.structs import replace

from muster.api.builtin import SECRETS
from muster.api.meta import Document
from muster.errors import MusterError
from muster.formats import yaml
from muster.install.objects import CONFIG_MAPS
from muster.kube.client import Client
from muster.releases.chart_inputs import ChartValues, ValuesFile


def as_stored(file: ValuesFile, data: bytes) -> ValuesFile:
    """Checked, and without its name."""
    documents = [value for _, value in yaml.load_all(data, file.name) if value is not None]
    if not all(isinstance(document, dict) for document in documents):
        raise MusterError(f"{file.name}: a chart's values must be a mapping")
    # helm reads only UTF-8, and none of the other ways in which editors save a file.
    return replace(file, name="", data="---\n".join(map(yaml.dump, documents)).encode())


async def read_object(hub: Client, namespace: str, file: ValuesFile) -> bytes:
    name, _, key = file.name.partition("/")[2].partition(":")
    if file.origin == "secret":
        secret = await hub.find(SECRETS, name, namespace)
        entries = secret.data if secret else None
    else:
        found = await hub.find(CONFIG_MAPS.seen_as(Document), name, namespace)
        entries = (
            {key: text.encode() for key, text in found.json().get("data", {}).items()} if found else None
        )
    if entries is None:
        raise MusterError(f"there is no {file.origin}/{name} in the namespace {namespace} on the hub")
    if (key := key or "values.yaml") not in entries:
        raise MusterError(f"{file.origin}/{name} has no key {key}; name one, as in {file.origin}/{name}:KEY")
    return entries[key]


def without_origins(values: ChartValues) -> ChartValues:
    """A revision's values, as files that need not be read again."""
    return replace(values, files=[replace(file, origin="") for file in values.files])
