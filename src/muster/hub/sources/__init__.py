"""Sources: each is polled, may define the fleet, and gives its releases their revisions."""

from muster.hub.settings import HubSettings
from muster.hub.sources.builder import ReleaseBuilder
from muster.hub.sources.poller import SourcePoller
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager


def controllers(hub: Manager, settings: HubSettings) -> list[Controller]:
    poller = SourcePoller(hub)
    return [poller, ReleaseBuilder(hub, poller)]
