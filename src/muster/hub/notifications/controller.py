"""Sends each Notifier's events, and records how far it has come. Watches Notifiers, Releases and Sources."""

from contextlib import suppress

from muster import clock
from muster.api.builtin import Secret
from muster.api.conditions import condition, merged
from muster.api.meta import Object
from muster.api.notifier import NOTIFIERS, READY, Notifier, NotifierStatus
from muster.api.reasons import source as reasons
from muster.api.release import RELEASES, Release
from muster.api.source import SOURCES, Source
from muster.errors import MusterError
from muster.hub.notifications import formats
from muster.hub.notifications.events import Event, events_of
from muster.kube.errors import NotFound, is_for_retry
from muster.kube.patch import difference
from muster.runtime import logs
from muster.runtime.backoff import backoff
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.sources import http
from muster.sources.access import Access, Address, read_secret, text_in
from muster.sources.forges import usual_api

EVENTS_PER_RECONCILE = 50
ANSWER_SECONDS, MAX_RETRY_SECONDS = 10, 300
_UNUSABLE = 400, 413, 422  # The server will never take this event, and it must not hold up the others.


class _Rejected(MusterError):
    def __init__(self, host: str, status: int, retry_after: str) -> None:
        super().__init__(f"{host} answers {status}")
        self.status, self.retry_after = status, int(retry_after) if retry_after.isdecimal() else 0


class Notifications(Controller):
    name = "notifications"
    workers = 4
    fair = True

    def __init__(self, hub: Manager) -> None:
        super().__init__()
        self._client = hub.client
        self._retries: dict[
            str, tuple[object, int, float]
        ] = {}  # The spec's version, its failures, and when next.
        self._notifiers = self.watch(hub.informers.of(NOTIFIERS), when=lambda notifier: notifier.spec_version)
        self._releases = self.watch(hub.informers.of(RELEASES), self._notifiers_of, when=_news)
        self._sources = self.watch(
            hub.informers.of(SOURCES), self._notifiers_of, when=lambda x: x.status.conditions
        )

    async def reconcile(self, key: str) -> float | None:
        notifier = self._notifiers.get(key)
        version, failures, due = self._retries.pop(key, (None, 0, 0))
        if notifier is None:
            return None
        if version == notifier.spec_version and due > clock.now():
            self._retries[key] = version, failures, due
            return due - clock.now()
        subjects = self._subjects(notifier)
        sent = {name: cursor for name, cursor in notifier.status.sent.items() if name in subjects}
        is_observed = notifier.status.observed_generation == notifier.metadata.generation
        if not is_observed:  # The past is no news.
            sent |= {
                name: x[-1].cursor
                for name in subjects.keys() - sent.keys()
                if (x := events_of(subjects[name], ""))
            }
        events = [
            (name, event)
            for name in sorted(subjects)
            for event in events_of(subjects[name], sent.get(name, ""))
        ]
        if not events and sent == notifier.status.sent and is_observed and not failures:
            return None
        problem, delay = "", 0.0 if len(events) > EVENTS_PER_RECONCILE else None
        try:
            secret = await read_secret(self._client, notifier.spec.secret, notifier.metadata.namespace)
            for name, event in events[:EVENTS_PER_RECONCILE]:
                problem = await self._send(notifier, secret, subjects[name], event) or problem
                sent[name] = event.cursor
        except MusterError as error:
            if is_for_retry(error):
                raise
            asked = error.retry_after if isinstance(error, _Rejected) else 0
            problem, delay = (
                str(error),
                min(max(backoff(failures + 1, 1, MAX_RETRY_SECONDS), asked), MAX_RETRY_SECONDS),
            )
            self._retries[key] = notifier.spec_version, failures + 1, clock.now() + delay
        await self._report(notifier, sent, problem)
        return delay

    def _subjects(self, notifier: Notifier) -> dict[str, Release | Source]:
        spec, namespace = notifier.spec, notifier.metadata.namespace
        releases = [
            x
            for x in self._releases.by_namespace()[namespace]
            if not spec.releases or x.name in spec.releases
        ]
        if spec.source:
            releases = [x for x in releases if _source_of(x) == spec.source]
        used = {release.spec.source.name for release in releases if release.spec.source}
        sources = [
            x
            for x in self._sources.by_namespace()[namespace]
            if spec.source in ("", x.name) and (not spec.releases or x.name in used)
        ]
        return {**{x.name: x for x in releases}, **{f"source/{x.name}": x for x in sources}}

    async def _send(
        self, notifier: Notifier, secret: Secret | None, subject: Release | Source, event: Event
    ) -> str:
        """Returns why the event was given up, if it was."""
        if event.type is None or (notifier.spec.events and event.type not in notifier.spec.events):
            return ""
        if (post := self._post(notifier, secret, subject, event)) is None:
            return ""
        access = Access.of(post.url, secret)
        answer = await http.request(
            post.url, access, headers=post.headers, body=post.body, limit=0, seconds=ANSWER_SECONDS
        )
        if answer.ok:
            return ""
        error = _Rejected(Address.of(post.url).host, answer.status, answer.headers.get("Retry-After", ""))
        if answer.status not in _UNUSABLE:
            raise error
        logs.warning(
            "a notification was rejected", notifier=notifier.key, event=event.type, status=answer.status
        )
        return f"{error} to the event {event.type} of {subject.name}, which is not sent again"

    def _post(
        self, notifier: Notifier, secret: Secret | None, subject: Release | Source, event: Event
    ) -> formats.Post | None:
        spec, data = notifier.spec, secret.data if secret else {}
        url, token = text_in(data, "url") or spec.url, text_in(data, "token")
        if spec.type not in formats.COMMIT_STATUS_TYPES:
            return (
                formats.slack(url, subject, event)
                if spec.type == "Slack"
                else formats.webhook(url, token, subject, event)
            )
        if (source := self._sources.get(spec.source, notifier.metadata.namespace)) is None:
            raise MusterError(f"commit statuses need a source, and there is none named {spec.source!r}")
        if not (isinstance(subject, Release) and event.origin and event.origin.source == spec.source):
            return None
        return formats.commit_status(
            spec.type, url or usual_api(spec.type, source.spec.url), token, source.spec.url, subject, event
        )

    async def _report(self, notifier: Notifier, sent: dict[str, str], problem: str) -> None:
        """Without a precondition, since a conflict would send the events again."""
        generation, reason = (
            notifier.metadata.generation,
            reasons.DELIVERY_FAILED if problem else reasons.DELIVERED,
        )
        conditions = merged(
            notifier.status.conditions, condition(READY, not problem, reason, problem, generation)
        )
        if patch := difference(notifier.status, NotifierStatus(generation, conditions, sent)):
            with suppress(NotFound):
                self._notifiers.observe(
                    await self._client.patch(
                        NOTIFIERS, notifier.name, notifier.metadata.namespace, {"status": patch}, "status"
                    )
                )

    def _notifiers_of(self, obj: Object) -> list[str]:
        return [notifier.key for notifier in self._notifiers.by_namespace()[obj.metadata.namespace]]


def _news(release: Release) -> object:
    status = release.status
    return status.history, status.phase, status.approval, status.build


def _source_of(release: Release) -> str:
    """One that follows another has the commits of that one's source."""
    spec = release.spec
    return (
        spec.source.name
        if spec.source
        else spec.content.origin.source
        if spec.content and spec.content.origin
        else ""
    )
