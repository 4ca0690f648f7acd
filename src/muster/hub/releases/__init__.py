"""Releases: each becomes a Placement, Secrets with its revisions, and plain works."""

from muster.hub.releases.collector import ContentCollector
from muster.hub.releases.controller import Releases
from muster.hub.settings import HubSettings
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager


def controllers(hub: Manager, settings: HubSettings) -> list[Controller]:
    return [Releases(hub), ContentCollector(hub)]
