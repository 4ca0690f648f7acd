"""What tests fetch or build once, kept in Muster's cache."""

import fcntl
import shutil
from contextlib import contextmanager

from muster.sources.programs import cache_folder


@contextmanager
def locked(name):
    folder = cache_folder() / "tests"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name, build):
    """A folder that `build(folder)` has filled, in this run or an earlier one. A new recipe needs a new name."""
    folder = cache_folder() / "tests" / name
    with locked(name):
        if not (folder / ".complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            (folder / ".complete").touch()
    return folder
