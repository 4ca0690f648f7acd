"""Tests whether an admission policy is enforced, with a dry run of an object that it must deny."""

from enum import Enum, auto

from muster.install.admission import Policy
from muster.kube.client import Client
from muster.kube.errors import ApiError


class ProbeResult(Enum):
    DENIED_BY_POLICY = auto()
    DENIED_BY_OTHER = auto()  # A webhook or another policy answered first.
    NOT_DENIED = auto()  # It was admitted, or failed for a cause other than admission.


async def probe_policy(client: Client, policy: Policy) -> ProbeResult:
    try:
        await client.create(policy.resource, policy.probe, dryRun="All")
    except ApiError as error:
        # The API server says only in its message who denied a request.
        message = str(error)
        if f"ValidatingAdmissionPolicy '{policy.name}'" in message:
            return ProbeResult.DENIED_BY_POLICY
        if "denied request" in message or "denied the request" in message:
            return ProbeResult.DENIED_BY_OTHER
    return ProbeResult.NOT_DENIED
