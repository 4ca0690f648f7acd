"""What `muster node add` and `muster node remove --uninstall` run on a machine, from the build that is there."""

import asyncio
import shutil
from contextlib import suppress
from pathlib import Path

from muster.bus import tokens
from muster.bus.keys import Key
from muster.errors import MusterError
from muster.node import config_file, installation, joining, systemd
from muster.node.hosts_file import update_alias
from muster.node.identity import identity_file, load_identity
from muster.node.oplog import OperationLogs
from muster.node.settings import (
    BUILDS,
    BUNDLES,
    CURRENT,
    DEFAULT_CONFIG,
    OWN_BUNDLES,
    ROOT,
    UNIT,
    NodeConfig,
    SetupRequest,
)
from muster.runtime.one_shot import run_request

COMMAND = Path("/usr/local/bin/muster")
JOIN_SECONDS = 60


def install(request: SetupRequest) -> None:
    """An agent that nothing has changed for is not restarted, so its task goes on."""
    before, token = _state(), tokens.unpack(request.token)
    config = asyncio.run(
        joining.join(token, DEFAULT_CONFIG, request.settings, timeout=JOIN_SECONDS, force=request.force)
    )
    if installation.current_build() != installation.running_build():
        installation.TRIAL.unlink(missing_ok=True)
        installation.point(CURRENT, installation.running_build())
        systemd.restart_cluster_agent()
    with suppress(OSError):  # Another Muster has the name, or /usr is read-only.
        COMMAND.symlink_to(CURRENT / "muster")
    systemd.install_service(DEFAULT_CONFIG, config, restart=_state() != before)


def uninstall(request: SetupRequest) -> None:
    """Deletes only the agent's own files, since its folders may be shared with others."""
    config = _read_config()
    if config:
        identity = load_identity(config.state_dir)
        if identity and Key(identity.seed).public != request.public_key:
            raise MusterError(f"the machine at that address is another node, {identity.name}")
        if config.ledger_file.exists():
            raise MusterError("it is still a node of a cluster; run `muster node reset CLUSTER` on it first")
    if request.action == "check":
        return
    for unit in (installation.ROLLBACK_UNIT, UNIT):
        if (file := systemd.UNIT_FILE.with_name(unit)).exists():
            systemd.systemctl("disable", "--now", unit)
            file.unlink()
    systemd.systemctl("daemon-reload")
    if config:
        _remove_state(config)
    if COMMAND.is_symlink() and COMMAND.readlink() == CURRENT / "muster":
        COMMAND.unlink()
    _remove_builds()


def _remove_builds() -> None:
    for file in (*BUNDLES.glob(OWN_BUNDLES), BUNDLES / ".partial", installation.TRIAL, CURRENT):
        file.unlink(missing_ok=True)
    shutil.rmtree(installation.INCOMING, ignore_errors=True)
    shutil.rmtree(BUILDS)
    for folder in (BUNDLES, ROOT):
        with suppress(OSError):
            folder.rmdir()


def _remove_state(config: NodeConfig) -> None:
    update_alias(config.hosts_file, "", config.state_dir)
    shutil.rmtree(config.recovery_dir, ignore_errors=True)
    OperationLogs(config).clear()
    state = identity_file(config.state_dir), config.journal_file, config.lock_file
    for file in (*state, DEFAULT_CONFIG.with_suffix(".yaml.old"), DEFAULT_CONFIG):
        file.unlink(missing_ok=True)
    for folder in (
        NodeConfig.state_dir,
        NodeConfig.log_dir,
        NodeConfig.log_dir.parent,
        DEFAULT_CONFIG.parent,
    ):
        with suppress(OSError):
            folder.rmdir()


def _read_config() -> NodeConfig | None:
    if not DEFAULT_CONFIG.exists():
        return None
    return config_file.parse(config_file.read_values(DEFAULT_CONFIG), str(DEFAULT_CONFIG))


def _state() -> object:
    """What the running agent has read."""
    with suppress(MusterError):
        if config := _read_config():
            identity = load_identity(config.state_dir)
            return config, identity and identity.seed, installation.current_build()
    return None


if __name__ == "__main__":
    run_request(
        SetupRequest, lambda request: (install if request.action == "install" else uninstall)(request)
    )
