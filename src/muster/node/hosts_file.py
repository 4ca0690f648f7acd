"""Maintains the proxy's alias in the hosts file. No other byte of the file changes."""

import codecs
import errno
import os
import re
from pathlib import Path

from muster.api.meta import Model
from muster.api.node import PROXY_ALIAS
from muster.errors import MusterError
from muster.node.files import read_record, replace_file, write_record

_ALIAS = re.compile(rb"[ \t]+" + re.escape(PROXY_ALIAS.encode()) + rb"(?=\s|\Z)", re.IGNORECASE)
_MARKER = b"# muster node agent"
# The errors from replacing a file that is a mount point, or is in a folder that we cannot write.
_IRREPLACEABLE = (errno.EBUSY, errno.EXDEV, errno.EROFS, errno.EACCES, errno.EPERM)


class _Rewrite(Model):
    """Stored before a file is overwritten in place, so that the next start can finish the job."""

    path: str
    old: bytes
    new: bytes


def with_alias(content: bytes, address: str) -> bytes:
    """The content with the alias set, or removed if there is no address. Removal restores the original bytes."""
    wanted = address.encode()  # Cleared once a line has it.
    bom = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
    lines: list[bytes] = []
    for line in re.findall(rb"[^\n]*\n|[^\n]+", content.removeprefix(bom)):
        text = line.rstrip(b"\r\n")
        ending = line[len(text) :]
        names, hash, comment = text.partition(b"#")
        start = len(names) - len(names.lstrip())  # The first word is an address, whatever it says.
        others, comment = names[:start] + _ALIAS.sub(b"", names[start:]), hash + comment
        if others == names:
            lines.append(line)
        elif others.split()[0] == wanted:
            lines.append(line)
            wanted = b""
        elif len(others.split()) > 1:  # Someone has put it on a line with names of their own.
            lines.append(others + comment + ending)
        elif wanted:
            lines.append(text.replace(others.split()[0], wanted, 1) + ending)
            wanted = b""
        elif comment not in (b"", _MARKER):
            lines.append(comment + ending)
        elif comment and lines and not ending:  # The line break before it was added with it.
            lines[-1] = lines[-1].removesuffix(b"\n").removesuffix(b"\r")
    return bom + _with_entry(b"".join(lines), wanted)


def _with_entry(content: bytes, address: bytes) -> bytes:
    if not address:
        return content
    entry = b" ".join([address, PROXY_ALIAS.encode(), _MARKER])
    newline = b"\r\n" if b"\r\n" in content or content.endswith(b"\r") else b"\n"
    return content + entry + newline if content.endswith(b"\n") or not content else content + newline + entry


def update_alias(path: Path, address: str, state_dir: Path) -> None:
    """Points the alias at the address. A file that is already correct is not written, so it may be read-only."""
    journal = state_dir / "hosts-rewrite.json"
    try:
        _recover(journal)
        old = path.read_bytes() if path.exists() else b""
        if (new := with_alias(old, address)) == old:
            return
        if b"\0" in old:
            raise MusterError(f"the hosts file {path} is not plain text; save it as UTF-8")
        if not _try_replace(path, new):
            write_record(journal, _Rewrite(str(path.absolute()), old, new))
            _overwrite(path, new)
            journal.unlink()
    except OSError as error:
        raise MusterError(
            f"cannot update the hosts file {path}: {error.strerror}; run as root, or set hostsFile"
        ) from None


def _try_replace(path: Path, content: bytes) -> bool:
    if path.exists() and path.stat().st_nlink > 1:
        return False
    try:
        replace_file(path, content, 0o644)
    except OSError as error:
        if error.errno in _IRREPLACEABLE and path.exists():
            return False
        raise
    return True


def _overwrite(path: Path, content: bytes) -> None:
    """Overwrites in one write, padded with blank lines so that the file is valid even before it is truncated."""
    with path.open("r+b") as file:
        file.write(content.ljust(os.fstat(file.fileno()).st_size, b"\n"))
        file.flush()
        os.fsync(file.fileno())
        file.truncate(len(content))
        os.fsync(file.fileno())


def _recover(journal: Path) -> None:
    rewrite = read_record(journal, _Rewrite, "check the hosts file, then delete this one")
    if rewrite is None:
        return
    path = Path(rewrite.path)
    found = path.read_bytes() if path.exists() else b""
    padded = rewrite.new.ljust(len(rewrite.old), b"\n")
    before = rewrite.old.ljust(len(padded), b"\0")
    # Anything but a mix of old and new bytes means that someone has edited the file since, so it is kept.
    is_partial_write = len(rewrite.old) <= len(found) <= len(padded) and all(
        byte in (old, new) for byte, old, new in zip(found, before, padded, strict=False)
    )
    if is_partial_write and found != rewrite.old:
        _overwrite(path, rewrite.new)
    journal.unlink()
