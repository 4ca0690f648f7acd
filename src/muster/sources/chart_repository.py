"""Follows a repository of charts: an index.yaml over HTTP, or a folder in an OCI registry."""

import asyncio
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urljoin

import yaml

from muster.errors import MusterError
from muster.runtime.metrics import SOURCE_FETCHES
from muster.sources import http, signatures, versions
from muster.sources.access import Access
from muster.sources.oci import CHART_FILE, OciRepository
from muster.sources.snapshot import Snapshot, origin_of
from muster.sources.tree import Entry, Tree

_MAX_DEPTH = 100


@dataclass(slots=True)
class ChartVersion:
    version: str = ""
    url: str = ""
    digest: str = ""


class ChartRepository:
    def __init__(self, url: str, *, plain_http: bool = False) -> None:
        self._url, self._plain_http = url.rstrip("/"), plain_http
        self._index: dict[str, list[ChartVersion]] = {}
        self._digest, self._validators = "", dict[str, str]()

    async def refresh(self, access: Access) -> str:
        """Returns the digest of the index. A registry has none, and is asked about each chart."""
        if self._url.startswith("oci://"):
            return ""
        url = f"{self._url}/index.yaml"
        response = await http.request(url, access, headers=self._validators)
        if response.status != 304:
            http.require_ok(response, url)
            if (digest := f"sha256:{hashlib.sha256(response.body).hexdigest()}") != self._digest:
                self._index, self._digest = await asyncio.to_thread(parse_index, response.body), digest
            # Last-Modified would miss a second change within the same second.
            self._validators = {"If-None-Match": tag} if (tag := response.headers.get("ETag")) else {}
        return self._digest

    async def chart(self, name: str, wanted: str, access: Access, trusted: Sequence[str]) -> Snapshot:
        """Its tree downloads the chart only when that is read."""
        if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)*", name):
            raise MusterError("the source is a chart repository; name a chart in it with --chart")
        if self._url.startswith("oci://"):
            return await self._from_registry(f"{self._url}/{name}", name, wanted, access, trusted)
        if name not in self._index:
            raise MusterError(f"the repository has no chart {name}")
        known = {entry.version: entry for entry in self._index[name] if entry.url}
        if (version := wanted if wanted in known else versions.highest(known, wanted)) is None:
            raise MusterError(f"the repository has no version of {name} within {wanted or '*'}")
        entry = known[version]
        url = urljoin(f"{self._url}/", entry.url)
        if url.startswith("oci://"):
            return await self._from_registry(url.rpartition(":")[0], name, version, access, trusted)

        async def read(_: Sequence[Entry]) -> list[bytes]:
            SOURCE_FETCHES.inc()
            data = await http.download(url, access)
            if entry.digest and hashlib.sha256(data).hexdigest() != entry.digest.removeprefix("sha256:"):
                raise MusterError(f"{name} {version} does not match its digest in the index")
            if trusted:
                provenance = await http.request(f"{url}.prov", access, limit=1 << 20)
                await signatures.verify_provenance(data, provenance.body, trusted, f"{name} {version}")
            return [data]

        return Snapshot(
            origin_of(version, name), Tree({CHART_FILE: Entry(f"{url} {entry.digest}")}, read, CHART_FILE)
        )

    async def _from_registry(
        self, url: str, name: str, wanted: str, access: Access, trusted: Sequence[str]
    ) -> Snapshot:
        repository = OciRepository(url, plain_http=self._plain_http)
        is_partial = re.fullmatch(r"v?\d+(\.\d+)?", wanted)
        digest, tag = await repository.find(f"{wanted}.x" if is_partial else wanted or "*", access)

        async def read(_: Sequence[Entry]) -> list[bytes]:
            tree = (await repository.fetch(digest, tag, access, trusted)).tree
            if tree.default_path != CHART_FILE:
                raise MusterError(f"{name} {tag} is not a chart")
            return await tree.read([tree.entries[CHART_FILE]])

        return Snapshot(
            origin_of(tag.replace("_", "+"), name), Tree({CHART_FILE: Entry(digest)}, read, CHART_FILE)
        )


def parse_index(data: bytes) -> dict[str, list[ChartVersion]]:
    """It reads the parser's events, since a public index has millions of values of which few are needed."""
    charts: dict[str, list[ChartVersion]] = {}
    keys: list[str | None] = []  # For each open collection: "-" in a list, and None while a key is to come.
    has_entries = False
    try:
        for event in yaml.parse(data, yaml.CBaseLoader):
            if isinstance(event, yaml.CollectionStartEvent):
                has_entries |= keys == ["entries"]
                if len(keys) == 3 and keys[0] == "entries":
                    charts.setdefault(keys[1] or "", []).append(ChartVersion())
                keys.append("-" if isinstance(event, yaml.SequenceStartEvent) else None)
                if len(keys) > _MAX_DEPTH:
                    raise MusterError(f"index.yaml has more than {_MAX_DEPTH} levels")
                continue
            if isinstance(event, yaml.CollectionEndEvent):
                keys.pop()
            elif isinstance(event, yaml.ScalarEvent) and keys and keys[-1] is None:
                keys[-1] = event.value
                continue
            elif isinstance(event, yaml.ScalarEvent) and len(keys) > 3 and keys[0] == "entries":
                entry = charts[keys[1] or ""][-1]
                if keys[3:] in (["version"], ["digest"]):
                    setattr(entry, str(keys[3]), event.value)
                elif keys[3:] == ["urls", "-"]:
                    entry.url = entry.url or event.value
            if keys and keys[-1] != "-":
                keys[-1] = None
    except yaml.YAMLError:
        raise MusterError("index.yaml is not valid YAML") from None
    if not has_entries:
        raise MusterError("index.yaml is not the index of a chart repository")
    return charts
