"""A healthy fleet has no findings, and each fault that is injected is found, with its fix."""

import json

import pytest

from muster.admin.backup import hold
from muster.admin.doctor import run_checks
from muster.admin.doctor.cluster import unclaimed_records
from muster.admin.doctor.common import clock_skew_findings
from muster.admin.doctor.findings import DAY, certificate_findings
from muster.api import builtin
from muster.api.cluster import AGENT_NAMESPACE, ALLOW_DELETION, CLOCK_SYNCED, CLUSTERS, HUB_NAMESPACE
from muster.api.conditions import condition, merged
from muster.api.meta import ObjectMeta
from muster.api.placement import SCORES
from muster.api.work import WORKS, AppliedManifestWork, AppliedWorkSpec
from muster.clock import using
from muster.hub.service import Hub
from muster.install import cluster_rbac
from muster.install.accounts import connect_agent, connect_hub
from muster.install.cluster_setup import install_cluster
from muster.install.hub_setup import install_hub
from muster.kube.client import Client
from muster.pki import keys
from muster.pki.authority import new_authority
from muster.pki.requests import new_request
from tests.support.clock import MovableClock
from tests.support.commands import muster
from tests.support.fleet import Member
from tests.support.objects import config_map
from tests.support.waiting import eventually


@pytest.mark.parametrize(
    ("left", "level", "words"),
    [
        (40 * DAY, None, ""),
        (20 * DAY, "warning", "expires at"),
        (-1, "error", "expired at"),
        (1e10, "error", "until"),
    ],
)
def test_a_certificate_is_reported_when_it_is_about_to_expire(left, level, words):
    certificate = new_authority("test").certificate
    found = list(
        certificate_findings("it", certificate, keys.validity_period(certificate)[1] - left, "Renew it.")
    )
    assert [(finding.level, words in finding.problem) for finding in found] == (
        [(level, True)] if level else []
    )


@pytest.mark.parametrize(("seconds", "words"), [(5, []), (90, ["90 s ahead of b"]), (-90, ["90 s behind b"])])
def test_clocks_may_differ_a_little(seconds, words):
    assert [
        finding.problem.partition(" is ")[2] for finding in clock_skew_findings("a", "b", seconds)
    ] == words


@pytest.mark.parametrize(
    ("works_by_hub", "reported"),
    [
        ({"hub": {"kept"}}, ["hub-lost", "old-kept"]),
        ({"hub": None}, []),
        ({"hub": None, "old": set()}, ["old-kept"]),
        ({}, []),
    ],
)
def test_a_work_is_reported_as_unclaimed_only_if_a_hub_has_answered(works_by_hub, reported):
    records = [
        AppliedManifestWork(ObjectMeta(f"{hub}-{work}"), AppliedWorkSpec(hub, work, "agent"))
        for hub, work in [("hub", "kept"), ("hub", "lost"), ("old", "kept")]
    ]
    assert [record.name for record in unclaimed_records(records, works_by_hub)] == reported


@pytest.mark.slow
async def test_faults_of_a_hub_and_of_its_cluster(new_plane, background, tmp_path):
    """One server is both."""
    plane = await new_plane(hub=True)
    assert "neither a hub nor" in await muster("doctor", "--kubeconfig", plane.kubeconfig, status=1)
    async with Client(plane.connection) as hub:
        await install_hub(hub)
        await install_cluster(hub, AGENT_NAMESPACE)
        controllers = background.start(Hub(await connect_hub(hub)).run())
        member = await Member(hub, hub, background, tmp_path).join()
        await connect_agent(hub, member.settings.namespace)
        name, state = member.name, member.settings.namespace
        for work in "kept", "lost", "stuck":
            await member.deliver(work, [config_map(work, "default")])

        async def healthy():
            assert (await run_checks(hub)).findings == []
            return True

        await eventually(healthy)
        assert "Nothing is wrong" in await muster("doctor", "--kubeconfig", plane.kubeconfig, "--strict")

        await member.stop()
        await background.stop(controllers)
        await hub.patch(WORKS, "lost", name, {"metadata": {"finalizers": []}})
        for work in "lost", "stuck":
            await member.withdraw(work, wait=False)
        await hub.patch(
            builtin.CRDS, SCORES.full_name, "", {"metadata": {"annotations": {ALLOW_DELETION: "true"}}}
        )
        for kind, victim in [
            (builtin.CRDS, SCORES.full_name),
            (builtin.ADMISSION_POLICY_BINDINGS, "muster-manifestworks"),
            (builtin.CLUSTER_ROLE_BINDINGS, cluster_rbac.BOOTSTRAP_ROLE),
            (builtin.CLUSTER_ROLE_BINDINGS, "open-cluster-management:muster-hub"),
            (builtin.CLUSTER_ROLE_BINDINGS, f"open-cluster-management:muster-{state}-work:agent"),
        ]:
            await hub.delete(kind, await hub.get(kind, victim))
        binding = await hub.get(builtin.ROLE_BINDINGS, f"{cluster_rbac.role_name(name)}:registration", name)
        await hub.delete(builtin.ROLE_BINDINGS, binding)
        await hub.create(builtin.SIGNING_REQUESTS, new_request("newcomer", "agent", keys.new_key()))
        await hub.create(builtin.SECRETS, builtin.SECRETS.body("torn", HUB_NAMESPACE, data={"tls.crt": b"x"}))
        cluster = await hub.get(CLUSTERS, name)
        skewed = merged(cluster.status.conditions, condition(CLOCK_SYNCED, False, "Off", ""))
        await hub.patch(CLUSTERS, name, "", {"status": {"conditions": skewed}}, "status")

        arguments = "doctor", "--kubeconfig", plane.kubeconfig, "--stuck-after", "0", "-o", "json"
        expected = [
            ("error | versions", SCORES.full_name, "muster init"),
            ("error | processes", "no hub process", "muster hub"),
            ("error | processes", f"no agent of {name}", "muster agent"),
            ("error | admission", "muster-manifestworks", "muster init"),
            ("error | RBAC", "a joining cluster may not create", "muster init"),
            ("error | RBAC", "muster-hub-sa may not", "muster init"),
            ("error | RBAC", "lack their roles or bindings", name),
            ("error | RBAC", "the agent's account", "appliedmanifestworks"),
            ("error | hub", f"does not let {name} update leases"),
            ("error | certificates", "torn"),
            ("error | finalizers", f"ManifestWork {name}/stuck", f"muster unjoin {name} --force"),
            ("warning | requests", "muster accept newcomer"),
            ("warning | clock", name, "NTP"),
            ("warning | unclaimed works", "lost is not on the hub", member.record_name("lost")),
            ("warning | admission", "v1beta1"),
        ]

        async def all_found():  # The API server's authorizer learns of the deleted bindings from a watch.
            report, _ = json.JSONDecoder().raw_decode(await muster(*arguments, status=1))
            assert {tuple(finding) for finding in report["findings"]} == {
                ("level", "check", "problem", "cure")
            }
            found = [" | ".join(finding.values()) for finding in report["findings"]]
            missing = [
                parts for parts in expected if not any(all(part in line for part in parts) for line in found)
            ]
            assert missing == [], found
            assert len(found) == len(expected), found
            return True

        await eventually(all_found)

        # The same, seen from a machine whose clock is slow, with the cluster denied and a restore under way.
        await hub.patch(CLUSTERS, name, "", {"spec": {"hubAcceptsClient": False}})
        await hold.acquire(hub, "unfinished", print)
        with using(slow_clock := MovableClock()):
            slow_clock.advance(-90)
            text = str((await run_checks(hub)).findings)
        for words in "ahead of this machine's", f"has denied {name}", "a restore has not finished":
            assert words in text

        # A user who may not read something is told so, and still gets the other findings.
        rules = [cluster_rbac.rule("apiextensions.k8s.io", "customresourcedefinitions", "get list")]
        role = await hub.create(builtin.CLUSTER_ROLES, builtin.CLUSTER_ROLES.body("guest", rules=rules))
        role_ref = {"apiGroup": builtin.RBAC, "kind": "ClusterRole", "name": role.name}
        subjects = [{"kind": "User", "name": "guest"}]
        await hub.create(
            builtin.CLUSTER_ROLE_BINDINGS,
            builtin.CLUSTER_ROLE_BINDINGS.body("guest", roleRef=role_ref, subjects=subjects),
        )
        async with Client(plane.connection_as("guest")) as guest:
            text = str((await eventually(lambda: run_checks(guest))).findings)
        assert "as an administrator" in text
        assert SCORES.full_name in text
