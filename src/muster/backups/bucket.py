"""The backups in a store. Each is two objects: its data, and a record that has the data's key.

A series is the folder of one hub's or one cluster's backups. Retention never looks outside it.
"""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal

import msgspec
import obstore
import pyrage
from msgspec.structs import replace
from obstore.exceptions import BaseError
from obstore.store import S3Store

from muster import clock
from muster.api.backup_store import URL_PATTERN, BackupStoreSpec, store_secret
from muster.api.builtin import SECRETS
from muster.api.node import NAMESPACE
from muster.backups.records import BackupRecord, StoredBackup, expired
from muster.backups.transfer import Transfer
from muster.errors import MusterError, UsageError
from muster.kube.client import Client
from muster.kube.kubeconfig import is_http_url
from muster.kube.proxies import environment_proxy
from muster.runtime.tasks import map_concurrently

DATA, RECORD = ".tar.gz.age", ".json.age"
URL_SECONDS = 86400
_OWN_OBJECT = re.compile(r"((?:hub|clusters)/[-a-z0-9]+/[-.\w]+\.[0-9a-f]{6})(\.tar\.gz\.age|\.json\.age)")
_CAUSES = {
    "InvalidAccessKeyId": "it does not know the access key ID",
    "SignatureDoesNotMatch": "the secret access key is wrong",
    "Invalid signature": "the secret access key is wrong",
    "AccessDenied": "this credential is not allowed to",
    "NoSuchBucket": "there is no such bucket",
    "AuthorizationHeaderMalformed": "the region is wrong",
    "UnknownIssuer": "its certificate is from an unknown CA",
    "ConnectionRefused": "connection refused",
    "TimedOut": "no answer in time",
}


@dataclass(frozen=True)
class StoreCredentials:
    access_key_id: str
    secret_access_key: str = field(repr=False)
    key: str = field(repr=False)  # An age identity.

    def secret_data(self) -> dict[str, bytes]:
        values = {
            "accessKeyID": self.access_key_id,
            "secretAccessKey": self.secret_access_key,
            "key": self.key,
        }
        return {name: value.encode() for name, value in values.items()}


def new_key() -> str:
    return str(pyrage.x25519.Identity.generate())


def read_key(data: bytes, source: str) -> str:
    """The identity in a file such as age-keygen writes."""
    found = re.search(r"AGE-SECRET-KEY-1\w+", data.decode(errors="replace"))
    try:
        return str(pyrage.x25519.Identity.from_str(found[0] if found else ""))
    except pyrage.IdentityError:
        raise UsageError(f"{source} holds no age key, which starts with AGE-SECRET-KEY-1") from None


async def stored_credentials(hub: Client, name: str) -> StoreCredentials | None:
    secret = await hub.find(SECRETS, store_secret(name), NAMESPACE)
    if secret is None:
        return None
    id, password = (
        secret.data.get(key, b"").decode(errors="replace").strip()
        for key in ("accessKeyID", "secretAccessKey")
    )
    return StoreCredentials(id, password, read_key(secret.data.get("key", b""), f"the Secret {secret.key}"))


class Bucket:
    def __init__(self, spec: BackupStoreSpec, credentials: StoreCredentials) -> None:
        if not re.fullmatch(URL_PATTERN, spec.url):
            raise UsageError(f"{spec.url.rpartition('@')[2]!r} is not s3://BUCKET or s3://BUCKET/PREFIX")
        if spec.endpoint and (not is_http_url(spec.endpoint) or "@" in spec.endpoint):
            raise UsageError("the endpoint must be an http or https URL, without a user")
        if not all(
            re.fullmatch(r"[!-~]+", text)
            for text in (credentials.access_key_id, credentials.secret_access_key, spec.region)
        ):
            raise UsageError(
                "the access key ID, the secret access key and the region must each be one word of ASCII"
            )
        self.spec, self._identity = spec, pyrage.x25519.Identity.from_str(credentials.key)
        bucket, _, prefix = spec.url.removeprefix("s3://").partition("/")
        endpoint = spec.endpoint.rstrip("/") or f"https://s3.{spec.region}.amazonaws.com"
        # What travels is encrypted and signed, so plain HTTP gives nothing away.
        options: Any = {"allow_http": True, "connect_timeout": "5s", "timeout": "15s"}
        options |= {"root_certificate": spec.ca} if spec.ca else {}
        options |= {"proxy_url": proxy} if (proxy := environment_proxy(endpoint, os.environ)) else {}
        with self._explained("use"):
            self._s3 = S3Store(
                bucket,
                prefix=prefix.strip("/") or None,
                endpoint=endpoint,
                region=spec.region,
                access_key_id=credentials.access_key_id,
                secret_access_key=credentials.secret_access_key,
                client_options=options,
                retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=15)},
            )

    async def check(self) -> None:
        """Does all that backups need. It lists first, since some servers create a bucket that is written to."""
        await self._objects("probe")
        path, content = f"probe/{secrets.token_hex(8)}", secrets.token_bytes(16)
        with self._explained("write to"):
            await self._s3.put_async(path, content)
        if await self._read(path) != content:
            raise MusterError(f"{self.spec.url} returns something else than what was written")
        with self._explained("delete from"):
            await self._s3.delete_async(path)

    async def backups(self, series: str = "") -> tuple[list[StoredBackup], list[str]]:
        """The complete backups, oldest first, and the paths of those whose record this key does not open."""
        objects = await self._objects(series)
        paths = [path for path, suffix in objects if suffix == RECORD and (path, DATA) in objects]
        records = dict(zip(paths, await map_concurrently(self._record, paths), strict=True))
        found = [
            StoredBackup(path, objects[path, DATA]["size"], record)
            for path, record in records.items()
            if record
        ]
        return sorted(found, key=lambda backup: backup.record.time), [
            path for path in paths if not records[path]
        ]

    async def for_writing(self, series: str, record: BackupRecord) -> tuple[str, Transfer]:
        """A new path, so that nothing is ever overwritten, and the means to store a backup there."""
        await self._objects("probe")  # A refused upload would show only as a cut connection.
        path, key = f"{series}/{record.name}.{secrets.token_hex(3)}", new_key()
        sealed = pyrage.encrypt(msgspec.json.encode(replace(record, key=key)), [self._identity.to_public()])
        read, write = await self._sign("GET", path + DATA), await self._sign("PUT", path + DATA)
        return path, Transfer(key, read, self.spec.ca, write, await self._sign("PUT", path + RECORD), sealed)

    async def for_reading(self, backup: StoredBackup) -> Transfer:
        return Transfer(backup.record.key, await self._sign("GET", backup.path + DATA), self.spec.ca)

    async def delete(self, backup: StoredBackup) -> None:
        with self._explained("delete from"):
            for suffix in (RECORD, DATA):
                await self._s3.delete_async(backup.path + suffix)

    async def apply_retention(self, series: str, keep: int) -> None:
        """Call it after a backup has succeeded. It also deletes uploads that can no longer be finished."""
        await map_concurrently(self.delete, expired((await self.backups(series))[0], keep))
        objects = await self._objects(series)
        for (path, suffix), meta in objects.items():
            if (path, RECORD) not in objects and meta[
                "last_modified"
            ].timestamp() < clock.now() - 2 * URL_SECONDS:
                with self._explained("delete from"):
                    await self._s3.delete_async(path + suffix)

    async def _objects(self, series: str) -> dict[tuple[str, str], Any]:
        """Only those that are named as Muster names them, by path and suffix."""
        with self._explained("list"):
            listed = await self._s3.list(series or None).collect_async()
        return {
            (found[1], found[2]): meta for meta in listed if (found := _OWN_OBJECT.fullmatch(meta["path"]))
        }

    async def _record(self, path: str) -> BackupRecord | None:
        try:
            text = pyrage.decrypt(await self._read(path + RECORD), [self._identity])
            record = msgspec.json.decode(text, type=BackupRecord)
        except (pyrage.DecryptError, msgspec.DecodeError):
            return None
        return record if record.format == 1 else None

    async def _read(self, path: str) -> bytes:
        with self._explained("read from"):
            return bytes(await (await self._s3.get_async(path)).bytes_async())

    async def _sign(self, method: Literal["GET", "PUT"], path: str) -> str:
        return await obstore.sign_async(self._s3, method, path, timedelta(seconds=URL_SECONDS))

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            text = str(error)
            cause = next(
                (cause for code, cause in _CAUSES.items() if code in text), text.partition("\n")[0][:300]
            )
            raise MusterError(f"cannot {verb} {self.spec.url}: {cause}") from None
