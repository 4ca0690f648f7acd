import pytest

from muster.node.settings import NodeConfig


@pytest.fixture
def config(tmp_path):
    return NodeConfig(
        agent_id="n1",
        allow_exec=True,
        kill_grace_seconds=0.1,
        state_dir=tmp_path / "state",
        hosts_file=tmp_path / "hosts",
        log_dir=tmp_path / "logs",
    )
