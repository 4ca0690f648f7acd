"""OCI artifacts and chart repositories, as the real programs publish them."""

import asyncio
import base64
import json
import ssl

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from muster.sources import chart, tools
from muster.sources.access import Access, Address
from muster.sources.repository import SourceKeys
from tests.support import keys
from tests.support.git import run
from tests.support.hosts.servers import registry, web_server
from tests.support.objects import config_map

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with registry(tmp_path_factory.mktemp("oci") / "registry") as port:
        yield f"127.0.0.1:{port}"


def push(folder, reference, name, *options):
    """Returns the digest."""
    (folder / "app").mkdir(exist_ok=True)
    for path in "app/a.yaml", "single.yaml":
        (folder / path).write_text(json.dumps(config_map(name, "default")))
    notes = "--annotation=org.opencontainers.image.authors=Test Author", "--plain-http", "--format=json"
    pushed = run(
        keys.program("oras", "1.2.3"), "push", *notes, *options, reference, "app", "single.yaml", cwd=folder
    )
    return json.loads(pushed)["digest"]


def package(folder, name, version, *options):
    source = folder / "sources" / name
    (source / "templates").mkdir(parents=True, exist_ok=True)
    (source / "Chart.yaml").write_text(f"apiVersion: v2\nname: {name}\nversion: {version}\n")
    (source / "templates/a.yaml").write_text(json.dumps(config_map(name, "default")))
    run(tools.pinned("helm"), "package", source, f"--destination={folder}", *options)
    return folder / f"{name}-{version}.tgz"


async def test_an_artifact_by_tag_range_and_digest(host, reading, tmp_path):
    url = f"oci://{host}/shop/base"
    digests = {
        tag: push(tmp_path, f"{host}/shop/base:{tag}", f"v{tag}") for tag in ("1.0.0", "1.1.0", "2.0.0")
    }
    expected = {"": "v2.0.0", "1.0.0": "v1.0.0", "1.x": "v1.1.0", digests["1.0.0"]: "v1.0.0"}
    assert {ref: (await reading(url, ref=ref).names("app"))[0] for ref in expected} == expected
    source = reading(url)
    push(tmp_path, f"{host}/shop/base:latest", "newest")
    assert (await source.names("single.yaml"), source.origin.author) == (["newest"], "Test Author")
    assert "has no 9" in await reading(url, ref="9").failure()
    assert "there is no repository" in await reading(f"{url}-typo").failure()


async def test_a_registry_that_wants_a_password(reading, tmp_path):
    # bcrypt of "hunter2", at the lowest cost.
    (tmp_path / "users").write_text("ci:$2b$04$abcdefghijklmnopqrstuuV3duMsC0HpUex6N9qapiuOHHWkwRXVm\n")
    with registry(
        tmp_path / "registry", auth={"htpasswd": {"realm": "test", "path": str(tmp_path / "users")}}
    ) as port:
        url = f"oci://127.0.0.1:{port}/app"
        push(tmp_path, f"127.0.0.1:{port}/app:latest", "one", "--username=ci", "--password=hunter2")
        assert "answers 401" in await reading(url).failure()
        login = SourceKeys(Access(Address.of(url).server, "ci", "hunter2"))
        assert await reading(url, login).names("app") == ["one"]


async def test_a_registry_with_a_token_service(reading, tmp_path):
    signer = rsa.generate_private_key(65537, 2048)
    (tmp_path / "key.pem").write_bytes(
        signer.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    )
    subject = "-subj", "/CN=tokens", "-outform", "DER"
    run("openssl", "req", "-x509", "-key", tmp_path / "key.pem", "-out", tmp_path / "ca.der", *subject)
    der = (tmp_path / "ca.der").read_bytes()
    (tmp_path / "ca.pem").write_text(ssl.DER_cert_to_PEM_cert(der))

    async def issue(request):
        if request.headers.get("Authorization") != "Basic Y2k6aHVudGVyMg==":
            return web.Response(status=401)
        access = [{"type": "repository", "name": "app", "actions": ["pull", "push"]}]
        claims = {"iss": "test", "aud": request.query["service"], "exp": 2**33, "nbf": 0, "access": access}
        header = {"typ": "JWT", "alg": "RS256", "x5c": [base64.b64encode(der).decode()]}
        signed = b".".join(
            base64.urlsafe_b64encode(json.dumps(x).encode()).rstrip(b"=") for x in (header, claims)
        )
        signature = base64.urlsafe_b64encode(signer.sign(signed, PKCS1v15(), SHA256())).rstrip(b"=")
        return web.json_response({"token": (signed + b"." + signature).decode()})

    async with RawTestServer(issue) as tokens:
        settings = {"realm": str(tokens.make_url("/")), "service": "shop", "issuer": "test"}
        settings["rootcertbundle"] = str(tmp_path / "ca.pem")
        with registry(tmp_path / "registry", auth={"token": settings}) as port:
            url, login = f"oci://127.0.0.1:{port}/app", ("--username=ci", "--password=hunter2")
            await asyncio.to_thread(push, tmp_path, f"127.0.0.1:{port}/app:latest", "one", *login)
            wrong, right = (
                SourceKeys(Access(Address.of(url).server, "ci", x)) for x in ("hunter3", "hunter2")
            )
            failure = await reading(url, wrong).failure()
            assert ("answers 401" in failure, "hunter" in failure) == (True, False)
            assert await reading(url, right).names("app") == ["one"]


@pytest.mark.parametrize("bundles", ["true", "false"])
async def test_cosign_in_both_its_formats(host, reading, tmp_path, bundles):
    name, cosign = f"{host}/signed-{bundles}", tools.pinned("cosign")

    def run_cosign(*arguments):
        return run(cosign, *arguments, cwd=tmp_path, COSIGN_PASSWORD="", HOME=str(tmp_path))

    for prefix in "own", "other":
        run_cosign("generate-key-pair", f"--output-key-prefix={prefix}")
    source = reading(f"oci://{name}", SourceKeys(trusted=[(tmp_path / "own.pub").read_text()]))
    digest = push(tmp_path, f"{name}:latest", "one")
    offline = "--yes", "--tlog-upload=false", "--use-signing-config=false", f"--new-bundle-format={bundles}"
    assert "not signed by a trusted key" in await source.failure("app")
    run_cosign("sign", *offline, "--key=other.key", f"{name}@{digest}")
    assert "not signed by a trusted key" in await source.failure("app")
    run_cosign("sign", *offline, "--key=own.key", f"{name}@{digest}")
    assert await source.names("app") == ["one"]

    # The signature of one artifact, copied to where that of another would be.
    forged, suffix = push(tmp_path, f"{name}:latest", "two"), "" if bundles == "true" else ".sig"
    tags = [f"{text.replace(':', '-')}{suffix}" for text in (digest, forged)]
    run(keys.program("oras", "1.2.3"), "tag", "--plain-http", f"{name}:{tags[0]}", tags[1])
    assert "not signed by a trusted key" in await source.failure("app")


async def test_charts_in_a_registry(host, reading, tmp_path):
    for version in "1.0.0", "1.2.0+build", "2.0.0":
        run(
            tools.pinned("helm"),
            "push",
            "--plain-http",
            package(tmp_path, "web", version),
            f"oci://{host}/charts",
        )
    assert (
        chart.describe((await reading(f"oci://{host}/charts/web", ref="1.x").load()).chart)
        == "web 1.2.0+build"
    )
    source = reading(f"oci://{host}/charts", type="Helm")
    for wanted, found in {"": "2.0.0", "1.0.0": "1.0.0", "1": "1.2.0+build"}.items():
        assert (chart.describe((await source.load("web", wanted)).chart), source.origin.id) == (
            f"web {found}",
            found,
        )


async def test_a_chart_repository_is_recognised_and_its_digests_and_signatures_checked(reading, tmp_path):
    folder, home = tmp_path / "charts", tmp_path / "gpg"
    try:
        public = keys.pgp_key(home)
        run(tools.installed("gpg"), f"--homedir={home}", f"--output={home}/ring", "--export-secret-keys")
    finally:
        keys.end_pgp(home)
    package(folder, "web", "1.0.0", "--sign", "--key=Test Author", f"--keyring={home}/ring")
    newest = package(folder, "web", "1.1.0")
    run(tools.pinned("helm"), "repo", "index", folder)
    with web_server(folder) as port:
        source = reading(f"http://127.0.0.1:{port}/")
        assert (chart.describe((await source.load("web")).chart), source.repository.type) == (
            "web 1.1.0",
            "Helm",
        )
        assert "has no chart db" in await source.failure("db")
        assert "no version of web within 2.x" in await source.failure("web", "2.x")
        source.keys = SourceKeys(trusted=[public])
        assert chart.describe((await source.load("web", "1.0.0")).chart) == "web 1.0.0"
        (folder / "web-1.1.0.tgz.prov").write_bytes((folder / "web-1.0.0.tgz.prov").read_bytes())
        assert await source.failure("web") == "web 1.1.0 is not signed by a trusted key"
        newest.write_bytes(b"other")
        assert "does not match its digest" in await source.failure("web")


async def test_a_chart_in_git_gets_its_dependencies_at_their_locked_versions(repo, reading, tmp_path):
    for version in "1.0.0", "1.1.0":
        package(tmp_path, "db", version)
    run(tools.pinned("helm"), "repo", "index", tmp_path)
    with web_server(tmp_path) as port:
        remote = {"name": "db", "version": "1.x", "repository": f"http://127.0.0.1:{port}"}
        local = {"name": "common", "version": "0.1.0", "repository": "file://../common"}
        files = {
            "web/Chart.yaml": {
                "apiVersion": "v2",
                "name": "web",
                "version": "1.0.0",
                "dependencies": [remote, local],
            },
            "web/Chart.lock": {"dependencies": [remote | {"version": "1.0.0"}, local]},
            "web/.helmignore": "*.bak\n",
            "web/templates/a.yaml.bak": "{{ broken",
            "common/Chart.yaml": {"apiVersion": "v2", "name": "common", "version": "0.1.0"},
        }
        repo.commit(files)
        loaded = (await reading(repo.url).load("web")).chart
    assert b"version: 1.0.0" in loaded["charts/db/Chart.yaml"]
    assert "charts/common/Chart.yaml" in loaded
    assert "templates/a.yaml.bak" not in loaded
    assert "the dependency db: cannot reach 127.0.0.1" in await reading(repo.url).failure("web")
