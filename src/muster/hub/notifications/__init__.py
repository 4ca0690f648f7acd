"""Notifications: what happens to releases and sources, sent to webhooks, to Slack and as the statuses of commits."""

from muster.hub.notifications.controller import Notifications
from muster.hub.settings import HubSettings
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager


def controllers(hub: Manager, settings: HubSettings) -> list[Controller]:
    return [Notifications(hub)]
