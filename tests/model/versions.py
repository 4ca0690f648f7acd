"""Draws the versions of an application. Each knows its objects, and on which clusters it cannot become healthy."""

import re
from dataclasses import dataclass, field

from muster.api.builtin import NAMESPACES
from muster.api.meta import Document, Resource
from muster.api.release import HEALTH
from tests.support.objects import config_map, custom_kind, deployment

CLUSTERS = ("east", "north", "west")
VERSION_LABEL = "version"
CLAIMS = Resource("", "v1", "persistentvolumeclaims", "PersistentVolumeClaim", Document)
WIDGET_CRD, WIDGETS = custom_kind()
# Against the world's PART_BYTES, these make objects outgrow their works.
PADDING = (0, 0, 0, 1200, 2400)
# The clusters run no pods, so only a Deployment of no replicas is healthy.
FAULTY_SPECS = {"rejected": {"replicas": -1}, "unhealthy": {"replicas": 1}}


@dataclass(eq=False)
class Version:
    number: int
    manifests: list
    patches: list = field(default_factory=list)
    faults: dict = field(default_factory=dict)  # By cluster: "rejected", "unhealthy" or "immutable".

    def __repr__(self):
        return f"v{self.number}"

    @property
    def objects(self):
        return set(map(title_of, self.manifests))

    def add_fault(self, fault, clusters, target, spec):
        self.faults |= dict.fromkeys(clusters, fault)
        self.patches.append({"target": target, "clusters": sorted(clusters), "merge": {"spec": spec}})


def title(kind, namespace, name):
    return f"{kind} {namespace}/{name}" if namespace else f"{kind} {name}"


def title_of(manifest):
    return title(manifest["kind"], manifest["metadata"].get("namespace"), manifest["metadata"]["name"])


def marker(app):
    """Every version has this object, and no cluster rejects it."""
    return title("ConfigMap", app, "marker")


def claim(name, namespace, **metadata):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    return CLAIMS.body(name, namespace, {"annotations": {HEALTH: "ignore"}, **metadata}, spec=spec)


def draw_version(random, app, number):
    """The names are few, so that objects are dropped, renamed and brought back all the time."""

    def some(*names):
        return [name for name in names if random.random() < 0.5]

    vault = f"{app}-vault"
    versioned = [
        config_map("marker", app),
        deployment(random.choice(["web", "web", "site"]), app, replicas=0),
        *(config_map(name, app, pad="x" * random.choice(PADDING)) for name in some("conf-a", "conf-b")),
        *(WIDGETS.body(name, app, spec={}) for name in some("db")),
    ]
    plain = [claim(name, app) for name in some("data-a", "data-b")]
    if random.random() < 0.3:
        plain += [NAMESPACES.body(vault), *(claim(name, vault) for name in some("data"))]
    for manifest in versioned:
        manifest["metadata"]["labels"] = {VERSION_LABEL: str(number)}
    version = Version(number, versioned + plain)
    if random.random() < 0.35:
        fault, clusters = random.choice(sorted(FAULTY_SPECS)), random.sample(CLUSTERS, random.randint(1, 3))
        version.add_fault(fault, clusters, {"kind": "Deployment"}, FAULTY_SPECS[fault])
    return version


def version_in(model, source):
    """A revision's source is the file that it was applied from."""
    return model.versions[int(re.search(r"-v(\d+)\.json", source)[1])]
