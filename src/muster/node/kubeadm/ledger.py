"""The record of what a cluster changed on this machine, from which a reset undoes it."""

import msgspec

from muster.api.kubeadm_steps import ClusterDescription
from muster.api.meta import Json, Model
from muster.node.actions import ActionRefused
from muster.node.context import ActionContext

LEDGER_FORMAT = 1


class Ledger(Model):
    """What building the cluster changed on this machine.

    Each change is recorded before it is made, so that a crash leaves nothing that a reset would miss.
    """

    format: int
    cluster: str
    description: ClusterDescription
    own_containerd: bool = False
    files: dict[str, bool] = {}  # By path: whether it replaced a file, which is saved for the reset.
    folders: list[str] = []  # The folders that did not exist before.
    units: list[str] = []
    images: list[str] = []  # Imported or pulled for kubeadm.
    staged: str = ""  # A digest of the packages that are unpacked.
    joined: bool = False
    containerd_before: str | None = None
    containerd_written: str | None = None


def read_ledger(context: ActionContext) -> Ledger | None:
    path = context.config.ledger_file
    if not path.exists():
        return None
    try:
        found = msgspec.json.decode(path.read_bytes(), type=Json).get("format")
        if found != LEDGER_FORMAT:
            raise ActionRefused(
                f"{path} has format {found}, and this agent reads {LEDGER_FORMAT}; upgrade the agent"
            )
        return msgspec.json.decode(path.read_bytes(), type=Ledger)
    except msgspec.DecodeError as error:
        raise ActionRefused(
            f"{path} is damaged ({error}); restore it, or clean the machine by hand"
        ) from None
