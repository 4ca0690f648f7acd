"""The image archive's format. tests/operator/test_real_cluster.py runs the real one."""

import gzip
import hashlib
import io
import json
import os
import tarfile

import pytest

from deploy import image, rootfs
from muster.errors import MusterError


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root" / rootfs.PACKAGE).mkdir(parents=True)
    (tmp_path / "root" / rootfs.PACKAGE / "own.py").write_text("1")
    (tmp_path / "root/library").write_text("2")
    return tmp_path / "root"


def contents(archive):
    """The configuration, and each layer's bytes."""
    with tarfile.open(archive) as tar:

        def blob(descriptor):
            content = tar.extractfile(f"blobs/{descriptor['digest'].replace(':', '/')}").read()
            assert (f"sha256:{hashlib.sha256(content).hexdigest()}", len(content)) == (
                descriptor["digest"],
                descriptor["size"],
            )
            return content

        manifest = json.loads(blob(json.load(tar.extractfile("index.json"))["manifests"][0]))
        return json.loads(blob(manifest["config"])), [
            gzip.decompress(blob(layer)) for layer in manifest["layers"]
        ]


def test_the_same_files_give_the_same_bytes_and_a_new_release_changes_one_layer(root, tmp_path):
    image.write(tmp_path / "a.tar", "muster:1", root)
    os.utime(root / "library", (1, 1))
    image.write(tmp_path / "b.tar", "muster:1", root)
    assert (tmp_path / "a.tar").read_bytes() == (tmp_path / "b.tar").read_bytes()
    (root / rootfs.PACKAGE / "own.py").write_text("3")
    image.write(tmp_path / "b.tar", "muster:1", root)
    (_, old), (_, new) = contents(tmp_path / "a.tar"), contents(tmp_path / "b.tar")
    assert old[0] == new[0]
    with tarfile.open(fileobj=io.BytesIO(new[1])) as layer:
        assert layer.extractfile(f"{rootfs.PACKAGE}/own.py").read() == b"3"


def test_the_containerfile_sets_what_the_archive_does(root, tmp_path):
    image.write(tmp_path / "a.tar", "muster:1", root)
    config = contents(tmp_path / "a.tar")[0]["config"]
    assert (rootfs.CHECKOUT / "Containerfile").read_text().splitlines()[-3:] == [
        f"ENV {' '.join(config['Env'])}",
        f"USER {config['User']}",
        f"ENTRYPOINT {json.dumps(config['Entrypoint'])}",
    ]


@pytest.mark.parametrize(
    "name", ["muster", "host.test:5000/muster", "Muster:1", f"muster:1@sha256:{'a' * 64}"]
)
def test_a_bad_name_is_rejected_before_anything_is_built(name, tmp_path):
    with pytest.raises(MusterError):
        image.build(tmp_path / "dist/muster.tar", name)
    assert list(tmp_path.iterdir()) == []
