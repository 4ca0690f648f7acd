"""The backup file: gzipped lines of JSON. A header, one line for each object, and a line that counts them."""

import gzip
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path

import msgspec

from muster.api.meta import Document, Json, Model, Resource
from muster.errors import MusterError

KIND = "MusterBackup"
FORMAT = 1
MAX_LINE_BYTES = 16 << 20  # Several times what etcd stores for one object.


class Header(Model, omit_defaults=False):
    kind: str
    format: int
    id: str
    created: str
    muster: str
    server: str
    authority: str  # The SHA-256 of the CA that the server was verified with.
    joinable_sets: list[str]


class _Line(Model):
    resource: str = ""  # The plural name.
    object: msgspec.Raw = msgspec.Raw()
    count: int | None = None


class _Type(Model):
    api_version: str
    kind: str


@dataclass(frozen=True, slots=True)
class Saved:
    resource: Resource[Document]
    object: Document

    @property
    def uid(self) -> str:
        return self.object.metadata.uid

    def __str__(self) -> str:
        return f"{self.resource.kind} {self.object.key}"


@contextmanager
def writing(path: Path, header: Header) -> Iterator[Callable[[Saved], None]]:
    """The file is readable by this user alone, and appears only once it is whole."""
    count = 0
    try:
        descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=".partial-")
    except OSError as error:
        raise MusterError(f"cannot write {path}: {error.strerror}") from None
    try:
        with os.fdopen(descriptor, "wb") as file:
            with gzip.GzipFile("", "wb", 6, file) as packed:

                def add(saved: Saved) -> None:
                    nonlocal count
                    line = _Line(
                        saved.resource.plural, msgspec.Raw(msgspec.json.format(saved.object.text, indent=-1))
                    )
                    packed.write(msgspec.json.encode(line) + b"\n")
                    count += 1

                packed.write(msgspec.json.encode(header) + b"\n")
                yield add
                packed.write(msgspec.json.encode(_Line(count=count)) + b"\n")
            file.flush()
            os.fsync(descriptor)
        Path(partial).replace(path)
    finally:
        Path(partial).unlink(missing_ok=True)


def read(path: Path) -> tuple[Header, list[Saved]]:
    """All of it or nothing. A file that has been unpacked reads the same."""
    try:
        with path.open("rb") as file:
            return _parse(
                _lines(gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file), path
            )
    except (EOFError, zlib.error, gzip.BadGzipFile, ValueError, RecursionError) as error:
        raise MusterError(f"the backup {path} is damaged or cut short ({error}); use another copy") from None
    except OSError as error:
        raise MusterError(f"cannot read the backup {path}: {error.strerror}") from None


def _lines(file: BufferedIOBase) -> Iterator[bytes]:
    while line := file.readline(MAX_LINE_BYTES + 1):
        if len(line) > MAX_LINE_BYTES:
            raise ValueError(f"a line is over the limit of {MAX_LINE_BYTES >> 20} MiB")
        if line := line.removeprefix(b"\xef\xbb\xbf").strip():
            yield line


def _parse(lines: Iterator[bytes], path: Path) -> tuple[Header, list[Saved]]:
    header = _header(next(lines, b""), path)
    objects: list[Saved] = []
    resources: dict[Resource[Document], Resource[Document]] = {}
    for text in lines:
        line = msgspec.json.decode(text, type=_Line)
        if line.count is not None:
            # Reading on to the end is also what makes gzip check its checksum.
            if line.count != len(objects) or next(lines, None):
                raise ValueError(f"its last line should count {len(objects)} objects")
            if len({each.uid for each in objects} - {""}) != len(objects):
                raise ValueError("its objects do not each have a UID of their own")
            return header, objects
        type = msgspec.json.decode(line.object, type=_Type)
        group, _, version = type.api_version.rpartition("/")
        resource = Resource(group, version, line.resource, type.kind, Document)
        resource = resources.setdefault(resource, resource)
        objects.append(Saved(resource, resource.decode(bytes(line.object))))
    raise ValueError("its last line is missing")


def _header(line: bytes, path: Path) -> Header:
    try:
        fields = msgspec.json.decode(line, type=Json)
    except ValueError:
        fields = {}
    if fields.get("kind") != KIND:
        raise MusterError(f"{path} is not a backup; make one with `muster backup`")
    if isinstance(format := fields.get("format"), int) and format != FORMAT:
        raise MusterError(f"{path} has format {format}, and this Muster reads {FORMAT}; use a newer Muster")
    return msgspec.convert(fields, Header)
