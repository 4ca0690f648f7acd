"""The checks that a stage of a Release must pass, and the times at which it may begin."""

from typing import Annotated, Literal

from muster.api.meta import DNS_LABEL, Doc, Duration, Json, Model

_Url = Annotated[str, Doc(pattern="^https?://", maxLength=2000)]
_Secret = Annotated[str, Doc("A Secret beside the release, with credentials or a CA for that server.")]


class PrometheusGate(Model):
    """Passes if the query gives at least one value, and all are within the bounds."""

    url: Annotated[_Url, Doc("The server, without /api/v1.")]
    query: Annotated[str, Doc("An instant query. It may have placeholders.", minLength=1, maxLength=10_000)]
    min: Annotated[float | None, Doc("The lowest value that passes.")] = None
    max: Annotated[float | None, Doc("The highest value that passes.")] = None
    secret: _Secret = ""


class HttpGate(Model):
    """Passes if a GET is answered with a status from 200 to 299."""

    url: Annotated[_Url, Doc("The address. It may have placeholders.")]
    secret: _Secret = ""


class Gate(Model):
    """A check of each wave, once it is healthy and has soaked. Set one of prometheus, http and job."""

    name: Annotated[str, Doc("The gate's name.", pattern=DNS_LABEL, maxLength=63)]
    prometheus: PrometheusGate | None = None
    http: HttpGate | None = None
    job: Annotated[Json | None, Doc("A Job that must complete on one of the wave's clusters.")] = None
    fail_after: Annotated[
        Duration, Doc("How long a server must keep saying no before the revision fails.")
    ] = "1m"


class Window(Model):
    """A recurring period. Clusters get a revision only in an Allow window, if there is any, and in no Deny window."""

    schedule: Annotated[str, Doc("When it opens, as a cron expression.", minLength=1, maxLength=200)]
    duration: Annotated[Duration, Doc("How long it stays open.")]
    time_zone: Annotated[str, Doc("The schedule's IANA time zone.", minLength=1, maxLength=64)] = "UTC"
    kind: Annotated[Literal["Allow", "Deny"], Doc("Whether it allows or forbids changes.")] = "Allow"
