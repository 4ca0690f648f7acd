"""Writes private files atomically."""

import os
import tempfile
from pathlib import Path


def write_private(path: Path, data: bytes) -> Path:
    """Writes a file that only this user can read. A crash never leaves it half written."""
    if path.exists() and path.read_bytes() == data:
        return path
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".partial-", delete=False) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    Path(file.name).replace(path)
    return path
