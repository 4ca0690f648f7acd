"""Installs the agent's systemd unit."""

import os
import subprocess
from pathlib import Path

from muster.errors import MusterError
from muster.node import installation
from muster.node.files import replace_file
from muster.node.settings import CLUSTER_AGENT_UNIT, UNIT, NodeConfig

UNIT_FILE = Path("/etc/systemd/system") / UNIT


def require_systemd() -> None:
    if os.geteuid() != 0 or not Path("/run/systemd/system").is_dir():
        raise MusterError("installing the agent's service needs root and systemd; or pass --no-service")


def unit_text(file: Path, config: NodeConfig) -> str:
    """KillMode=mixed leaves it to the agent to stop a task's commands and to record how they ended."""
    command = [*installation.command(), "node", "agent", "--config", str(file)]
    return f"""\
[Unit]
Description=Muster node agent
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
ExecStart={" ".join(map(quoted, command))}
Environment=HOME=/root
Restart=always
RestartSec=3
KillMode=mixed
TimeoutStopSec={config.kill_grace_seconds + 30:.0f}

[Install]
WantedBy=multi-user.target
"""


def install_service(file: Path, config: NodeConfig, *, restart: bool = True) -> None:
    text = unit_text(file, config).encode(errors="surrogateescape")
    restart = restart or not UNIT_FILE.exists() or UNIT_FILE.read_bytes() != text
    replace_file(UNIT_FILE, text, 0o644)
    for arguments in (["daemon-reload"], ["enable", UNIT], ["restart" if restart else "start", UNIT]):
        systemctl(*arguments)


def restart_cluster_agent() -> None:
    """It runs from the same build. Only a built cluster's control-plane nodes have one."""
    systemctl("try-restart", "--no-block", CLUSTER_AGENT_UNIT, check=False)


def systemctl(*arguments: str, check: bool = True) -> None:
    done = subprocess.run(["systemctl", *arguments], capture_output=True, text=True, errors="replace")
    if done.returncode and check:
        raise MusterError(f"`systemctl {' '.join(arguments)}` failed: {' '.join(done.stderr.split())}")


def quoted(word: str) -> str:
    for special, escaped in (("\\", "\\\\"), ('"', '\\"'), ("\n", "\\n"), ("%", "%%"), ("$", "$$")):
        word = word.replace(special, escaped)
    return f'"{word}"'
