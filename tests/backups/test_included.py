from pathlib import Path

import pytest

from muster.backups.hub_backup import ARCHIVE, by_name
from muster.backups.transfer import files_under
from muster.errors import MusterError


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    for name in ("pki/ca.key", "pki/etcd/ca.key", ARCHIVE):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path / "pki/etcd")


def test_every_file_is_named_from_its_own_folder():
    assert set(files_under(by_name([Path(".."), Path("ca.key")]))) == {
        "pki/ca.key",
        "pki/etcd/ca.key",
        "ca.key",
    }


@pytest.mark.parametrize("other", ["../ca.key", f"../../{ARCHIVE}"])
def test_no_file_takes_the_place_of_another(other):
    with pytest.raises(MusterError, match="something else in the backup has the name"):
        by_name([Path("ca.key"), Path(other)])


def test_a_missing_file_is_an_error():
    with pytest.raises(FileNotFoundError):
        by_name([Path("typo")])
