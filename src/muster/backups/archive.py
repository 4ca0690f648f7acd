"""Reads and writes the backup file: gzipped JSON lines with a header, one line per object, and a final count."""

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


class BackupHeader(Model, omit_defaults=False):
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


class _TypeMeta(Model):
    api_version: str
    kind: str


@dataclass(frozen=True, slots=True)
class SavedObject:
    resource: Resource[Document]
    object: Document

    @property
    def uid(self) -> str:
        return self.object.metadata.uid

    def __str__(self) -> str:
        return f"{self.resource.kind} {self.object.key}"


@contextmanager
def writing(path: Path, header: BackupHeader) -> Iterator[Callable[[SavedObject], None]]:
    """Yields a function that adds an object. The file is private, and appears only once it is complete."""
    count = 0
    try:
        descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=".partial-")
    except OSError as error:
        raise MusterError(f"cannot write {path}: {error.strerror}") from None
    try:
        with os.fdopen(descriptor, "wb") as file:
            with gzip.GzipFile("", "wb", 6, file) as compressed:

                def add(saved: SavedObject) -> None:
                    nonlocal count
                    line = _Line(
                        saved.resource.plural, msgspec.Raw(msgspec.json.format(saved.object.text, indent=-1))
                    )
                    compressed.write(msgspec.json.encode(line) + b"\n")
                    count += 1

                compressed.write(msgspec.json.encode(header) + b"\n")
                yield add
                compressed.write(msgspec.json.encode(_Line(count=count)) + b"\n")
            file.flush()
            os.fsync(descriptor)
        Path(partial).replace(path)
    finally:
        Path(partial).unlink(missing_ok=True)


def read(path: Path) -> tuple[BackupHeader, list[SavedObject]]:
    """Reads the whole file or raises. It may have been decompressed."""
    try:
        with path.open("rb") as file:
            return _parse(
                _read_lines(gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file), path
            )
    except (EOFError, zlib.error, gzip.BadGzipFile, ValueError, RecursionError) as error:
        raise MusterError(f"the backup {path} is damaged or truncated ({error}); use another copy") from None
    except OSError as error:
        raise MusterError(f"cannot read the backup {path}: {error.strerror}") from None


def _read_lines(file: BufferedIOBase) -> Iterator[bytes]:
    while line := file.readline(MAX_LINE_BYTES + 1):
        if len(line) > MAX_LINE_BYTES:
            raise ValueError(f"a line is over the limit of {MAX_LINE_BYTES >> 20} MiB")
        if line := line.removeprefix(b"\xef\xbb\xbf").strip():
            yield line


def _parse(lines: Iterator[bytes], path: Path) -> tuple[BackupHeader, list[SavedObject]]:
    header = _parse_header(next(lines, b""), path)
    objects: list[SavedObject] = []
    resources: dict[Resource[Document], Resource[Document]] = {}
    for text in lines:
        line = msgspec.json.decode(text, type=_Line)
        if line.count is not None:
            # Reading on to the end is also what makes gzip check its checksum.
            if line.count != len(objects) or next(lines, None):
                raise ValueError(f"its last line should count {len(objects)} objects")
            if len({saved.uid for saved in objects} - {""}) != len(objects):
                raise ValueError("its objects do not each have a UID of their own")
            return header, objects
        type = msgspec.json.decode(line.object, type=_TypeMeta)
        group, _, version = type.api_version.rpartition("/")
        resource = Resource(group, version, line.resource, type.kind, Document)
        resource = resources.setdefault(resource, resource)
        objects.append(SavedObject(resource, resource.decode(bytes(line.object))))
    raise ValueError("its last line is missing")


def _parse_header(line: bytes, path: Path) -> BackupHeader:
    try:
        fields = msgspec.json.decode(line, type=Json)
    except ValueError:
        fields = {}
    if fields.get("kind") != KIND:
        raise MusterError(f"{path} is not a backup; make one with `muster backup`")
    if isinstance(format := fields.get("format"), int) and format != FORMAT:
        raise MusterError(f"{path} has format {format}, and this Muster reads {FORMAT}; use a newer Muster")
    return msgspec.convert(fields, BackupHeader)
