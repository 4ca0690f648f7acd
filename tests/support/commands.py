"""Runs the muster command beside a test whose event loop has to go on."""

import asyncio
import sys


async def muster(*arguments, status=0):
    """Returns what it printed, on either stream."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "muster", *map(str, arguments)),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output = (await process.communicate())[0].decode()
    assert process.returncode == status, f"it exited with {process.returncode}: {output}"
    assert "Traceback" not in output
    return output
