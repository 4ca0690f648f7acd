"""Runs `muster` with one safeguard taken out, to show that the fault test notices: weakened.py NAME ARGUMENT..."""

import sys

from muster.api.work import WORK_FINALIZER
from muster.cli.main import main
from muster.runtime.informer import Informer
from muster.scheduling.selection import PlacementSelection


def trust_any_selection():
    """A Placement that is missing then counts as choosing nothing."""
    PlacementSelection.settled = PlacementSelection.current = PlacementSelection.whole = property(
        lambda _: True
    )


def hold_no_work():
    """A work can then vanish while its agent is not looking."""
    add = Informer.add_finalizers
    Informer.add_finalizers = lambda self, obj, *names: add(self, obj, *set(names) - {WORK_FINALIZER})


SAFEGUARDS = {"settled-decisions": trust_any_selection, "work-finalizer": hold_no_work}

if __name__ == "__main__":
    SAFEGUARDS[sys.argv.pop(1)]()
    main()
