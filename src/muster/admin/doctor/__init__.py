"""Examines a hub or a managed cluster, and names a cure for each thing that is wrong. It changes nothing."""

from collections.abc import Iterable
from dataclasses import dataclass

from muster import clock
from muster.admin.doctor import cluster, hub
from muster.admin.doctor.common import clock_offset, common_checks
from muster.admin.doctor.findings import Check, Finding, Patient, warning
from muster.api.builtin import CRDS
from muster.api.cluster import CLUSTERS
from muster.api.meta import Object
from muster.api.work import RECORDS
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Forbidden, KubeError


@dataclass(frozen=True)
class Report:
    server: str
    roles: list[str]
    checks: list[str]
    findings: list[Finding]

    @property
    def errors(self) -> int:
        return sum(each.level == "error" for each in self.findings)


async def examine(client: Client, stuck_seconds: float = 300) -> Report:
    installed = {crd.name for crd in await client.list(CRDS.seen_as(Object))}
    roles, checks = [], common_checks()
    if CLUSTERS.full_name in installed:
        roles.append("hub")
        checks += hub.checks()
    if RECORDS.full_name in installed:
        roles.append("managed cluster")
        checks += cluster.checks()
    if not roles:
        raise MusterError(
            f"{client.server} is neither a hub nor a managed cluster; see `muster init` and `muster join`"
        )
    offset = await clock_offset(client)
    patient = Patient(client, clock.now() + (offset or 0), offset, stuck_seconds)
    findings = [finding for name, check in checks for finding in await _run(name, check, patient)]
    findings.sort(key=lambda each: each.level)
    return Report(client.server, roles, list(dict.fromkeys(name for name, _ in checks)), findings)


async def _run(name: str, check: Check, patient: Patient) -> Iterable[Finding]:
    """A check that cannot be made is a finding too, and does not stop the others."""
    found = []
    try:
        async for each in check(patient):
            found.append(each)
    except KubeError as error:
        cure = (
            "Run this as an administrator."
            if isinstance(error, Forbidden)
            else "Mend that, and run this again."
        )
        found.append(warning(f"this could not be checked: {error}", cure))
    return [Finding(each.level, name, each.problem, each.cure) for each in found]
