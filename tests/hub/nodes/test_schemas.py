import pytest

from muster.api.node import FLEET_NODES
from muster.api.operation import OPERATIONS, Step, new_operation
from muster.kube.errors import Invalid
from tests.support.waiting import unique


async def test_an_operations_steps_are_immutable_but_it_can_be_cancelled(hub, bare_site):
    name, step = unique("op"), Step("only", "exec", ["n"], parameters={"command": ["true"]})
    await hub.create(OPERATIONS, new_operation(name, name, [step]))
    other = Step("only", "exec", ["n"], parameters={"command": ["false"]})
    for change in ({"target": "other"}, {"steps": [other]}):
        with pytest.raises(Invalid, match="cannot be changed"):
            await hub.patch(OPERATIONS, name, "", {"spec": change})
    assert (await hub.patch(OPERATIONS, name, "", {"spec": {"cancel": True}})).spec.cancel


async def test_a_nodes_key_can_be_set_only_once(hub, bare_site):
    name = (await hub.create(FLEET_NODES, FLEET_NODES.body(unique("n")))).name
    await hub.patch(FLEET_NODES, name, "", {"spec": {"publicKey": "U" + "A" * 55}})
    for spec in ({"publicKey": "U" + "B" * 55}, {"publicKey": None}, None):
        with pytest.raises(Invalid, match="key cannot be changed"):
            await hub.patch(FLEET_NODES, name, "", {"spec": spec})
