"""What a test cannot set up for itself."""

import os

import pytest


def need(present, what):
    """In CI a test that lacks it fails. Elsewhere it is skipped, and the summary says why."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"it needs {what}")


def need_root():
    need(os.geteuid() == 0, "root, to run real nodes in Linux namespaces")
