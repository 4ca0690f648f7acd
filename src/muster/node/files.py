"""Writes a node's files atomically: a crash or a power loss leaves the old content or the new."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from muster.api.meta import Json
from muster.errors import MusterError

Record = TypeVar("Record")
FORMAT = 1  # The format of every record in the state folder.


def replace_file(path: Path, data: bytes, mode: int = 0o600) -> None:
    """A file that exists keeps its owner, mode and extended attributes, and a link stays a link."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.muster-partial")
    partial.unlink(missing_ok=True)
    try:
        with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            if path.exists():
                _copy_attributes(path, partial)
            else:
                partial.chmod(mode)
            os.fsync(file.fileno())
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def write_atomically(path: Path, content: bytes | Path, mode: int = 0o644) -> None:
    """Replaces a file with exactly that mode. It also works on a program that is running."""
    partial = path.with_name(f".{path.name}.partial")
    with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        if isinstance(content, bytes):
            file.write(content)
        else:
            with content.open("rb") as source:
                shutil.copyfileobj(source, file)
        os.fchmod(file.fileno(), mode)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def write_record(path: Path, record: msgspec.Struct) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    replace_file(path, msgspec.json.encode({"format": FORMAT, **msgspec.to_builtins(record)}) + b"\n")


def read_record(path: Path, model: type[Record], fix: str) -> Record | None:
    try:
        text = path.read_bytes()
        if (found := msgspec.json.decode(text, type=Json).get("format")) != FORMAT:
            raise MusterError(f"{path} has format {found}, and this Muster reads {FORMAT}")
        return msgspec.json.decode(text, type=model)
    except FileNotFoundError:
        return None
    except (ValueError, msgspec.DecodeError):
        raise MusterError(f"{path} is damaged; {fix}") from None


def _copy_attributes(source: Path, target: Path) -> None:
    old = source.stat()
    os.chown(target, old.st_uid, old.st_gid)
    target.chmod(old.st_mode & 0o7777)
    with suppress(OSError):  # Not every file system has them. An SELinux label is one.
        for name in os.listxattr(source):
            os.setxattr(target, name, os.getxattr(source, name))
