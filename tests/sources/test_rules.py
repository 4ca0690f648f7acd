"""The pure rules for sources. Nothing here connects to anything."""

import io
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.api.builtin import Secret
from muster.api.meta import ObjectMeta
from muster.api.source import CREDENTIAL_HOST
from muster.errors import MusterError
from muster.sources import versions
from muster.sources.access import Access, Address
from muster.sources.addresses import RefusedAddress, check_address
from muster.sources.chart_repository import ChartVersion, parse_index
from muster.sources.gathering import gather
from muster.sources.kustomization import RemoteBase, remote_base
from muster.sources.snapshot import origin_of
from muster.sources.tree import Tree, TreeReader, looks_the_same, unpack_archive


@pytest.mark.parametrize(
    "address",
    [
        "169.254.169.254",
        "169.254.0.1",
        "fe80::1",
        "fe80::1%eth0",
        "::ffff:169.254.169.254",
        "64:ff9b::a9fe:a9fe",
        "2002:a9fe:a9fe::",
        "fd00:ec2::254",
        "100.100.100.200",
        "0.0.0.0",
        "::",
        "224.0.0.1",
    ],
)
def test_link_local_and_metadata_addresses_are_refused(address):
    with pytest.raises(RefusedAddress):
        check_address(address)


@pytest.mark.parametrize("address", ["127.0.0.1", "::1", "10.1.2.3", "192.0.2.1", "fd12::1", "169.255.0.1"])
def test_other_addresses_are_allowed(address):
    assert check_address(address) is None


@pytest.mark.parametrize(
    "url",
    [
        "file:///etc",
        "/etc",
        "ext::sh -c id",
        "git://example.com/x",
        "--upload-pack=id",
        "ssh://-oProxyCommand=id/x",
        "ssh://-u@example.com/x",
        "https://user:hunter2@example.com/x",
        "https://hunter2@example.com/x",
        "https://example.com:hunter2/x",
        "https://example.com/a\nb",
        "https://example.com\\@other/x",
        "https:///x",
    ],
)
def test_an_address_that_could_run_or_read_something_is_refused_without_being_quoted(url):
    with pytest.raises(MusterError) as caught:
        Address.of(url)
    assert "hunter2" not in str(caught.value)


def test_credentials_belong_to_one_server():
    secret = Secret(ObjectMeta("keys"), {"username": b"ci\n", "password": b"\xef\xbb\xbfhunter2\r\n"})
    access = Access.of("https://git.example.com/a", secret)
    assert (access.username, access.on("https://git.example.com:443/b").password) == ("ci", "hunter2")
    for other in (
        "http://git.example.com/a",
        "https://git.example.com:8443/a",
        "https://git.example.com.test/a",
    ):
        assert not access.on(other).authorization
    assert access.scrub(f"sent {access.authorization} and hunter2") == "sent Basic *** and ***"
    secret.metadata.annotations = {CREDENTIAL_HOST: "git.example.com"}
    with pytest.raises(MusterError, match=r"is not sent to other\.example\.com"):
        Access.of("git@other.example.com:a", secret)


@pytest.mark.parametrize(
    ("wanted", "found"),
    [
        ("1.x", "v1.10.0"),
        (">= 1.2, <1.10", "1.9.0"),
        ("~v1.9", "1.9.0"),
        ("*", "2.0.0_build.1"),
        (">=2.1.0-0", "2.1.0-rc.1"),
        ("0.x || 1.9.x", "1.9.0"),
        ("3.x", None),
    ],
)
def test_the_highest_version_within_a_range(wanted, found):
    assert versions.is_range(wanted)
    assert versions.highest(["1.9.0", "v1.10.0", "2.0.0_build.1", "2.1.0-rc.1", "latest"], wanted) == found


def test_a_name_is_no_range():
    assert not any(map(versions.is_range, ["main", "1.2", "v1.2.3", "release-1.x"]))


@pytest.mark.parametrize(
    ("text", "base"),
    [
        ("../base", None),
        ("https://h.test/o/r//a/b?ref=v1", RemoteBase("https://h.test/o/r", "v1", "a/b")),
        ("https://h.test/g/o/r.git/a", RemoteBase("https://h.test/g/o/r.git", "", "a")),
        ("github.com/o/r/a?ref=v1", RemoteBase("https://github.com/o/r", "v1", "a")),
        ("git@h.test:o/r.git", RemoteBase("git@h.test:o/r.git", "", "")),
        ("https://h.test/o/r/install.yaml", RemoteBase("https://h.test/o/r/install.yaml")),
    ],
)
def test_kustomizes_notations_for_a_remote_base(text, base):
    assert remote_base(text) == base


def test_an_index_is_read_for_its_versions_alone():
    text = b"""
entries:
  web:
  - dependencies: [{name: db, version: 9.9.9, urls: [wrong]}]
    annotations: {version: wrong}
    urls: [web-1.10.tgz, mirror]
    version: 1.10
    digest: abc
  empty: []
generated: now
"""
    assert parse_index(text) == {"web": [ChartVersion("1.10", "web-1.10.tgz", "abc")]}
    for other in (
        b"<html>",
        b"[1]",
        b"entries: [[[[[1]]]]]\n  x",
        b"entries: {a: {b: c, d: {e: [f]}}}\n]",
        b"[" * 1000,
    ):
        with pytest.raises(MusterError, match=r"index\.yaml"):
            parse_index(other)


def test_a_commits_texts_become_one_printable_line():
    origin = origin_of("a" * 40, "main", "A\x1b[31m\u202eB", "one\r\ntwo" + "!" * 999)
    assert str(origin).startswith('main@aaaaaaa "one two!')
    assert str(origin).isprintable()
    assert len(origin.subject) == 200


names = st.sampled_from(["a", "b", "c", "..", ".", ""])
paths = st.lists(names, min_size=1, max_size=4).map("/".join)


@given(st.dictionaries(st.sampled_from(["a/l", "b", "c/c/l"]), paths), paths)
def test_no_path_or_link_leaves_the_tree(links, path):
    tree = Tree.of_files({"a/b": b"", "c/a": b""}, links)
    try:
        resolved = TreeReader(tree).resolve(path)
    except MusterError as error:
        assert "leads out of the source" in str(error)  # noqa: PT017
    else:
        assert not {"..", "."} & set(resolved.split("/"))
        assert resolved not in links
        assert not resolved.startswith("/")


async def test_a_release_depends_only_on_what_it_has_looked_at():
    files = {
        "prod/kustomization.yaml": b"resources: [../base]\nconfigMapGenerator: [{name: x, files: [key=conf]}]",
        "prod/conf": b"1",
        "prod/notes.md": b"",
        "base/kustomization.yaml": b"resources: [app.yaml]\ntransformers: [patcher.yaml]",
        "base/app.yaml": b"",
        "base/patcher.yaml": b"kind: PatchTransformer\npath: patch.yaml",
        "base/patch.yaml": b"",
        "dev/kustomization.yaml": b"",
    }
    reader = TreeReader(Tree.of_files(files))
    used = set((await gather(reader, "./prod/")).files)
    assert used == files.keys() - {"prod/notes.md", "dev/kustomization.yaml"}
    for path in files:
        assert looks_the_same(Tree.of_files(files | {path: b"changed"}), reader.seen) == (path not in used)


async def test_links_that_multiply_are_refused_at_the_limit():
    links = {f"d{level}/{name}": f"../d{level + 1}" for level in range(30) for name in "ab"}
    with pytest.raises(MusterError, match=r"too many files|in a circle"):
        await gather(TreeReader(Tree.of_files({"d30/x.txt": b""}, links)), "d0")


def test_an_archive_is_refused_by_its_headers_before_it_is_unpacked():
    header = tarfile.TarInfo("big")
    header.size = 65 << 20
    with pytest.raises(MusterError, match="64 MiB"):
        unpack_archive(header.tobuf() + bytes(1024), {}, {})
    data, files = io.BytesIO(), {}
    with tarfile.open(fileobj=data, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("../outside"), io.BytesIO())
    unpack_archive(data.getvalue(), files, {})
    with pytest.raises(MusterError, match="invalid path"):
        Tree.of_files(files)
