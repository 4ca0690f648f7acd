"""Keeps a long-running process's resident memory close to what it uses."""

import asyncio
import sys
from contextlib import suppress

_M_MMAP_THRESHOLD = -3
_LARGE_BYTES = 128 * 1024
TRIM_SECONDS = 30


def map_large_blocks() -> None:
    """Makes glibc mmap every large block, so that its pages go back to the system when it is freed.

    By default it stops once one has been freed. Each TLS connection has a 256 KiB buffer that is mostly untouched.
    In the heap it lands on pages that are already resident, so the process grows as connections come and go.
    """
    _call_libc("mallopt", _M_MMAP_THRESHOLD, _LARGE_BYTES)


async def return_free_memory() -> None:
    """By itself glibc returns only the end of its heap, so a process would stay as large as its last burst made it."""
    while True:
        await asyncio.sleep(TRIM_SECONDS)
        _call_libc("malloc_trim", 0)


def _call_libc(function: str, *arguments: int) -> None:
    if sys.platform == "linux":
        with suppress(ImportError, OSError, AttributeError):  # A Python without ctypes, or another C library.
            import ctypes

            getattr(ctypes.CDLL(None), function)(*arguments)
