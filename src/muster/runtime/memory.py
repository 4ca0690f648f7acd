"""Keeps a long-running process's resident memory close to what it uses."""

import sys
from contextlib import suppress

_M_MMAP_THRESHOLD = -3
_LARGE_BYTES = 128 * 1024


def map_large_blocks() -> None:
    """Has glibc give each large block pages of its own, which go back to the system when it is freed.

    By default it stops doing so after the first. Each TLS connection has a buffer of 256 KiB that is mostly never
    touched. In the heap it lands on pages that others have touched, so the process grows as connections come and go.
    """
    if sys.platform == "linux":
        with suppress(ImportError, OSError, AttributeError):  # A Python without ctypes, or another C library.
            import ctypes

            ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
