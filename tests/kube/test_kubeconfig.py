import os
from dataclasses import replace

import pytest

from muster.formats import yaml
from muster.kube import kubeconfig
from muster.kube.errors import ConfigError
from muster.kube.kubeconfig import Connection
from muster.kube.proxies import environment_proxy

SECRET = "hunter2"
TWO_CONTEXTS = """\
current-context: dev
clusters:
- {name: dev, cluster: {server: "https://dev.test:6443", extensions: [{name: x}]}}
- {name: prod, cluster: {server: "prod.test/k8s/clusters/c-1"}}
users:
- {name: me, user: {token: abc, exec: null}}
contexts:
- {name: dev, context: {cluster: dev, user: me, namespace: apps}}
- {name: prod, context: {cluster: prod}}
"""


def config(cluster=None, user=None):
    return yaml.dump(
        {
            "current-context": "c",
            "clusters": [{"name": "c", "cluster": {"server": "https://c.test"} | (cluster or {})}],
            "users": [{"name": "u", "user": user}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        }
    )


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_current_context_is_the_default(encoding):
    found = kubeconfig.parse(TWO_CONTEXTS.replace("\n", "\r\n").encode(encoding), "config")
    assert found == Connection("https://dev.test:6443", token="abc", cluster_name="dev", namespace="apps")


def test_a_named_context_needs_no_user_or_scheme(tmp_path):
    found = kubeconfig.load([write(tmp_path / "config", TWO_CONTEXTS)], "prod")
    assert found == Connection("https://prod.test/k8s/clusters/c-1", cluster_name="prod")


def test_the_first_file_wins_and_paths_are_relative_to_their_own_file(tmp_path, monkeypatch):
    user = "{client-certificate: me.crt, client-key: ../me.key, tokenFile: token, exec: {command: bin/login}}"
    write(tmp_path / "a" / "config", f"users: [{{name: u, user: {user}}}]")
    write(tmp_path / "b" / "config", config({"certificate-authority": "ca.crt"}, {"token": "loses"}))
    write(tmp_path / "b" / "ca.crt", "the CA")
    write(tmp_path / "empty", "")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(["missing", "empty", "", "a/config", "b/config"]))
    found = kubeconfig.load(kubeconfig.environment_paths())
    folder = tmp_path / "a"
    assert (found.ca, found.certificate, found.key) == (b"the CA", folder / "me.crt", folder / "../me.key")
    assert (found.token, found.plugin.command) == (folder / "token", str(folder / "bin/login"))


def test_what_is_rendered_reads_back_and_shows_no_secret():
    given = Connection("https://[::1]:1", b"ca", proxy_url=f"http://me:{SECRET}@p.test", tls_server_name="n")
    found = kubeconfig.parse(kubeconfig.render(given, {"token": SECRET}, namespace="ns"), "secret")
    assert found == replace(given, token=SECRET, namespace="ns")
    assert SECRET not in repr(found)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "does not say which context"),
        (SECRET, "is not a kubeconfig"),
        ("kind: Pod", "is not a kubeconfig"),
        (f'users:\n- user: {{token: "{SECRET}\n', "invalid YAML"),
        ("clusters: {a: b}", "must be a list"),
        (TWO_CONTEXTS.replace("context: dev", "context: qa"), "no context 'qa'; its contexts are: dev, prod"),
        (config({"server": ""}), "not the address"),
        (config({"server": "https://c.test:port"}), "not the address"),
        (config({"server": "https://c .test"}), "not the address"),
        (config({"server": f"https://me:{SECRET}@c.test"}), "move them to the user entry"),
        (config({"server": "http://c.test"}), "not encrypted"),
        (config({"insecure-skip-tls-verify": True}), "always verifies"),
        (config({"certificate-authority": "absent.crt"}), "cannot read the certificate authority"),
        (config({"proxy-url": f"socks5://me:{SECRET}@p.test"}), "proxy-url must be"),
        (config({"proxy-url": f"http://me:{SECRET}/x@p.test"}), "proxy-url must be"),
        (config(user={"client-key-data": f"{SECRET}!"}), "not valid base64"),
        (config(user={"token": [SECRET]}), r"\$.token"),
        (config(user={"token": SECRET, "username": "me"}), "keep one"),
        (config(user={"as": "me\nyou"}), "single line"),
        (config(user={"auth-provider": {"config": SECRET}}), "exec plugin"),
    ],
)
def test_errors_name_the_file_and_the_cause_but_no_secret(text, cause):
    with pytest.raises(ConfigError, match=cause) as raised:
        kubeconfig.parse(text.encode(), "my-config")
    assert "my-config" in str(raised.value)
    assert SECRET not in str(raised.value)


def test_outside_a_pod_there_is_no_in_cluster_connection(monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    assert kubeconfig.in_cluster() is None


@pytest.mark.parametrize(
    ("server", "exempt", "proxied"),
    [
        ("https://api.corp.test", "", True),
        ("https://api.corp.test", "other.test, .CORP.test", False),
        ("https://api.corp.test", "rp.test", True),
        ("https://api.corp.test:6443", "api.corp.test:6443", False),
        ("https://api.corp.test:6443", "corp.test:6443", False),
        ("https://api.corp.test:6443", "corp.test:443", True),
        ("https://api.corp.test", "*", False),
        ("https://10.1.2.3", "10.0.0.0/8", False),
        ("https://127.0.0.1:6443", "", False),
        ("https://[::1]:6443", "", False),
    ],
)
def test_the_proxy_from_the_environment(server, exempt, proxied):
    found = environment_proxy(server, {"https_proxy": "proxy.test:3128", "NO_PROXY": exempt})
    assert found == ("http://proxy.test:3128" if proxied else "")
