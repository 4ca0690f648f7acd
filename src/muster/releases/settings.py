"""Values and patches that are kept outside the spec of a release with a source, since they may be secret."""

import hashlib
from typing import Literal

import msgspec

from muster.api.meta import Model
from muster.api.release import Patch, Release
from muster.errors import MusterError
from muster.formats import yaml
from muster.formats.packing import pack, unpack
from muster.kube.client import Client
from muster.releases import store
from muster.releases.chart_inputs import ChartValues, ValuesFile
from muster.releases.content import PackedContent
from muster.releases.patches import check_keys, parse_patch


class Settings(Model):
    """What spec.storedSettings names."""

    format: Literal[1]
    values: ChartValues = msgspec.field(default_factory=ChartValues)
    patches: list[Patch] = []


class SettingsFile(Model):
    """What spec.settingsFile names. The first three are helm's options."""

    set: list[str] = []
    set_string: list[str] = []
    set_file: dict[str, str] = {}
    patches: list[Patch] = []


def packed_settings(settings: Settings) -> PackedContent | None:
    """They are stored and collected like a revision. None if there is nothing to store."""
    if not (settings.values or settings.patches):
        return None
    data = pack(settings, "the values and patches")
    return PackedContent(data, hashlib.sha256(data).hexdigest()[:32])


async def load_settings(hub: Client, release: Release) -> Settings:
    if not (digest := release.spec.stored_settings):
        return Settings(1)
    packed = await store.load(hub, release.name, release.metadata.namespace, digest)
    return unpack(packed.data, Settings, "the stored values and patches")


def parse_settings_file(data: bytes, path: str) -> Settings:
    document = yaml.load(data, path)
    try:
        check_keys(document, SettingsFile)
        patches = list(map(parse_patch, document.pop("patches", None) or ()))
        file = msgspec.convert(document, SettingsFile)
    except (MusterError, msgspec.ValidationError, TypeError) as error:
        raise MusterError(f"{path}: {error}") from None
    contents = [ValuesFile(key, text.encode()) for key, text in file.set_file.items()]
    return Settings(1, ChartValues([], file.set, file.set_string, contents), patches)
