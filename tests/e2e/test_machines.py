"""Bare machines over a real sshd: enrolling them, upgrading their agents, and taking those off again."""

import gzip
import io
import json
import tarfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.hosts.lab import NETWORK, wait_for
from tests.support.hosts.site import running_site
from tests.support.hosts.ssh import SUDO_PASSWORD, SshAccess

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]


@pytest.fixture
def site(installed, tmp_path):
    with running_site(installed, tmp_path, bare=True) as site:
        site.ssh, site.package = SshAccess(site.lab, tmp_path), site.package_agent()
        yield site


def files_of(host):
    folders = [*(host.root / name for name in ("etc", "opt", "var/lib", "var/log")), host.folder / "local"]
    own = ("journal", "systemd/", "lastlog", "sudo", ".wants")
    paths = (str(path.relative_to(host.folder)) for folder in folders for path in folder.rglob("*"))
    return {path for path in paths if "muster" in path or not any(part in path for part in own)}


def agent_pid(host):
    return host.run("systemctl", "show", "-P", "MainPID", "muster-node").stdout


@contextmanager
def command_lines():
    """Collects those of every process, the hosts' included."""
    seen, stop = set(), threading.Event()

    def look():
        while not stop.wait(0.05):
            for file in Path("/proc").glob("[0-9]*/cmdline"):
                with suppress(OSError):
                    seen.add(file.read_bytes().decode(errors="replace"))

    (thread := threading.Thread(target=look)).start()
    try:
        yield seen
    finally:
        stop.set()
        thread.join()


def test_bare_hosts_are_enrolled_past_bad_ones_and_are_clean_after_uninstalling(site):
    one, two, impostor = (site.ssh.host(name) for name in ("one", "two", "impostor"))
    site.ssh.known_hosts.write_text(site.ssh.known_hosts.read_text().replace(impostor.address, "elsewhere"))
    with site.ssh.known_hosts.open("a") as known:
        known.write(f"{impostor.address} {one.path('/etc/ssh/host_key.pub').read_text()}")
    one.write("/opt/muster/bundles/mine.tar", "a user's own")
    blank = {host: files_of(host) for host in (one, two, impostor)}
    assert one.run("sh", "-c", "command -v python3 python", check=False).stdout == ""
    add, good = (
        ["node", "add", *site.ssh.options, "--allow-exec"],
        [f"ops@{one.address}", f"n2=admin@{two.address}:22"],
    )

    assert "--ask-sudo-password" in site.muster(*add, good[1], status=1)
    assert "does not accept" in site.muster(*add, good[1], "--ask-sudo-password", stdin="wrong\n", status=1)
    assert "listed twice" in site.muster(*add, f"a=root@{one.address}", f"b=ops@{one.address}", status=1)
    assert "cannot reach NATS" in site.muster(*add, good[0], f"--server={site.lab.hub.address}:1", status=1)
    assert "one (" in site.muster(*add, good[0], "--dry-run")
    assert {host: files_of(host) for host in blank} == blank

    bad = [f"root@{impostor.address}", f"root@{NETWORK}.99"]
    with command_lines() as seen:
        said = site.muster(*add, *bad, *good, "--ask-sudo-password", stdin=f"{SUDO_PASSWORD}\n", status=1)
    assert "host key has changed" in said
    assert "No route to host" in said
    assert "2 of 4 hosts failed" in said
    assert said.rindex("checked") < said.index("copying")
    assert any("muster.node.setup" in line for line in seen)
    assert [line for line in seen if "musternode1." in line or SUDO_PASSWORD in line] == []
    assert files_of(impostor) == blank[impostor]
    assert site.muster("node", "exec", "n2", "--", "hostname") == "two\n"
    assert "user-0" in site.muster("node", "shell", "one", stdin="echo user-$(id -u); exit 7\n", status=7)
    assert site.muster("node", "token", "--list") == ""
    assert one.run("muster", "--version").stdout.startswith("muster ")

    before = agent_pid(one), site.get("fleetnode", "one")["metadata"]["uid"]
    assert "copying" not in site.muster(*add, good[0], "-J", f"root@{two.address}")
    assert (agent_pid(one), site.get("fleetnode", "one")["metadata"]["uid"]) == before
    site.ssh.trust(impostor)
    assert "still running" in site.muster(*add, f"one={bad[0]}", "--replace", status=1)

    installed = files_of(two)
    site.muster("node", "remove", "n2")
    assert files_of(two) == installed
    site.muster("node", "remove", "one", "--uninstall", *site.ssh.options)
    assert files_of(one) == blank[one]
    assert "python" not in one.run("ps", "-e").stdout
    assert site.get("fleetnodes")["items"] == []


def other_build(package, name, launcher=lambda text: text):
    """The same agent under another name."""
    path = package.with_name(f"{name}.tar.gz")
    with (
        tarfile.open(package) as old,
        gzip.open(path, "wb", 1) as file,
        tarfile.open(fileobj=file, mode="w|") as new,
    ):
        for entry in old:
            content = old.extractfile(entry).read() if entry.isreg() else b""
            if entry.name == "package.json":
                content = json.dumps(json.loads(content) | {"build": name}).encode()
            content = launcher(content) if entry.name == "muster" else content
            entry.size = len(content)
            new.addfile(entry, io.BytesIO(content))
    return path


def test_agents_are_upgraded_in_waves_and_one_that_does_not_come_back_returns_by_itself(site):
    hosts = [site.ssh.host(name) for name in ("a", "b", "c")]
    site.muster("node", "add", *site.ssh.options, *(f"root@{host.address}" for host in hosts))

    def builds():
        return [node["status"]["host"]["agentBuild"] for node in site.get("fleetnodes")["items"]]

    first, upgrade = builds()[0], ["node", "upgrade", "--all", "--wave=1", "--rollback-after=25s", "--agent"]
    print(hosts[0].run("grep", "VmHWM", f"/proc/{agent_pid(hosts[0]).strip()}/status").stdout)
    assert f"The agent is {first} on 3 nodes" in site.muster("node", "upgrade", "--all")

    fails_on_b = b'[ "$1 $(hostname)" != "node b" ] || exit 1\nexec '
    broken = other_build(site.package, "broken", lambda text: text.replace(b"exec ", fails_on_b))
    untouched = agent_pid(hosts[2])
    assert "b: the new agent did not come back" in site.muster(*upgrade, broken, status=1)
    assert builds() == ["broken", first, first]
    assert agent_pid(hosts[2]) == untouched

    # A power cut during the trial.
    site.muster("node", "upgrade", "b", "--rollback-after=25s", "--agent", broken, "--no-wait")
    wait_for(lambda: hosts[1].path("/opt/muster/current").readlink().name == "broken", "the switch")
    hosts[1].kill()
    hosts[1].boot()
    wait_for(
        lambda: {operation["status"]["phase"] for operation in site.operations()} == {"Failed"},
        "the rollback",
    )

    site.muster(*upgrade, other_build(site.package, "good"))
    assert builds() == ["good"] * 3
    assert sorted(path.name for path in hosts[0].path("/opt/muster/agents").iterdir()) == ["broken", "good"]
    assert not hosts[0].path("/opt/muster/trial").is_symlink()
