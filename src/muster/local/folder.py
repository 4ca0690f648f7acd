"""A fleet folder: its configuration, its lock, and the files that belong to it."""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import msgspec

from muster.errors import MusterError
from muster.kube.kubeconfig import https_url
from muster.local.files import write_private

FORMAT = 1
_FOLDERS = ("etcd", "pki", "logs", "agents")


class AgentConfig(msgspec.Struct, rename="camel"):
    """An agent to run. Relative paths start at the fleet folder."""

    kubeconfig: str
    bootstrap_kubeconfig: str
    context: str = ""
    joined: int = 0  # The revision at which it last joined. A change restarts the agent.
    tunnel: bool = True


class FleetConfig(msgspec.Struct, rename="camel"):
    """The content of fleet.json. Commands edit it, and the supervisor applies it."""

    format: int = FORMAT
    revision: int = 0
    listen: str = "127.0.0.1"
    advertise: str = ""
    ports: dict[str, int] = {}
    clusters: list[str] = []
    unaccepted: list[str] = []  # Local clusters that are yet to be accepted for the first time.
    agents: dict[str, AgentConfig] = {}
    dashboard: bool = False

    def advertised_url(self) -> str:
        """The hub's address for other machines, or an empty string if none is advertised."""
        return https_url(self.advertise, self.ports["hub"]) if self.advertise else ""

    @property
    def receiver_address(self) -> str:
        """Where the hub takes webhooks. They have no TLS, so only from this machine."""
        return f"127.0.0.1:{self.ports['receiver']}" if "receiver" in self.ports else ""


class SupervisorStatus(msgspec.Struct):
    """The supervisor's result of applying a revision."""

    pid: int
    revision: int
    error: str = ""


class FleetFolder:
    def __init__(self, path: Path | None = None) -> None:
        data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
        given = path or os.environ.get("MUSTER_DIR") or data / "muster" / "fleet"
        self.path = Path(os.path.expanduser(given)).absolute()  # noqa: PTH111 - as in the shell, `~nobody` stays.
        self.config_file = self.path / "fleet.json"
        self.hub_kubeconfig = self.path / "hub.kubeconfig"
        self.bootstrap_kubeconfig = self.path / "bootstrap.kubeconfig"
        self.dashboard_address = self.path / "pki" / "dashboard.url"  # It holds a token.
        # With these alone, `muster up` starts an empty hub with the same address and CA.
        self.identity = self.config_file, self.path / "pki"
        self._status_file, self._lock_file = self.path / "supervisor.json", self.path / "supervisor.lock"

    def exists(self) -> bool:
        return self.config_file.exists()

    def log(self, name: str) -> Path:
        return self.path / "logs" / f"{name}.log"

    def read(self) -> FleetConfig:
        try:
            data = self.config_file.read_bytes().removeprefix(b"\xef\xbb\xbf")
            if (found := msgspec.json.decode(data, type=dict).get("format")) != FORMAT:
                raise MusterError(f"{self.config_file} has format {found}, and this Muster reads {FORMAT}")
            return msgspec.json.decode(data, type=FleetConfig)
        except FileNotFoundError:
            raise MusterError(f"there is no fleet in {self.path}; start one with `muster up`") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise MusterError(f"{self.config_file} is damaged: {error}") from None

    @contextmanager
    def edit(self) -> Iterator[FleetConfig]:
        """Saves the changes as the next revision, unless the block raises. Creates the fleet if there is none."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            if not self.exists():
                self.require_absent(*self._owned_paths(FleetConfig()))
            config = self.read() if self.exists() else FleetConfig()
            config.revision += 1
            yield config
            write_private(self.config_file, msgspec.json.format(msgspec.json.encode(config)) + b"\n")
            (self.path / "logs").mkdir(mode=0o700, exist_ok=True)
        finally:
            os.close(folder)

    def require_absent(self, *paths: Path) -> None:
        """Raises if one of the paths exists, since the fleet would overwrite it and `purge` would delete it."""
        if taken := [path for path in paths if path.exists()]:
            raise MusterError(
                f"{taken[0]} is in the way and is not the fleet's; move it, or choose another --dir"
            )

    def lock(self) -> IO[str] | None:
        """Makes this process the supervisor for as long as it keeps the file open. None if another is."""
        file = self._lock_file.open("a")
        for _ in range(20):  # A process that looks up the supervisor's id holds the lock briefly.
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                file.truncate(0)
                print(os.getpid(), file=file, flush=True)
                return file
            time.sleep(0.01)
        file.close()
        return None

    def supervisor_pid(self) -> int | None:
        """The supervisor's process id, if it runs. Its lock is released when it exits, so the id is never stale."""
        with suppress(FileNotFoundError, NotADirectoryError), self._lock_file.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.01)  # It writes its id just after taking the lock.
                return int(file.read() or 0) or None
        return None

    def write_status(self, status: SupervisorStatus) -> None:
        write_private(self._status_file, msgspec.json.encode(status))

    def read_status(self) -> SupervisorStatus | None:
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.json.decode(self._status_file.read_bytes(), type=SupervisorStatus)
        return None

    def clear_status(self) -> None:
        self._status_file.unlink(missing_ok=True)

    def purge(self) -> None:
        """Removes the fleet's own files and no others."""
        for path in [*self._owned_paths(self.read()), self.config_file]:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        with suppress(OSError):
            self.path.rmdir()

    def _owned_paths(self, config: FleetConfig) -> list[Path]:
        names = [*_FOLDERS, *(f"{Path(name).name}.kubeconfig" for name in config.clusters)]
        own = [self.hub_kubeconfig, self.bootstrap_kubeconfig, self._status_file, self._lock_file]
        return [*(self.path / name for name in names), *own]
