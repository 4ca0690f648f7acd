"""The builds of a self-contained agent on this machine, and the switch from one to another.

While a new build is on trial, the link TRIAL points at the old one. Confirming removes that link, and rolling back
renames it over CURRENT, so exactly one of the two can succeed.
"""

import shutil
import sys
from pathlib import Path

from muster.node.settings import BUILDS, CURRENT, ROOT

TRIAL = ROOT / "trial"
INCOMING = ROOT / "incoming"
ROLLBACK_UNIT = "muster-node-rollback.service"


def running_build() -> str:
    """Empty if this Muster was installed in another way."""
    prefix = Path(sys.prefix).resolve()
    return prefix.name if prefix.parent == BUILDS.resolve() else ""


def current_build() -> str:
    return CURRENT.readlink().name if CURRENT.is_symlink() else ""


def command() -> list[str]:
    """How a unit starts Muster, so that it follows an upgrade."""
    return [str(CURRENT / "muster")] if running_build() else [sys.executable, "-m", "muster"]


def python() -> str:
    return str(CURRENT / "bin/python3" if running_build() else Path(sys.executable).resolve())


def point(link: Path, build: str) -> None:
    new = link.with_name(f".{link.name}.new")
    new.unlink(missing_ok=True)
    new.symlink_to(BUILDS / build)
    new.replace(link)


def is_on_trial() -> bool:
    return bool(running_build()) and TRIAL.is_symlink()


def confirm() -> bool:
    """False if the trial has been rolled back already."""
    try:
        TRIAL.unlink()
    except FileNotFoundError:
        return current_build() == running_build()
    return True


def roll_back() -> None:
    TRIAL.replace(CURRENT)


def remove_builds(*kept: str) -> None:
    for folder in BUILDS.iterdir():
        if folder.name not in kept:
            doomed = folder.rename(
                BUILDS / f".old-{folder.name}"
            )  # A folder with a build's name is always whole.
            shutil.rmtree(doomed)
