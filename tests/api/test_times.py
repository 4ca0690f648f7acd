import pytest

from muster.api.times import duration, timestamp, unix_time
from muster.errors import MusterError


def test_timestamps():
    assert timestamp(86400.5) == "1970-01-02T00:00:00Z"
    assert timestamp(86400.5, micro=True) == "1970-01-02T00:00:00.500000Z"


@pytest.mark.parametrize("time", ["T00:00:00.5Z", "t00:00:00.500000000z", "T02:00:00.5+02:00", "T00:00:00.5"])
def test_unix_times(time):
    assert unix_time(f"1970-01-02{time}") == 86400.5


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), ("90s", 90), ("1h30m", 5400), ("1.5h", 5400), ("1m500ms", 60.5), ("2d", 172800)],
)
def test_durations(text, seconds):
    assert duration(text) == seconds


@pytest.mark.parametrize("text", ["", "5", "m", "-5m", "5 m", "5min"])
def test_not_durations(text):
    with pytest.raises(MusterError, match="is not a duration"):
        duration(text)
