from msgspec import convert

from muster.agent.registration.cluster_info import SPOKE_ONLY_LABEL, select_claims
from muster.agent.registration.rotation import renewal_time
from muster.api.builtin import NODES
from muster.api.cluster import CLAIMS, CLAIMS_OMITTED, CLUSTERS, SEALING_KEY_CLAIM, ClusterClaim
from muster.api.conditions import find
from muster.api.inventory import PROPERTIES
from tests.support.waiting import eventually


def users_claims(status):
    return [claim for claim in status.cluster_claims if claim.name != SEALING_KEY_CLAIM]


async def test_resources_and_claims_are_reported_as_they_change(running_hub, new_member, hub, cluster):
    member = await new_member(max_custom_claims=1).join()
    await hub.patch(
        CLUSTERS, member.name, "", {"status": {"capacity": {"example.com/sockets": "2"}}}, "status"
    )
    size = {"cpu": "1500m", "memory": "1Gi"}
    bodies = [
        (NODES, NODES.body("a", status={"capacity": size, "allocatable": size})),
        (
            NODES,
            NODES.body("b", spec={"unschedulable": True}, status={"capacity": size, "allocatable": size}),
        ),
        (CLAIMS, CLAIMS.body("a.example", spec={"value": "claim"})),
        (PROPERTIES, PROPERTIES.body("a.example", spec={"value": "property"})),
        (CLAIMS, CLAIMS.body("b.example", spec={"value": "cut"})),
        (CLAIMS, CLAIMS.body("id.k8s.io", spec={"value": "id"})),
    ]
    created = [(resource, await cluster.create(resource, body)) for resource, body in bodies]

    async def reported():
        status = (await hub.get(CLUSTERS, member.name)).status
        assert status.capacity == {"cpu": "3", "memory": "2Gi", "example.com/sockets": "2"}
        assert status.allocatable == size
        assert [(claim.name, claim.value) for claim in users_claims(status)] == [
            ("id.k8s.io", "id"),
            ("a.example", "property"),
        ]
        return find(status.conditions, CLAIMS_OMITTED)

    async def emptied():
        status = (await hub.get(CLUSTERS, member.name)).status
        return not (status.allocatable or users_claims(status) or find(status.conditions, CLAIMS_OMITTED))

    try:
        assert (await eventually(reported)).message.endswith(": b.example")
    finally:
        for resource, obj in created:
            await cluster.delete(resource, obj)
    await eventually(emptied)


def test_reserved_claims_come_first_and_are_not_cut():
    def claim(name, value="v", **labels):
        return convert({"metadata": {"name": name, "labels": labels}, "spec": {"value": value}}, ClusterClaim)

    sources = [
        claim("b"),
        claim("a"),
        claim("z.corp"),
        claim("hidden", **{SPOKE_ONLY_LABEL: ""}),
        claim("empty", ""),
    ]
    reported, omitted = select_claims(sources, 1, (".corp",))
    assert ([claim.name for claim in reported], omitted) == (["z.corp", "a"], ["empty", "b"])


def test_renewal_is_due_before_expiry_but_never_immediately():
    assert renewal_time(0, 10_000, 100, 0.2) == 8000
    assert renewal_time(0, 10_000, 9000, 0.2) == 9060
    assert renewal_time(-300, 20, 0, 0.25) == 10
