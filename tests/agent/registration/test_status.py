from msgspec import convert

from muster.agent.registration.facts import SPOKE_ONLY, claims
from muster.agent.registration.rotation import renewal_time
from muster.agent.registration.status import CLAIMS_OMITTED
from muster.api.builtin import NODES
from muster.api.cluster import CLAIMS, CLUSTERS, ClusterClaim
from muster.api.conditions import find
from muster.api.inventory import PROPERTIES
from tests.support.waiting import eventually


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
    made = [(resource, await cluster.create(resource, body)) for resource, body in bodies]

    async def reported():
        status = (await hub.get(CLUSTERS, member.name)).status
        assert status.capacity == {"cpu": "3", "memory": "2Gi", "example.com/sockets": "2"}
        assert status.allocatable == size
        assert [(x.name, x.value) for x in status.cluster_claims] == [
            ("id.k8s.io", "id"),
            ("a.example", "property"),
        ]
        return find(status.conditions, CLAIMS_OMITTED)

    async def emptied():
        status = (await hub.get(CLUSTERS, member.name)).status
        return not (status.allocatable or status.cluster_claims or find(status.conditions, CLAIMS_OMITTED))

    try:
        assert (await eventually(reported)).message.endswith(": b.example")
    finally:
        for resource, obj in made:
            await cluster.delete(resource, obj)
    await eventually(emptied)


def test_reserved_claims_come_first_and_are_not_cut():
    def claim(name, value="v", **labels):
        return convert({"metadata": {"name": name, "labels": labels}, "spec": {"value": value}}, ClusterClaim)

    stated = [
        claim("b"),
        claim("a"),
        claim("z.corp"),
        claim("hidden", **{SPOKE_ONLY: ""}),
        claim("empty", ""),
    ]
    reported, omitted = claims(stated, 1, (".corp",))
    assert ([each.name for each in reported], omitted) == (["z.corp", "a"], ["empty", "b"])


def test_renewal_is_due_with_a_share_left_and_never_at_once():
    assert renewal_time(0, 10_000, 100, 0.2) == 8000
    assert renewal_time(0, 10_000, 9000, 0.2) == 9060
    assert renewal_time(-300, 20, 0, 0.25) == 10
