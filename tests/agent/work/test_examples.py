from pathlib import Path

from muster.api.work import WORKS
from muster.formats import yaml
from tests.support.objects import DEPLOYMENTS

EXAMPLES = Path(__file__).parents[3] / "examples" / "work"


async def send(member, file):
    body = yaml.load((EXAMPLES / file).read_bytes(), file)
    body["metadata"]["namespace"] = member.name
    await member.hub.create(WORKS, body, fieldValidation="Strict")


async def test_the_status_example(member, cluster):
    await send(member, "status.yaml")
    await member.work_reaches("web", "Redundant")
    await cluster.patch(DEPLOYMENTS, "example-web", "default", {"spec": {"replicas": 1}})
    (manifest,) = (await member.work_reaches("web", "Redundant", "False")).status.resource_status.manifests
    assert {value.name: value.field_value.integer for value in manifest.status_feedback.values}["wanted"] == 1
    await member.withdraw("web")


async def test_the_job_example(member):
    await send(member, "job.yaml")
    await member.work_reaches("migrate")
    await member.work_reaches("migrate", "Complete", "False")
    await member.withdraw("migrate")
