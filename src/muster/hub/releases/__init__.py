"""Releases: each becomes a Placement, Secrets with its revisions and renders, works, and runs of its hooks."""

from muster.hub.releases.collector import ContentCollector
from muster.hub.releases.controller import Releases
from muster.hub.releases.gate_runner import GateRunner
from muster.hub.releases.piece_collector import PieceCollector
from muster.hub.releases.render_queue import RenderQueue
from muster.hub.settings import HubSettings
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager


def controllers(hub: Manager, settings: HubSettings) -> list[Controller]:
    renders, gates = RenderQueue(hub.client), GateRunner(hub)
    return [Releases(hub, renders, gates), renders, gates, ContentCollector(hub), PieceCollector(hub)]
