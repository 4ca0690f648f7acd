"""Pure: what a gate asks, and whether an answer passes it. No answer is not a pass, and no failure either."""

import json
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple
from urllib.parse import quote, urlencode

import msgspec

from muster.api.cluster import ManagedCluster
from muster.api.gates import Gate, PrometheusGate
from muster.api.meta import Json
from muster.errors import MusterError
from muster.manifests.hooks import BEFORE_CREATION, DELETE_POLICY, HOOK, ON_FAILURE, ON_SUCCESS, TEST
from muster.manifests.manifest import validated
from muster.releases.placeholders import (
    placeholder_value,
    placeholders_in,
    placeholders_in_text,
    substitute,
    substitute_text,
)
from muster.sources.access import Address
from muster.works.layout import annotated

JOB_TTL_SECONDS = 3600  # For a Job whose run is withdrawn before it ends.


class GateVerdict(NamedTuple):
    """No means that a server has said so, but not yet for long enough."""

    result: Literal["Failed", "No", "Unanswered", "Passed"]
    cause: str = ""


PASSED = GateVerdict("Passed")
UNASKED = GateVerdict("Unanswered", "its gates are being checked")


def worst(verdicts: Sequence[GateVerdict]) -> GateVerdict:
    order = "Failed", "No", "Unanswered", "Passed"
    return min(verdicts, key=lambda verdict: order.index(verdict.result), default=UNASKED)


def check(gate: Gate) -> None:
    try:
        if sum(part is not None for part in (gate.prometheus, gate.http, gate.job)) != 1:
            raise MusterError("it needs exactly one of prometheus, http and job")
        if gate.prometheus and gate.prometheus.min is None and gate.prometheus.max is None:
            raise MusterError("its query needs a min or a max")
        if server := gate.prometheus or gate.http:
            Address.of(substitute_text(server.url, dict.fromkeys(placeholders_in_text(server.url), "1")))
            placeholders_in_text(gate.prometheus.query if gate.prometheus else "")
        elif (job := validated(gate.job or {}, "job").body)["kind"] != "Job" or not isinstance(
            job.get("spec"), dict
        ):
            raise MusterError("its job must be a Job")
        list(placeholders_in(gate.job))
    except MusterError as error:
        raise MusterError(f"the gate {gate.name}: {error}") from None


def urls_of(gate: Gate, clusters: Sequence[ManagedCluster]) -> dict[str, str]:
    """What to GET. With placeholders there is one for each cluster that differs, mapped to that cluster's name."""
    server, query = gate.prometheus or gate.http, gate.prometheus.query if gate.prometheus else ""
    assert server
    needed, urls = [*placeholders_in_text(server.url), *placeholders_in_text(query)], dict[str, str]()
    for cluster in clusters if needed else [None]:
        values = {text: placeholder_value(text, cluster) for text in needed if cluster}
        url = substitute_text(server.url, values, lambda text: quote(text, safe=""))
        if query:  # A label's value stays inside the quotes that the query has put around it.
            filled = substitute_text(
                query, values, lambda text: json.dumps(text)[1:-1].replace("'", r"\x27").replace("`", r"\x60")
            )
            url = f"{url.rstrip('/')}/api/v1/query?{urlencode({'query': filled})}"
        urls.setdefault(url, cluster.name if cluster else "")
    return urls


def job_of(gate: Gate, cluster: ManagedCluster, namespace: str) -> Json:
    """As a hook, which is deleted once it has ended."""
    job = substitute(gate.job, {text: placeholder_value(text, cluster) for text in placeholders_in(gate.job)})
    metadata = job["metadata"] | {"namespace": job["metadata"].get("namespace") or namespace}
    job = job | {"metadata": metadata, "spec": {"ttlSecondsAfterFinished": JOB_TTL_SECONDS} | job["spec"]}
    return annotated(job, {HOOK: TEST, DELETE_POLICY: f"{BEFORE_CREATION},{ON_SUCCESS},{ON_FAILURE}"})


def judge_status(status: int) -> GateVerdict:
    """A redirect or a refused credential says nothing about the application."""
    if 200 <= status < 300:
        return PASSED
    return GateVerdict(
        "Unanswered" if status < 400 or status in (401, 403, 407, 429) else "No", f"the answer is {status}"
    )


def judge_query(gate: PrometheusGate, status: int, body: bytes) -> GateVerdict:
    try:
        answer = msgspec.json.decode(body)
        if answer["status"] != "success":
            return GateVerdict("Unanswered", f"Prometheus refuses the query: {str(answer['error'])[:200]}")
        type, result = answer["data"]["resultType"], answer["data"]["result"]
        values = [float(result[1])] if type == "scalar" else [float(sample["value"][1]) for sample in result]
    except (msgspec.DecodeError, RecursionError, LookupError, TypeError, ValueError):
        return GateVerdict(
            "Unanswered", f"the answer, with the status {status}, is no instant vector or scalar"
        )
    for value in values:
        if gate.min is not None and value < gate.min:
            return GateVerdict("No", f"the query gives {value:g}, below {gate.min:g}")
        if gate.max is not None and value > gate.max:
            return GateVerdict("No", f"the query gives {value:g}, above {gate.max:g}")
    if not values or any(map(math.isnan, values)):
        return GateVerdict("Unanswered", f"the query gives {'NaN' if values else 'no data'}")
    return PASSED
