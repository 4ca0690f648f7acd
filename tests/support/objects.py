"""Small manifests, and the resources that tests read them back with."""

from muster.api.meta import Document, Resource
from muster.api.work import WORKS

CONFIG_MAPS = Resource("", "v1", "configmaps", "ConfigMap", Document)
DEPLOYMENTS = Resource("apps", "v1", "deployments", "Deployment", Document)
JOBS = Resource("batch", "v1", "jobs", "Job", Document)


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
