"""What the container image and the node agent's package have in common: a trimmed Python, and Muster's libraries."""

import shutil
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from muster.errors import MusterError

PYTHON = "3.12"
# For fetching a local fleet's programs, and for shell completion.
WORKSTATION_ONLY = "py-rattler", "argcomplete"
_UNUSED = (
    "__pycache__ site-packages test idlelib tkinter turtle* lib2to3 ensurepip venv pydoc_data config-* "
    "curses sqlite3 _test* _xx* xx* *_test.* _tkinter* _curses* _sqlite3* readline* nis.* _crypt* _codecs_*"
)
_CEL_EXTENSION = "ext_optional"  # The others take 40 MB, and Muster evaluates CEL itself.


def copy_standard_library(prefix: Path, folder: Path) -> None:
    shutil.copytree(prefix / f"lib/python{PYTHON}", folder, ignore=shutil.ignore_patterns(*_UNUSED.split()))


def install_libraries(
    pip: Sequence[str], requirements: Iterable[str], constraints: Path, folder: Path, machine: str, glibc: int
) -> None:
    """`pip` is the command that runs it. The wheels are for Linux on that machine, with glibc 2.`glibc`."""
    tags = [f"manylinux2014_{machine}", *(f"manylinux_2_{minor}_{machine}" for minor in range(17, glibc + 1))]
    command = [
        *(*pip, "install", "--quiet", "--no-compile", "--only-binary=:all:"),
        *(f"--target={folder}", f"--python-version={PYTHON}", f"--constraint={constraints}"),
        *(f"--platform={tag}" for tag in tags),
        *(requirement for requirement in requirements if not requirement.startswith(WORKSTATION_ONLY)),
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        last = done.stderr.strip().rpartition("\n")[2]
        raise MusterError(f"pip cannot fetch Muster's libraries for {machine}: {last}")
    shutil.rmtree(folder / "bin", ignore_errors=True)
    for path in folder.glob("cel_expr_python/ext/*.so"):
        if not path.name.startswith(_CEL_EXTENSION):
            path.unlink()
