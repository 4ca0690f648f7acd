from pathlib import Path

import pytest

from muster.sources import git_command
from muster.sources.access import Access, Address
from muster.sources.repository import SourceKeys
from tests.support import keys
from tests.support.git import GitServer, run, ssh_key, ssh_server
from tests.support.objects import config_map

pytestmark = pytest.mark.real


def objects(*names):
    return [config_map(name, "default") for name in names]


def access(url, **credentials):
    return SourceKeys(Access(Address.of(url).server, **credentials))


async def test_each_kind_of_ref_and_one_fetch_for_each_commit(git_server, repo, reading):
    assert "the repository is empty" in await reading(repo.url).failure()
    first = repo.commit({"a.yaml": objects("one")}, "First\n\nMore")
    repo.git("tag", "-a", "v1.9.0", "-m", "Old")
    repo.commit({"a.yaml": objects("two")})
    repo.git("tag", "v1.10.0")
    repo.git("branch", "stable")
    repo.commit({"a.yaml": objects("three")})
    repo.git("tag", "v2.0.0")
    expected = {
        "": "three",
        "stable": "two",
        "refs/heads/stable": "two",
        "v1.9.0": "one",
        first: "one",
        "1.x": "two",
    }
    assert {ref: (await reading(repo.url, ref=ref).names())[0] for ref in expected} == expected
    assert "no branch or tag mian" in await reading(repo.url, ref="mian").failure()
    assert "no tag within 3.x" in await reading(repo.url, ref="3.x").failure()
    assert (
        str(await reading(repo.url, ref="<1.10.0").refresh()) == f'v1.9.0@{first[:7]} "First" by Test Author'
    )

    following, before = reading(repo.url), git_server.fetches
    assert [await following.names() for _ in range(2)] == [["three"]] * 2
    repo.git("reset", "--hard", first)  # A forced push.
    repo.commit({"b.yml": objects("four"), "README.md": "text", ".github/ci.yaml": "on: push"})
    assert await following.names() == ["one", "four"]
    assert (git_server.fetches - before, following.origin.ref) == (2, "main")


async def test_links_inside_are_followed_and_no_others(repo, reading, tmp_path):
    (tmp_path / "own.yaml").write_text("the hub's own: secret")
    links = {
        "ok/a.yaml": "../common/a.yaml",
        "up/a.yaml": "../../../own.yaml",
        "abs/a.yaml": tmp_path / "own.yaml",
    }
    commit = repo.commit({"common/a.yaml": objects("one"), **{name: Path(to) for name, to in links.items()}})
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{commit},module/sub")
    repo.git("commit", "--quiet", "-m", "Add a submodule")
    source = reading(repo.url)
    assert await source.names("ok") == ["one"]
    for path in "up", "abs", "../..":
        assert "leads out of the source" in await source.failure(path)
    assert "module/sub is a submodule" in await source.failure("module")
    assert await source.failure("missing") == "there is no missing"


async def test_https_with_a_password_and_a_ca(tmp_path, reading):
    pair = "-keyout", tmp_path / "key", "-out", tmp_path / "ca"
    subject = "-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"
    run(
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
        *pair,
        *subject,
    )
    ca = (tmp_path / "ca").read_text()
    (tmp_path / "both").write_text(ca + (tmp_path / "key").read_text())
    with GitServer(tmp_path / "git", tmp_path / "both") as server:
        repo, server.login = server.repo(), "ci:hunter2"
        repo.commit({"a.yaml": objects("one")})
        assert (
            "certificate"
            in await reading(repo.url, access(repo.url, username="ci", password="hunter2")).failure()
        )
        assert not server.authorizations
        assert (
            "other credentials"
            in await reading(repo.url, access(repo.url, password="wrong", ca=ca)).failure()
        )
        source = reading(repo.url, access(repo.url, username="ci", password="hunter2", ca=ca))
        assert await source.names() == ["one"]
        server.is_down = True
        assert "you sent Basic *** " in await source.failure()


async def test_ssh_needs_the_key_and_the_known_host(repo, reading, tmp_path):
    repo.commit({"a.yaml": objects("one")})
    with ssh_server(tmp_path / "ssh") as (server, key, known):
        url, other = f"{server}{repo.folder}", ssh_key(tmp_path / "other")
        stranger = f"{known.split()[0]} {other.with_suffix('.pub').read_text()}"

        def source(identity=key, hosts=known):
            return reading(url, access(url, identity=identity.read_text().strip(), known_hosts=hosts))

        assert await source().names() == ["one"]
        assert "give --ssh-key and --known-hosts" in await source(hosts="").failure()
        assert "not among the known hosts" in await source(hosts=stranger).failure()
        assert "Permission denied" in await source(identity=other).failure()


async def test_only_a_trusted_ssh_or_pgp_signature_counts(repo, reading, tmp_path):
    key, other = ssh_key(tmp_path / "key"), ssh_key(tmp_path / "other")
    trusted = SourceKeys(trusted=[key.with_suffix(".pub").read_text()])
    repo.git("config", "gpg.format", "ssh")
    for options in [], [f"--gpg-sign={other}"]:
        unsigned = repo.commit({"a.yaml": objects("one")}, "Change it", *options)
        assert (
            await reading(repo.url, trusted).failure()
            == f"the commit {unsigned[:7]} is not signed by a trusted key"
        )
    repo.git("tag", f"--local-user={key}", "-m", "Signed", "v1.0.0")
    assert await reading(repo.url, trusted, ref="1.x").names() == ["one"]
    repo.commit({}, "Sign it", f"--gpg-sign={key}")
    assert await reading(repo.url, trusted).names() == ["one"]

    repo.git("config", "gpg.format", "openpgp")
    homes = tmp_path / "a", tmp_path / "b"
    try:
        public, wrong = map(keys.pgp_key, homes)
        repo.commit({}, "Sign it", "--gpg-sign", GNUPGHOME=str(homes[0]))
    finally:
        list(map(keys.end_pgp, homes))
    assert await reading(repo.url, SourceKeys(trusted=[wrong, public])).names() == ["one"]
    for untrusting in trusted, SourceKeys(trusted=[wrong]):
        assert "not signed" in await reading(repo.url, untrusting).failure()


async def test_limits(repo, reading, monkeypatch):
    repo.commit(
        {
            "ok/a.yaml": objects("one"),
            "big/a.yaml": b"#" * (65 << 20),
            "noise": run("openssl", "rand", "-hex", "100000"),
        }
    )
    source = reading(repo.url)
    assert await source.names("ok") == ["one"]
    assert "64 MiB" in await source.failure("big")
    monkeypatch.setattr(git_command, "MAX_PACK_BYTES", 50_000)
    assert "which is the limit" in await reading(repo.url).failure()


async def test_kustomize_with_remote_bases_that_get_no_credentials(git_server, repo, reading, tmp_path):
    with GitServer(tmp_path / "other") as other:
        base = other.repo("base")
        pinned = base.commit(
            {"web/kustomization.yaml": {"resources": ["a.yaml"]}, "web/a.yaml": objects("far")}
        )
        overlay = {"namePrefix": "prod-", "resources": ["../base", f"{base.url}//web?ref=main"]}
        key = ssh_key(tmp_path / "key")
        repo.git("config", "gpg.format", "ssh")
        files = {
            "base/kustomization.yaml": {"resources": ["a.yaml"]},
            "base/a.yaml": objects("near"),
            "prod/kustomization.yaml": overlay,
            "pinned/kustomization.yaml": {"resources": [f"{base.url}//web?ref={pinned}"]},
            "half/kustomization.yaml": {"resources": ["../base", "missing.yaml"]},
            "broken/kustomization.yaml": {"resources": ["../base"], "patches": [{"path": "missing.yaml"}]},
            "out/kustomization.yaml": {"configMapGenerator": [{"name": "x", "files": ["/etc/passwd"]}]},
            "local/kustomization.yaml": {"resources": [f"file://{base.folder}//web"]},
        }
        repo.commit(files, "Add them", f"--gpg-sign={key}")
        git_server.login = "git:hunter2"
        source = reading(repo.url, access(repo.url, password="hunter2"))
        assert sorted(await source.names("prod")) == ["prod-far", "prod-near"]
        assert set(other.authorizations) == {""}
        source.keys = SourceKeys(source.keys.access, [key.with_suffix(".pub").read_text()])
        assert "signature does not cover a remote base" in await source.failure("prod")
        assert await source.names("pinned") == ["far"]
    assert (
        await source.failure("half")
        == "half/kustomization.yaml names half/missing.yaml, which does not exist"
    )
    assert "kustomize failed" in await source.failure("broken")
    assert "outside the source" in await source.failure("out")
    assert "must start with https://" in await source.failure("local")
    assert "name that file's folder" in await source.failure("")


async def test_sops(repo, reading, tmp_path):
    recipient, stranger = keys.age_key(tmp_path / "key"), keys.age_key(tmp_path / "other")
    secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData: {password: hunter2}\n"
    sealed = keys.encrypted(secret, recipient)
    repo.commit(
        {
            "plain/a.yaml": sealed,
            "windows/a.yaml": "\ufeff" + sealed.replace("\n", "\r\n"),
            "generated/kustomization.yaml": {"secretGenerator": [{"name": "db", "envs": ["db.env"]}]},
            "generated/db.env": keys.encrypted("password=hunter2\n", recipient, "dotenv"),
            "generated/unused.yaml": keys.encrypted(secret, stranger),
            "foreign/a.yaml": keys.encrypted(secret, stranger),
            "cut/a.yaml": sealed.partition("sops:")[0],
            "edited/a.yaml": sealed.replace("stringData:", "extra: 1\nstringData:"),
        }
    )
    source = reading(repo.url, SourceKeys(age=(tmp_path / "key").read_text()))
    for path in "plain", "windows":
        assert (await source.load(path)).manifests[0].body["stringData"] == {"password": "hunter2"}
    assert (await source.load("generated")).manifests[0].body["data"] == {"password": "aHVudGVyMg=="}
    assert "none of the source's age keys" in await source.failure("foreign")
    assert "no sops metadata" in await source.failure("cut")
    assert "cannot decrypt edited/a.yaml" in await source.failure("edited")
    assert "the source has no key" in await reading(repo.url).failure("plain")
