"""Bundles, download addresses and registries."""

import hashlib
import io
import tarfile
import threading
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer

import msgspec
import pytest

from muster.api.kubeadm import Downloads
from muster.errors import MusterError
from muster.kubeadm.images import etcd_restore_image
from muster.kubeadm.packages import bundle, fetch
from muster.kubeadm.packages.packing import BundleContents, pack
from muster.sources import downloads as downloads_module
from tests.support.hosts import images, servers

ARCHITECTURE = bundle.local_architecture()


@pytest.fixture
def files(tmp_path):
    """Scripts in the place of the programs. This kubeadm wants one image."""
    folder = tmp_path / "my programs"
    folder.mkdir()
    for name in (*bundle.KUBERNETES_PROGRAMS, *bundle.RUNTIME_PROGRAMS, "bridge"):
        (folder / name).write_text('#!/bin/sh\n[ $1 = version ] && echo v1.34.3 || echo "${5#*=}/pause:1"\n')
        (folder / name).chmod(0o755)
    images.write_image(folder / "pause.tar", "images.test/pause:1", [images.layer({"/pause": b"x"})])
    return folder


@pytest.fixture
def downloads(files, tmp_path):
    programs = [files / name for name in (*bundle.KUBERNETES_PROGRAMS, *bundle.RUNTIME_PROGRAMS)]
    paths = servers.publish(tmp_path / "web", programs, [files / "bridge"])
    with servers.web_server(tmp_path / "web") as port:
        yield msgspec.convert(
            {key: f"http://127.0.0.1:{port}/{path}" for key, path in paths.items()}, Downloads
        )


def packed(files, version="1.34.3"):
    path = files.parent / "bundle.tar"
    given = {"binaries": [files], "cni_plugins": [files / "bridge"], "archives": [files]}
    return path, pack(
        path, BundleContents(version=version, architecture=ARCHITECTURE, offline=True, **given), print
    )


def unpack(data, folder, version="1.34.3", sha256=""):
    bundle.unpack(io.BytesIO(data), "b.tar", folder / "out", version, sha256)
    return folder / "out"


def test_a_bundle_gives_back_what_was_packed_and_the_same_files_give_the_same_checksum(files, tmp_path):
    path, sha256 = packed(files)
    out = unpack(path.read_bytes(), tmp_path, sha256=sha256)
    assert {program.name for program in (out / "bin").iterdir()} == {
        *bundle.KUBERNETES_PROGRAMS,
        *bundle.RUNTIME_PROGRAMS,
    }
    assert (out / "cni/bridge").read_bytes() == (files / "bridge").read_bytes()
    assert [bundle.image_names(archive) for archive in (out / "images").iterdir()] == [
        ["images.test/pause:1"]
    ]
    (files / "kubeadm").chmod(0o644)
    assert packed(files)[1] == sha256


@pytest.mark.parametrize(
    ("corrupt", "options", "cause"),
    [
        (lambda data: data.replace(b"echo", b"ohce", 1), {}, "bin/containerd in the bundle b.tar is damaged"),
        (lambda data: data[:3072], {}, "truncated|damaged"),
        (lambda data: b"<html>Sign in</html>", {}, "not a bundle"),
        (lambda data: b"", {}, "not a bundle"),
        (lambda data: data.replace(b'"format":1', b'"format":2'), {}, "has format 2"),
        (lambda data: data, {"version": "1.33.4"}, "is for Kubernetes 1.34.3"),
        (lambda data: data, {"sha256": "0" * 64}, "has the checksum"),
    ],
)
def test_a_wrong_bundle_is_refused_with_the_cause(files, tmp_path, corrupt, options, cause):
    with pytest.raises(MusterError, match=cause):
        unpack(corrupt(packed(files)[0].read_bytes()), tmp_path, **options)


def test_nothing_is_unpacked_outside_the_folder(tmp_path):
    (tmp_path / "x").write_text("x")
    index = bundle.BundleIndex(1, "1.34.3", ARCHITECTURE, {"../outside": bundle.checksum(tmp_path / "x")})
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as tar:
        bundle.add_to_tar(tar, bundle.INDEX, msgspec.json.encode(index))
        bundle.add_to_tar(tar, "../outside", b"x")
    with pytest.raises(MusterError, match="does not belong"):
        unpack(data.getvalue(), tmp_path)
    assert not (tmp_path / "outside").exists()


def test_programs_of_another_version_are_not_packed(files):
    with pytest.raises(MusterError, match=r"that kubeadm is v1\.34\.3"):
        packed(files, "1.33.4")


@pytest.mark.parametrize("form", ["{}", "{}\n", "\ufeff{}\r\n", "{}  kubelet\n", "{} *./bin/kubelet\r\n"])
def test_a_checksum_is_read_as_tools_write_it_and_a_download_that_fails_it_is_not_kept(
    downloads, tmp_path, form
):
    sums = tmp_path / "web/kubelet.sha256"
    sums.write_text(form.format(sums.read_text().upper()))
    fetch.download_programs(tmp_path / "good", "1.34.3", ARCHITECTURE, downloads)
    assert len(list((tmp_path / "good").glob("*/*"))) == 8
    sums.write_text(form.format("0" * 64))
    with pytest.raises(MusterError, match="kubelet has the checksum"):
        fetch.download_programs(tmp_path / "bad", "1.34.3", ARCHITECTURE, downloads)
    assert not (tmp_path / "bad/bin/kubelet").exists()


@pytest.mark.real
def test_a_bundle_is_made_from_downloads_and_a_registry(files, downloads, tmp_path):
    with servers.registry(tmp_path / "registry") as port:
        source = f"127.0.0.1:{port}/k8s"
        given = {"downloads": downloads, "repository": source, "plain_http": True}
        contents = BundleContents(version="1.34.3", architecture=ARCHITECTURE, **given)
        with pytest.raises(MusterError, match="k8s/pause has no "):
            pack(tmp_path / "b.tar", contents, print)
        assert not list(tmp_path.glob("*b.tar*"))
        servers.push(port, files / "pause.tar", "k8s")
        pack(tmp_path / "b.tar", contents, print)
    (archive,) = (unpack((tmp_path / "b.tar").read_bytes(), tmp_path) / "images").iterdir()
    assert bundle.image_names(archive) == [f"{source}/pause:1"]
    with tarfile.open(archive) as pulled, tarfile.open(files / "pause.tar") as pushed:
        assert set(pulled.getnames()) == set(pushed.getnames())


@pytest.mark.parametrize(
    ("faults", "succeeds"), [(["cut", 503, "cut"], True), ([503] * 4, False), ([404], False)]
)
def test_a_download_is_tried_again_only_after_a_fault_that_may_pass(faults, succeeds, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads_module, "RETRY_SECONDS", (0, 0, 0))
    pending, content = list(faults), b"x" * 1000

    class Flaky(BaseHTTPRequestHandler):
        def do_GET(self):
            fault = pending.pop(0) if pending else None
            self.send_response(fault if isinstance(fault, int) else 200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[:10] if fault else content)

    with HTTPServer(("127.0.0.1", 0), Flaky) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/file?signature=private"
        with (
            nullcontext() if succeeds else pytest.raises(MusterError, match=rf"/file: HTTP Error {faults[0]}")
        ):
            assert (
                fetch.download(url, tmp_path / "file", hashlib.sha256(content).hexdigest()).read_bytes()
                == content
            )
        server.shutdown()
    assert pending == []


@pytest.mark.parametrize(
    ("tag", "restores"),
    [("3.6.4-0", "3.6.5-0"), ("3.6.5-0", "3.6.5-0"), ("3.6.10-0", "3.6.10-0"), ("3.5.21-0", "3.5.21-0")],
)
def test_a_restore_gets_an_image_of_etcd_that_has_the_tool(tag, restores):
    assert etcd_restore_image(f"m.test:5000/etcd:{tag}") == f"m.test:5000/etcd:{restores}"
