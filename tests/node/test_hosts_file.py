import os
import subprocess
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from muster.errors import MusterError
from muster.node import hosts_file
from muster.node.hosts_file import update_alias, with_alias
from tests.support.needs import need

ALIAS = b"proxy.muster.internal"
ENTRY = b"10.0.0.9 proxy.muster.internal # muster node agent"
BOM = b"\xef\xbb\xbf"

_PIECES = [b"\n", b"\r\n", b"\r", b" ", b"\t", b"#", BOM, b"\xff", b"10.0.0.9", b"::1", b"localhost"]
_PIECES += [b" my-" + ALIAS, b" " + ALIAS + b".example.com", b"# muster node agent", b"\n# 10.0.0.1 " + ALIAS]
_WITH_ALIAS = [b" " + ALIAS, b"\t" + ALIAS.upper(), b"\n10.0.0.1 " + ALIAS, b"\n" + ENTRY]
addresses = st.sampled_from(["10.0.0.9", "192.168.100.200", "fd00::1"])


def files(pieces):
    return st.lists(st.sampled_from(pieces) | st.binary(max_size=3), max_size=20).map(b"".join)


def resolved(content):
    """Each name with its address, and each comment, as the C library would split them."""
    names, comments = [], []
    for line in content.removeprefix(BOM).split(b"\n"):
        text, _, comment = line.partition(b"#")
        names += [(name.lower(), text.split()[0]) for name in text.split()[1:]]
        comments += (
            [comment.rstrip(b"\r")] if comment.strip(b"\r") not in (b"", b" muster node agent") else []
        )
    return names, comments


def lines_of(content):
    return [text for line in content.removeprefix(BOM).split(b"\n") if (text := line.rstrip(b"\r"))]


@settings(max_examples=500)
@given(files(_PIECES), st.lists(addresses, min_size=1, max_size=3))
@example(b"::1 localhost\r", ["10.0.0.9"])
def test_adding_moving_and_removing_the_alias_gives_back_every_byte(original, moves):
    content = original
    for address in moves:
        content = with_alias(content, address)
        assert content.startswith(original)
    assert with_alias(content, "") == original


@settings(max_examples=500)
@given(files(_PIECES + _WITH_ALIAS * 2), addresses | st.just(""))
def test_any_file_ends_with_the_alias_as_wanted_and_all_else_as_it_was(before, address):
    after = with_alias(before, address)
    (old, old_comments), (new, new_comments) = resolved(before), resolved(after)
    assert {at for name, at in new if name == ALIAS} == ({address.encode()} if address else set())
    assert [entry for entry in new if entry[0] != ALIAS] == [entry for entry in old if entry[0] != ALIAS]
    assert new_comments == old_comments
    assert with_alias(after, address) == after
    remaining = iter(lines_of(after))
    assert all(line in remaining for line in lines_of(before) if ALIAS not in line.lower())


@pytest.mark.parametrize(
    ("before", "address", "after"),
    [
        (b"", "10.0.0.9", ENTRY + b"\n"),
        (b"::1 a\r\n", "10.0.0.9", b"::1 a\r\n" + ENTRY + b"\r\n"),
        (b"10.0.0.9\ta proxy.muster.internal\n", "10.0.0.9", b"10.0.0.9\ta proxy.muster.internal\n"),
        (b"10.0.0.1 proxy.muster.internal  a\n", "10.0.0.9", b"10.0.0.1  a\n" + ENTRY + b"\n"),
        (
            b"10.0.0.1\tproxy.muster.internal # mine\n",
            "10.0.0.9",
            b"10.0.0.9\tproxy.muster.internal # mine\n",
        ),
        (b"10.0.0.1 proxy.muster.internal # mine\n", "", b"# mine\n"),
        (b"::1 a\n10.0.0.1 proxy.muster.internal", "", b"::1 a\n"),
        (BOM + b"10.0.0.1 proxy.muster.internal\n::1 a\n", "", BOM + b"::1 a\n"),
    ],
)
def test_hand_written_lines_are_preserved(before, address, after):
    assert with_alias(before, address) == after


def test_a_link_stays_a_link_and_the_mode_stays(tmp_path):
    real, link = tmp_path / "real", tmp_path / "hosts"
    real.write_bytes(b"::1 a\n")
    real.chmod(0o664)
    link.symlink_to(real)
    update_alias(link, "10.0.0.9", tmp_path)
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o664)
    assert real.read_bytes() == b"::1 a\n" + ENTRY + b"\n"
    written = real.stat()
    update_alias(link, "10.0.0.9", tmp_path)
    assert (real.stat().st_ino, real.stat().st_mtime_ns) == (written.st_ino, written.st_mtime_ns)


def test_an_invalid_hosts_file_is_reported_and_left_unchanged(tmp_path):
    file = tmp_path / "hosts"
    update_alias(file, "", tmp_path)
    assert not file.exists()
    file.write_text("::1 a\n", "utf-16")
    for path, cause in ((file, "not plain text"), (tmp_path, "Is a directory")):
        with pytest.raises(MusterError, match=cause):
            update_alias(path, "10.0.0.9", tmp_path)
    assert file.read_text("utf-16") == "::1 a\n"


def test_a_file_that_is_a_mount_point_is_changed_in_place(tmp_path):
    source, target = tmp_path / "source", tmp_path / "hosts"
    source.write_bytes(b"::1 a\n")
    target.touch()
    code = "import sys, muster.node.hosts_file as h; h.update_alias(h.Path('hosts'), sys.argv[1], h.Path())"
    script = 'mount --bind source hosts && "$0" -c "$1" 10.0.0.9 && cat hosts && "$0" -c "$1" ""'
    private = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    need(subprocess.run([*private, "true"]).returncode == 0, "root or user namespaces, to mount a file")
    done = subprocess.run(
        [*private, "sh", "-c", script, sys.executable, code], cwd=tmp_path, capture_output=True
    )
    assert (done.stderr, done.stdout) == (b"", b"::1 a\n" + ENTRY + b"\n")
    assert (source.read_bytes(), target.read_bytes()) == (b"::1 a\n", b"")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["hosts", "source"]


class Crash(BaseException):
    pass


def crash_after(count, path, address, state, monkeypatch):
    """Cuts a write in place short after that many bytes."""

    def torn(path, content):
        with path.open("r+b") as file:
            file.write(content.ljust(path.stat().st_size, b"\n")[:count])
        raise Crash

    with monkeypatch.context() as patch:
        patch.setattr(hosts_file, "_overwrite", torn)
        with pytest.raises(Crash):
            update_alias(path, address, state)


@pytest.fixture
def linked(tmp_path, monkeypatch):
    """A second name makes it a file that cannot be replaced."""
    monkeypatch.setattr(os, "fsync", lambda _: None)
    (tmp_path / "hosts").touch()
    (tmp_path / "twin").hardlink_to(tmp_path / "hosts")
    return tmp_path / "hosts"


@pytest.mark.parametrize("address", ["", "::2", "192.168.100.200"])
def test_a_write_in_place_that_is_cut_at_any_byte_is_finished(linked, tmp_path, monkeypatch, address):
    before = b"::1 a\n" + ENTRY + b"\n10.0.0.2 database\n"
    for count in range(len(before) + 10):
        linked.write_bytes(before)
        crash_after(count, linked, address, tmp_path, monkeypatch)
        update_alias(linked, address, tmp_path)
        assert (tmp_path / "twin").read_bytes() == with_alias(before, address)


def test_an_edit_after_a_crash_is_kept(linked, tmp_path, monkeypatch):
    linked.write_bytes(b"::1 a\n")
    crash_after(9, linked, "10.0.0.9", tmp_path, monkeypatch)
    linked.write_bytes(b"::1 edited\n")
    update_alias(linked, "10.0.0.9", tmp_path)
    assert linked.read_bytes() == b"::1 edited\n" + ENTRY + b"\n"


def test_a_replacement_that_fails_leaves_the_file_and_nothing_else(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "hosts").write_bytes(b"::1 a\n")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(MusterError, match="No space left"):
        update_alias(tmp_path / "hosts", "10.0.0.9", tmp_path)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"::1 a\n"]
