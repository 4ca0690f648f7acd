"""Small manifests, and the resources that tests read them back with."""

from muster.api.builtin import CRDS
from muster.api.meta import Document, Resource
from muster.api.work import WORKS
from tests.support.waiting import unique

CONFIG_MAPS = Resource("", "v1", "configmaps", "ConfigMap", Document)
DEPLOYMENTS = Resource("apps", "v1", "deployments", "Deployment", Document)
SECRETS = Resource("", "v1", "secrets", "Secret", Document)
JOBS = Resource("batch", "v1", "jobs", "Job", Document)

SERVER_SIDE_APPLY = {"type": "ServerSideApply", "serverSideApply": {"force": True}}


def config_map(name, namespace, **data):
    return CONFIG_MAPS.body(name, namespace, data=data or {"key": "value"})


def deployment(name, namespace, image="app:1", **spec):
    pod = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "app", "image": image}]}}
    return DEPLOYMENTS.body(
        name, namespace, spec={"selector": {"matchLabels": {"app": name}}, "template": pod, **spec}
    )


def job(name, namespace, image="app:1", **spec):
    pod = {"spec": {"restartPolicy": "Never", "containers": [{"name": "app", "image": image}]}}
    return JOBS.body(name, namespace, spec={"template": pod, **spec})


def work(name, cluster, manifests, **spec):
    return WORKS.body(name, cluster, spec={"workload": {"manifests": manifests}, **spec})


def config(resource, name="*", namespace="*", **settings):
    """An entry of manifestConfigs."""
    identifier = {"group": resource.group, "resource": resource.plural, "name": name, "namespace": namespace}
    return {"resourceIdentifier": identifier, **settings}


def custom_kind(versions=("v1",)):
    """A new CRD, and the resource of its first version."""
    group = f"{unique('g')}.example.com"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"plural": "widgets", "kind": "Widget"},
        "versions": [
            {"name": v, "served": True, "storage": v == versions[-1], "schema": schema} for v in versions
        ],
    }
    return CRDS.body(f"widgets.{group}", spec=spec), Resource(
        group, versions[0], "widgets", "Widget", Document
    )


async def read(client, resource, name, namespace=""):
    return (await client.get(resource.seen_as(Document), name, namespace)).json()
