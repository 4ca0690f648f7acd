"""What init and join print for GitOps, and what they refuse before they touch a cluster."""

import base64
import json

import pytest

from muster.admin.membership import tokens
from muster.cli.main import run
from muster.formats import yaml
from muster.kube import kubeconfig
from muster.kube.kubeconfig import Connection

IMAGE = "--image=images.test/muster:1"
BOOTSTRAP = kubeconfig.render(Connection("https://hub.test:6443"), {"token": "t"})
JOIN = ["join", "edge1", IMAGE, f"--token={tokens.pack(BOOTSTRAP)}"]
LOGIN = {"auths": {"images.test": {"auth": "YTpi"}}}


@pytest.fixture(autouse=True)
def no_cluster(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MUSTER_DIR", str(tmp_path / "fleet"))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))


@pytest.fixture
def printed(capsys):
    def manifests(*arguments):
        assert run([*arguments, "-o", "yaml"]) == 0
        return [manifest for _, manifest in yaml.load_all(capsys.readouterr().out.encode(), "the output")]

    return manifests


def secrets_in(manifests):
    found = [manifest for manifest in manifests if manifest["kind"] == "Secret"]
    return {secret["metadata"]["name"]: base64.b64decode(*secret["data"].values()) for secret in found}


def test_init_prints_the_operator_and_then_its_object(printed):
    manifests = printed("init", IMAGE)
    assert [manifest["kind"] for manifest in manifests[-2:]] == ["Deployment", "ClusterManager"]
    assert manifests[-1]["spec"] == {"registrationImagePullSpec": "images.test/muster:1"}
    kinds = {manifest["kind"] for manifest in printed("init")}
    assert "ValidatingAdmissionPolicy" in kinds
    assert "Deployment" not in kinds


def test_join_prints_a_hosted_klusterlet_with_credentials_that_need_no_files(printed, tmp_path):
    (tmp_path / "token").write_text("secret\n")
    (tmp_path / "edge").write_bytes(
        kubeconfig.render(Connection("https://edge.test"), {"tokenFile": "token"})
    )
    manifests = printed(*JOIN, "--managed-kubeconfig=edge")
    secrets = secrets_in(manifests)
    assert manifests[-1]["spec"]["deployOption"] == {"mode": "SingletonHosted"}
    assert kubeconfig.parse(secrets["bootstrap-hub-kubeconfig"], "").server == "https://hub.test:6443"
    assert kubeconfig.parse(secrets["external-managed-kubeconfig"], "").token == "secret"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_only_the_logins_of_a_docker_config_are_taken(printed, tmp_path, encoding):
    config = {
        "auths": LOGIN["auths"] | {"helped.test": {}, "blank.test": {"auth": ""}},
        "proxies": {"default": {}},
    }
    (tmp_path / "config.json").write_text(json.dumps(config, indent="\t"), encoding, newline="\r\n")
    (content,) = secrets_in(printed("init", IMAGE, "--pull-secret=config.json")).values()
    assert json.loads(content) == LOGIN


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["init", "--image=Not An Image"], 2, "not an image reference"),
        (["init", "--pull-secret=helper.json"], 2, "goes with --image"),
        (["init", IMAGE, "--pull-secret=helper.json"], 1, "no login"),
        (["join", "edge1", "-o", "yaml"], 2, "goes with --image"),
        (JOIN, 2, "--kubeconfig is required"),
        ([*JOIN[:-1], "-o", "yaml"], 2, "needs --token"),
        ([*JOIN, "-o", "yaml", "--managed-kubeconfig=local"], 1, "a pod cannot reach"),
        (["upgrade", "hub", "--image=a b"], 2, "not an image reference"),
    ],
)
def test_an_error_is_one_line(arguments, status, cause, tmp_path, capsys):
    (tmp_path / "helper.json").write_text('{"auths": {"images.test": {}}, "credsStore": "desktop"}')
    (tmp_path / "local").write_bytes(kubeconfig.render(Connection("https://127.0.0.1:1"), {"token": "t"}))
    assert run(arguments) == status
    output = capsys.readouterr()
    (line,) = output.err.splitlines()
    assert (cause in line, output.out) == (True, "")
