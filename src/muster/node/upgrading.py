"""The actions that replace a self-contained agent with another build, and the upload that comes before them."""

import os
import shutil
from typing import Annotated, Any

from msgspec import Meta

from muster.api.meta import Model
from muster.bus.messages import RequestRejected, SafeName, UploadChunk, UploadProgress
from muster.kubeadm.packages.bundle import checksum, local_architecture
from muster.node import installation, systemd
from muster.node.actions import Action, ActionRefused
from muster.node.context import ActionContext
from muster.node.files import replace_file
from muster.node.installation import INCOMING, ROLLBACK_UNIT, TRIAL
from muster.node.settings import BUILDS, CURRENT, UNIT

MAX_PACKAGE_BYTES = 1 << 30
_NOT_SELF_CONTAINED = (
    "this agent was not installed by `muster node add`; run that once, or upgrade it with pip"
)


class StageParameters(Model):
    build: SafeName
    checksums: dict[str, SafeName]  # Of the package, by architecture.


class SwitchParameters(Model):
    build: SafeName
    rollback_seconds: Annotated[int, Meta(ge=1)]


def receive(chunk: UploadChunk) -> UploadProgress:
    """Appends the chunk if it is the next one. The reply says where to go on, so an upload can be resumed."""
    if not installation.running_build():
        raise RequestRejected(_NOT_SELF_CONTAINED)
    if chunk.offset + len(chunk.data) > MAX_PACKAGE_BYTES:
        raise RequestRejected(f"the package is over the limit of {MAX_PACKAGE_BYTES >> 20} MiB")
    if not (path := INCOMING / chunk.sha256).exists():
        shutil.rmtree(INCOMING, ignore_errors=True)
        INCOMING.mkdir(mode=0o700)
    with path.open("ab") as file:
        if file.tell() == chunk.offset:
            file.write(chunk.data)
        return UploadProgress(file.tell())


async def stage(context: ActionContext, step: StageParameters) -> None:
    """Unpacks the build beside the running one, and shows that it starts here."""
    if not (running := installation.running_build()):
        raise ActionRefused(_NOT_SELF_CONTAINED)
    await context.in_thread(
        lambda: installation.remove_builds(running, installation.current_build(), step.build)
    )
    if not (BUILDS / step.build).exists():
        expected = step.checksums.get(local_architecture(), "none")
        package, unpacked = INCOMING / expected, BUILDS / ".new"
        if not package.is_file() or await context.in_thread(lambda: checksum(package)) != expected:
            package.unlink(missing_ok=True)
            raise ActionRefused("the package is missing or damaged; run `muster node upgrade` again")
        unpacked.mkdir()
        await context.run("tar", "-xzf", package, "-C", unpacked, "--no-same-owner")
        await context.run(unpacked / "muster", "--version")
        await context.in_thread(os.sync)
        unpacked.rename(BUILDS / step.build)
    shutil.rmtree(INCOMING, ignore_errors=True)


async def switch(context: ActionContext, step: SwitchParameters) -> None:
    """Puts the build on trial. The agent then exits, and whichever build comes back reports the outcome."""
    if not (running := installation.running_build()):
        raise ActionRefused(_NOT_SELF_CONTAINED)
    if running == step.build:
        return
    if not (BUILDS / step.build).is_dir():
        raise ActionRefused("the new build is not on this node; run `muster node upgrade` again")
    replace_file(
        systemd.UNIT_FILE.with_name(ROLLBACK_UNIT), _rollback_unit(step.rollback_seconds).encode(), 0o644
    )
    await context.run("systemctl", "enable", ROLLBACK_UNIT)
    installation.point(TRIAL, running)
    await context.run("systemctl", "restart", ROLLBACK_UNIT)
    installation.point(CURRENT, step.build)


def _rollback_unit(seconds: int) -> str:
    """It needs neither build, and starts again if the machine reboots during the trial."""
    script = f"sleep {seconds}; ! mv -T {TRIAL} {CURRENT} 2>/dev/null || systemctl restart {UNIT}"
    return f"""\
[Unit]
Description=Returns Muster's node agent to its old version unless the new one reaches the hub
ConditionPathIsSymbolicLink={TRIAL}

[Service]
ExecStart=/bin/sh -c {systemd.quoted(script)}

[Install]
WantedBy=multi-user.target
"""


ACTIONS: dict[str, Action[Any]] = {
    "agent.stage": Action(StageParameters, stage),
    "agent.switch": Action(SwitchParameters, switch),
}
