import asyncio

import pytest

from muster.errors import MusterError
from muster.sources import programs


def without_an_event_loop():
    return programs.fetch_programs("tool-1", ["tool==1"], ["tool"], title="tool 1", fix="try again")


def in_an_event_loop():
    async def main():
        return without_an_event_loop()

    return asyncio.run(main())


@pytest.mark.parametrize("fetch", [without_an_event_loop, in_an_event_loop])
def test_a_failed_download_is_retried_and_a_complete_one_is_kept(fetch, tmp_path, monkeypatch):
    attempts = []

    async def download(prefix, *_):
        attempts.append(prefix)
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin" / "tool").write_text(str(len(attempts)))
        if len(attempts) == 1:
            raise MusterError("the connection broke")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(programs, "_fetch", download)
    with pytest.raises(MusterError, match="the connection broke"):
        fetch()
    assert [(fetch() / "tool").read_text() for _ in range(2)] == ["2", "2"]
