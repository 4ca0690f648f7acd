import random
from dataclasses import replace

import msgspec
import pytest

from muster.bus.messages import LogName, LogRequest
from muster.node.oplog import OperationLogs

STEP, TOTAL = 6000, 100_000


def name(attempt=1, operation="op"):
    return LogName(operation, "0123abcd-rest", "step", attempt)


@pytest.fixture
def logs(config):
    logs = OperationLogs(replace(config, log_read_bytes=700, log_step_bytes=STEP, log_total_bytes=TOTAL))
    logs.prepare()
    return logs


def on_disk(config):
    return sum(path.stat().st_size for path in config.log_dir.rglob("*") if path.is_file())


@pytest.mark.parametrize("seed", range(5))
def test_a_long_log_keeps_its_start_and_end_at_their_true_offsets(logs, config, seed):
    rng, log, written = random.Random(seed), logs.open(name()), ""
    for _ in range(40):
        text = rng.randbytes(rng.choice([1, 50, 999, 4000])).hex()
        log.write("log", text)
        written += text
        assert on_disk(config) <= STEP
        if rng.random() < 0.2:  # As after a restart.
            log.close()
            log = logs.open(name())
    log.close()
    offset, chunks = 0, []
    while (chunk := logs.read(LogRequest(name(), offset=offset))).data:
        offset = chunk.offset + len(chunk.data)
        assert (chunk.data.decode(), chunk.size) == (written[chunk.offset : offset], len(written))
        chunks.append(chunk)
    assert (chunks[0].offset, offset) == (0, len(written))
    assert max(len(chunk.data) for chunk in chunks) == 700
    assert sum(len(chunk.data) for chunk in chunks) > STEP * 2 / 3


def test_the_oldest_logs_are_pruned_and_other_files_stay(logs, config):
    foreign = [config.log_dir / "notes.txt", config.log_dir / "op0.0123abcd" / "notes.txt"]
    foreign[1].parent.mkdir()
    for path in foreign:
        path.touch()
    for number in range(30):
        log = logs.open(name(operation=f"op{number}"))
        for stream in ("log", "stdout", "stderr"):
            log.write(stream, "x" * (STEP - 1))
        log.close()
        assert on_disk(config) <= TOTAL
    assert [logs.read(LogRequest(name(operation=operation))).found for operation in ("op0", "op29")] == [
        False,
        True,
    ]
    assert all(path.exists() for path in foreign)
    logs.clear()
    assert {path for path in config.log_dir.rglob("*") if path.is_file()} == set(foreign)


def test_a_log_that_cannot_be_written_only_warns(logs, config, caplog):
    logs.path(name(), "log").parent.touch()
    log = logs.open(name())
    log.write("log", "a")
    log.write("log", "b")
    log.close()
    assert caplog.messages == ["cannot write the operation log"]


@pytest.mark.parametrize("field", ["operation", "operationUid", "step"])
@pytest.mark.parametrize("value", ["../state", "/etc", "a/b", "*", "a\n", ""])
def test_a_request_cannot_name_a_file_outside_the_logs(field, value):
    request = msgspec.to_builtins(LogRequest(name()))
    assert field in request["log"]
    request["log"][field] = value
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(request, LogRequest)
