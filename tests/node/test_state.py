"""The files that the agent keeps, and what it loads."""

import subprocess
import sys
from pathlib import Path

import pytest

from muster.bus.keys import Key
from muster.errors import MusterError
from muster.node import joining, systemd
from muster.node.agent import NodeAgent
from muster.node.config_file import read_values
from muster.node.identity import Identity
from muster.node.oplog import OperationLogs
from muster.node.tasks import TaskRunner
from muster.pki.authority import new_authority

READERS = {
    "identity.json": NodeAgent,
    "journal.json": lambda config: TaskRunner(config, OperationLogs(config), None),
}


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"format": 2}', "has format 2"),
        *((content, "is damaged") for content in (b"", b"[]", b"\xff", b'{"format": 1}')),
    ],
)
def test_a_newer_or_damaged_record_is_refused_and_left(config, name, content, cause):
    config.state_dir.mkdir()
    (config.state_dir / name).write_bytes(content)
    with pytest.raises(MusterError, match=f"{name} {cause}"):
        READERS[name](config)
    assert (config.state_dir / name).read_bytes() == content


def test_an_agent_starts_only_under_the_name_that_it_joined_with(config):
    with pytest.raises(MusterError, match="run `muster node join`"):
        NodeAgent(config)
    key, ca = Key.new(), new_authority("ca").certificate.decode()
    for name, seed, jwt, cause in [
        ("other", key.seed, key.issue("s", "n", {}, 1), "joined as other"),
        ("n1", key.seed[:-1], key.issue("s", "n", {}, 1), "is damaged"),
        ("n1", key.seed, "a.b.c", "is damaged"),
        ("n1", key.seed, "a.W10.c", "is damaged"),
    ]:
        Identity(name, seed, ca, jwt).save(config.state_dir)
        with pytest.raises(MusterError, match=cause):
            NodeAgent(config)


@pytest.mark.parametrize("text", ["# mine\nregion: eu", "region: eu  # mine\r\n"])
def test_joining_adds_to_a_config_and_keeps_the_old_one_if_it_must_change_it(tmp_path, text):
    file = tmp_path / "node.yaml"
    file.write_bytes(text.encode())
    joining._write_config(file, read_values(file), {"region": "eu", "agentID": "no"})
    added = file.read_bytes()
    assert (added.startswith(text.encode()), read_values(file)["agentID"]) == (True, "no")
    joining._write_config(file, read_values(file), {"region": "us", "agentID": "no"})
    assert (read_values(file)["region"], (tmp_path / "node.yaml.old").read_bytes()) == ("us", added)


def test_a_path_stays_one_word_in_the_unit(config):
    text = systemd.unit_text(Path('/my "50%" $dir\nExecStartPre=x'), config)
    assert '"--config" "/my \\"50%%\\" $$dir\\nExecStartPre=x"\n' in text


def test_the_agent_loads_no_http_client():
    code = "import sys, muster.cli.main, muster.node.service, muster.bus.link as link\n"
    code += "muster.cli.main.parser(); link._new_client(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "nats" in loaded
    assert not loaded & {"aiohttp", "muster.kube.client", "cryptography.x509", "muster.node.kubeadm"}
