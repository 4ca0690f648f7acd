"""How a command's process ends, whatever a library's native threads are doing then."""

import socket
import subprocess
import sys

import pytest

from muster.backups.bucket import new_key

# A busy machine can hold a native thread up just after it has handed its result to the event loop.
HELD_UP = """
import asyncio, os, threading, time
from muster.cli.main import main

hand_over = asyncio.BaseEventLoop.call_soon_threadsafe

def hand_over_and_stay(*arguments, **options):
    if not threading.current_thread().daemon:
        return hand_over(*arguments, **options)
    os.write(2, b"held up")
    hand_over(*arguments, **options)
    while True:
        time.sleep(0.0001)

asyncio.BaseEventLoop.call_soon_threadsafe = hand_over_and_stay
main()
"""


def python(code, *arguments, **options):
    return subprocess.run(
        [sys.executable, "-c", code, *arguments], text=True, stderr=subprocess.PIPE, **options
    )


@pytest.fixture
def refusing():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unheard.getsockname()[1]}"


def test_the_status_survives_the_threads_of_the_s3_library(refusing, tmp_path):
    (key := tmp_path / "key").write_text(new_key())
    environment = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret"}
    done = python(
        HELD_UP, "store", "backups", "s3://bucket", "--key", key, "--endpoint", refusing, env=environment
    )
    assert "held up" in done.stderr
    assert "cannot list s3://bucket" in done.stderr
    assert done.returncode == 1


@pytest.mark.parametrize(("ending", "status"), [("return 3", 3), ("sys.exit(7)", 7), ("raise KeyError", 1)])
def test_output_is_flushed_threads_finish_and_temporary_files_go(ending, status, tmp_path):
    code = f"""if True:
        import sys, tempfile, threading
        from muster.cli import main

        def run(arguments):
            sys.kept = tempfile.TemporaryDirectory(dir=arguments[0])
            threading.Thread(target=lambda: threading.main_thread().join() or print("last", end="")).start()
            {ending}

        main.run = run
        main.main()
    """
    done = python(code, tmp_path, stdout=subprocess.PIPE, env={})
    assert (done.returncode, done.stdout, list(tmp_path.iterdir())) == (status, "last", [])


def test_output_that_cannot_be_written_is_a_failure():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = python("from muster.cli.main import main; main()", "--version", stdout=full, env={})
    assert done.returncode == 1
