"""The image has no shell, and none of this machine's libraries. Its programs must still read a source."""

import json
import os

import pytest

from deploy import rootfs
from tests.support import keys
from tests.support.git import GitServer, run, ssh_server
from tests.support.needs import need_root

READ = """
import asyncio, json, sys
from muster.api.meta import ObjectMeta
from muster.api.release_source import SourceRef
from muster.api.source import Source, SourceSpec
from muster.releases.windows import Window, check
from muster.sources import access, gathering, loading, repository, signatures, tree

async def read(url, login, trusted, age):
    keys = repository.SourceKeys(access.Access(access.Address.of(url).server, **login), trusted, age)
    source = repository.Repository(Source(ObjectMeta("a", "b"), SourceSpec(url)))
    await source.refresh(keys)
    reader = tree.TreeReader((await source.open(SourceRef("a")))[0].tree)
    (manifest,) = (await loading.Loader(keys).load(await gathering.gather(reader, ""))).manifests
    print(manifest.body["data"]["password"])

check(Window("0 9 * * *", "1h", "Europe/Berlin"))
asyncio.run(read(*json.load(sys.stdin)))
"""


@pytest.mark.slow
def test_git_ssh_gpg_sops_kustomize_and_cosign_run_in_the_image(tmp_path):
    need_root()
    (root := tmp_path / "root").mkdir()
    rootfs.assemble(root)
    (root / "dev").mkdir()
    recipient = keys.age_key(tmp_path / "age")

    def inside(*command, stdin=None):
        script = 'mount --rbind /dev "$0/dev" && exec chroot --userspec=65532:65532 "$0" "$@"'
        variables = dict(entry.split("=") for entry in rootfs.ENVIRONMENT)
        variables["PATH"] += f":{os.environ['PATH']}"  # For the programs that enter it.
        return run("unshare", "--mount", "sh", "-c", script, root, *command, stdin=stdin, **variables)

    with GitServer(tmp_path / "git") as server, ssh_server(tmp_path / "ssh") as (ssh, key, known):
        repo = server.repo()
        files = {
            "kustomization.yaml": {"secretGenerator": [{"name": "db", "envs": ["db.env"]}]},
            "db.env": keys.encrypted("password=hunter2\n", recipient, "dotenv"),
        }

        def read(url, login, trusted):
            given = json.dumps([url, login, [trusted], (tmp_path / "age").read_text()])
            return inside(f"python{rootfs.PYTHON}", "-I", "-c", READ, stdin=given)

        try:
            public = keys.pgp_key(tmp_path / "gpg")
            repo.commit(files, "Add it", "--gpg-sign", GNUPGHOME=str(tmp_path / "gpg"))
        finally:
            keys.end_pgp(tmp_path / "gpg")
        assert read(repo.url, {}, public) == "aHVudGVyMg=="
        repo.git("config", "gpg.format", "ssh")
        repo.commit({}, "Sign it", f"--gpg-sign={key}")
        (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
        login = {"identity": key.read_text(), "known_hosts": known}
        assert read(f"{ssh}{repo.folder}", login, key.with_suffix(".pub").read_text()) == "aHVudGVyMg=="
    assert "GitVersion" in inside("cosign", "version")
