"""Checks a hub or a managed cluster, and suggests a fix for each problem. It changes nothing."""

from dataclasses import dataclass

from msgspec.structs import replace

from muster import clock
from muster.admin.doctor import cluster, hub, server
from muster.admin.doctor.common import clock_offset
from muster.admin.doctor.findings import Check, CheckContext, Finding, warning
from muster.api.builtin import CRDS
from muster.api.cluster import CLUSTERS
from muster.api.meta import Object
from muster.api.work import APPLIED_WORKS
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Forbidden, KubeError


@dataclass(frozen=True)
class DoctorReport:
    server: str
    roles: list[str]
    checks: list[str]
    findings: list[Finding]

    @property
    def errors(self) -> int:
        return sum(finding.level == "error" for finding in self.findings)


async def run_checks(client: Client, stuck_seconds: float = 300) -> DoctorReport:
    installed = {crd.name for crd in await client.list(CRDS.seen_as(Object))}
    roles, checks = [], server.checks()
    if CLUSTERS.full_name in installed:
        roles.append("hub")
        checks += hub.checks()
    if APPLIED_WORKS.full_name in installed:
        roles.append("managed cluster")
        checks += cluster.checks()
    if not roles:
        raise MusterError(
            f"{client.server} is neither a hub nor a managed cluster; see `muster init` and `muster join`"
        )
    offset = await clock_offset(client)
    context = CheckContext(client, clock.now() + (offset or 0), offset, stuck_seconds)
    findings = [finding for name, check in checks for finding in await _run_check(name, check, context)]
    if any((finding.check, finding.level) == (server.STORAGE, "error") for finding in findings):
        # No process can renew a lease then, and starting another would not help.
        findings = [finding for finding in findings if finding.check != server.PROCESSES]
    findings.sort(key=lambda finding: finding.level)
    return DoctorReport(client.server, roles, list(dict.fromkeys(name for name, _ in checks)), findings)


async def _run_check(name: str, check: Check, context: CheckContext) -> list[Finding]:
    """A check that cannot run gives a finding too, and does not stop the others."""
    findings = []
    try:
        async for finding in check(context):
            findings.append(finding)
    except KubeError as error:
        forbidden = isinstance(error, Forbidden)
        fix = "Run this as an administrator." if forbidden else "Fix that, and run this again."
        findings.append(warning(f"this could not be checked: {error}", fix))
    return [replace(finding, check=name) for finding in findings]
