"""Has the supervisor start or stop the dashboard, so that it outlives the command and ends with the fleet."""

import http.client
import time
from contextlib import closing
from urllib.parse import urlsplit

from muster.errors import MusterError
from muster.local.children import last_line
from muster.local.folder import FleetFolder

WAIT_SECONDS = 60


def start(folder: FleetFolder) -> str:
    """Starts the dashboard unless it is running, and returns its address."""
    _set_enabled(folder, True)
    deadline = time.monotonic() + WAIT_SECONDS
    while not (address := _live_address(folder)):
        if folder.supervisor_pid() is None or time.monotonic() > deadline:
            log = folder.log("dashboard")
            raise MusterError(f"the dashboard has not started: {last_line(log)}\nSee {log}")
        time.sleep(0.1)
    return address


def stop(folder: FleetFolder) -> None:
    _set_enabled(folder, False)
    deadline = time.monotonic() + WAIT_SECONDS
    while _live_address(folder):
        if time.monotonic() > deadline:
            raise MusterError(f"the dashboard does not stop; see {folder.log('supervisor')}")
        time.sleep(0.1)


def _set_enabled(folder: FleetFolder, enabled: bool) -> None:
    if folder.read().dashboard != enabled:
        with folder.edit() as fleet:
            fleet.dashboard = enabled


def _live_address(folder: FleetFolder) -> str:
    """The dashboard's address if it answers there. The file may be left from an earlier run, with a stale token."""
    try:
        address = folder.dashboard_address.read_text().strip()
        url = urlsplit(address)
        with closing(http.client.HTTPConnection("127.0.0.1", url.port or 0, timeout=5)) as connection:
            connection.request("HEAD", f"/?{url.query}")
            return address if connection.getresponse().status == 200 else ""
    except (OSError, ValueError, http.client.HTTPException):
        return ""
