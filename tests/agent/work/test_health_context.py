"""Health that depends on a claim's StorageClass or on a custom resource's CRD."""

import msgspec
import pytest

from muster.agent.work.health_context import STORAGE_CLASSES
from muster.api.builtin import CRDS
from muster.api.conditions import find
from muster.api.reasons import work as reasons
from muster.manifests.health import health_rules
from muster.manifests.status_evidence import NO_REPORT
from muster.works.health import judge
from tests.support.objects import DEPLOYMENTS, SECRETS, config, custom_kind, deployment
from tests.support.waiting import eventually

READY_COLUMN = {
    "name": "Ready",
    "type": "string",
    "jsonPath": '.status.conditions[?(@.type=="Ready")].status',
}


async def waits_for(member, name, text):
    async def check():
        progressing = find((await member.work_reaches(name, "Progressing")).status.conditions, "Progressing")
        assert text in progressing.message
        return True

    await eventually(check)


@pytest.mark.parametrize("mode", ["WaitForFirstConsumer", "Immediate"])
async def test_a_claim_is_judged_again_when_its_storage_class_appears(member, cluster, namespace, name, mode):
    spec = {
        "storageClassName": name,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }
    metadata = {"name": "backups", "namespace": namespace}
    await member.deliver(
        name, [{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}]
    )
    await waits_for(member, name, "its StorageClass does not exist")
    body = STORAGE_CLASSES.body(name, provisioner="kubernetes.io/no-provisioner", volumeBindingMode=mode)
    created = await cluster.create(STORAGE_CLASSES, body)

    async def judged():
        progressing = find((await member.work_reaches(name)).status.conditions, "Progressing")
        expected = "not bound yet" if mode == "Immediate" else "All objects are healthy"
        assert progressing.message.endswith(expected)
        return True

    await eventually(judged)
    await cluster.delete(STORAGE_CLASSES, created)


async def test_a_custom_resource_is_awaited_only_if_its_crd_promises_a_status(
    member, cluster, namespace, name
):
    crd, widgets = custom_kind()
    version = crd["spec"]["versions"][0]
    version["subresources"] = {"status": {}}
    await cluster.create(CRDS, crd)
    await member.deliver(name, [widgets.body("one", namespace)])
    await member.work_reaches(name, "Progressing", "False")

    versions = [version | {"additionalPrinterColumns": [READY_COLUMN]}]
    await cluster.patch(CRDS, widgets.full_name, "", {"spec": {"versions": versions}})
    await waits_for(member, name, NO_REPORT)
    await cluster.patch(widgets, "one", namespace, {"status": {"observedGeneration": 1}}, "status")
    await waits_for(member, name, "it has no Ready condition yet")
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    await cluster.patch(widgets, "one", namespace, {"status": ready}, "status")
    await member.work_reaches(name, "Progressing", "False")


async def test_a_rule_for_one_kind_does_not_hide_the_health_of_another(member, namespace, name):
    """A work whose rules come partly from another version's table is judged in the same way."""
    own = [{"type": "CEL", "condition": "Progressing", "celExpressions": ["false"]}]
    built_in = msgspec.to_builtins(health_rules("apps", "Deployment"))
    configs = [config(SECRETS, conditionRules=own), config(DEPLOYMENTS, conditionRules=built_in)]
    manifests = [SECRETS.body("login", namespace), deployment("web", namespace, replicas=1)]
    await member.deliver(name, manifests, manifestConfigs=configs)
    work = await member.work_reaches(name, "Progressing", "True", reasons.RULES_AGGREGATED)
    assert judge(work).message.startswith(f"Deployment {namespace}/web: ")


async def test_the_servers_error_does_not_carry_a_secrets_value_to_the_hub(member, namespace, name):
    apply = [config(SECRETS, updateStrategy={"type": "ServerSideApply"})]
    await member.send(
        name, [SECRETS.body("login", namespace, stringData={"pin": 908172})], manifestConfigs=apply
    )
    status = (await member.work_reaches(name, "Applied", "False")).status
    assert "pin" in find(status.conditions, "Applied").message
    assert "908172" not in str(status)
