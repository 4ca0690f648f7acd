"""The temporary work that prunes through OCM's agent is deleted only by the command that it belongs to."""

import pytest

from muster.admin.releases.unchecked_prune import _TemporaryWork, prune_unchecked
from muster.api.kept import KeptObject, KeptObjects
from muster.api.meta import ObjectMeta
from muster.api.reasons import kept as reasons
from muster.api.work import WORKS
from muster.errors import MusterError
from tests.support.objects import CONFIG_MAPS, config_map
from tests.support.waiting import WAIT_SECONDS, unique


async def test_a_prune_deletes_no_work_but_its_own_and_an_interrupted_ones(member, hub, cluster, namespace):
    kept = KeptObjects(ObjectMeta(unique("list"), member.name))
    name = f"{kept.name}.prune"
    entries = [KeptObject("v1", "configmaps", "ConfigMap", "kept", reasons.DATA, namespace=namespace)]
    await cluster.create(CONFIG_MAPS, config_map("kept", namespace))

    await member.deliver(name, [config_map("theirs", namespace)])
    with pytest.raises(MusterError, match="was not made by this prune"):
        await prune_unchecked(hub, kept, entries, WAIT_SECONDS)
    assert not (await hub.get(WORKS, name, member.name)).deleting
    await member.withdraw(name)

    first, second = (_TemporaryWork(hub, name, member.name, WAIT_SECONDS) for _ in range(2))
    for work in first, second:
        await work.remove_leftover()
        await work.adopt(await work.existing(entries))
    seconds = await hub.get(WORKS, name, member.name)
    with pytest.raises(MusterError, match="someone else has changed or deleted"):
        await first.delete()
    await first.abandon()
    assert (await hub.get(WORKS, name, member.name)).metadata.generation == seconds.metadata.generation

    await hub.patch(WORKS, name, member.name, {"spec": {"deleteOption": {"propagationPolicy": "Orphan"}}})
    with pytest.raises(MusterError, match="someone else has changed or deleted"):
        await second.delete()
    assert await cluster.find(CONFIG_MAPS, "kept", namespace)

    await prune_unchecked(hub, kept, entries, WAIT_SECONDS)
    assert not await cluster.find(CONFIG_MAPS, "kept", namespace)
    assert not await hub.find(WORKS, name, member.name)
