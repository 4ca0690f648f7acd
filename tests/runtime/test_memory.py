"""A service's allocator returns freed memory to the system."""

import platform
import subprocess
import sys

import pytest

# A small block that is kept after each large one keeps the heap from shrinking.
PROGRAM = """
from pathlib import Path
from muster.runtime.process import run_service

def resident():
    return int(Path("/proc/self/statm").read_text().split()[1])

class Service:
    async def run(self):
        bytes(2**20)
        before = resident()
        blocks = [(b"x" * 2**18, b"x" * (1000 + number)) for number in range(200)]
        full = resident()
        blocks = [small for _, small in blocks]
        print((resident() - before) / (full - before))

run_service(Service, None)
"""
SMALL_BLOCKS = """
import asyncio
from pathlib import Path
from muster.runtime import memory
from muster.runtime.process import run_service

def resident():
    return int(Path("/proc/self/statm").read_text().split()[1])

class Service:
    async def run(self):
        before = resident()
        blocks = [(b"x" * 2**16, b"x" * (1000 + number)) for number in range(800)]
        full = resident()
        blocks = [small for _, small in blocks]
        while resident() - before > (full - before) / 3:
            await asyncio.sleep(0.01)
        print("returned")

memory.TRIM_SECONDS = 0.01
run_service(Service, None)
"""
pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's allocator")


def test_a_service_returns_large_blocks_to_the_system():
    kept = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True).stdout
    assert float(kept) < 0.2


def test_a_service_returns_the_holes_that_a_burst_left_in_its_heap():
    ended = subprocess.run([sys.executable, "-c", SMALL_BLOCKS], capture_output=True, text=True, timeout=20)
    assert ended.stdout == "returned\n"
