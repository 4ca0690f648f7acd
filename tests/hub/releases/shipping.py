"""Runs the release commands inside the test's process, on the shared hub."""

import json
from contextlib import redirect_stderr, redirect_stdout, suppress
from io import StringIO

import pytest

from muster.admin.releases import record
from muster.api.meta import Object, Resource
from muster.api.placement import PLACEMENTS
from muster.api.release import RELEASES
from muster.errors import MusterError
from muster.kube.errors import NotFound
from muster.works.piece_reader import find_whole
from tests.cli.support import PARSER
from tests.support.waiting import eventually, unique

CLAIMS = Resource("", "v1", "persistentvolumeclaims", "PersistentVolumeClaim", Object)


def claim(name, namespace, **metadata):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return CLAIMS.body(name, namespace, metadata, spec=spec)


class App:
    """One release with a unique name."""

    def __init__(self, hub, kubeconfig, folder, namespace="muster", targets=()):
        self.hub, self.name, self.namespace = hub, unique("app"), namespace
        self.kubeconfig, self.folder, self.targets = kubeconfig, folder, list(targets)

    async def muster(self, *arguments):
        """Runs a command, and returns what it prints."""
        parsed = PARSER.parse_args([*map(str, arguments), f"--kubeconfig={self.kubeconfig}"])
        with redirect_stdout(StringIO()) as printed, redirect_stderr(printed):
            await parsed.run(parsed.options_class(parsed))
        return printed.getvalue()

    def run(self, command, *arguments):
        return self.muster(command, self.name, f"--release-namespace={self.namespace}", *arguments)

    def file(self, documents):
        path = self.folder / f"{unique('input')}.json"
        path.write_text("\n".join(map(json.dumps, documents)))
        return path

    def apply(self, manifests, *arguments):
        return self.run("apply", "-f", self.file(manifests), *self.targets, *arguments)

    def diff(self, manifests, *arguments):
        return self.run("diff", "-f", self.file(manifests), *self.targets, *arguments)

    def get(self):
        return self.hub.get(RELEASES, self.name, self.namespace)

    async def says(self, phase, text=""):
        """Waits for a status that describes the current spec, and returns it."""

        async def check():
            release = await self.get()
            messages = " ".join(
                [release.status.message, *(cluster.cause for cluster in release.status.clusters)]
            )
            assert (release.observed, release.status.phase) == (True, phase), release.status
            assert text in messages, messages
            return release.status

        return await eventually(check)

    async def works(self):
        """The release's whole works, by cluster and in the order of their names."""
        found = await record.list_works(self.hub, self.name, self.namespace)
        return {
            cluster: [live for work in works if (live := await find_whole(self.hub, work.name, cluster))]
            for cluster, works in found.items()
        }

    async def forget(self):
        """Leaves no release or Placement for another test's hub to act on."""
        with suppress(NotFound):
            await self.hub.patch(RELEASES, self.name, self.namespace, {"metadata": {"finalizers": []}})
            await self.hub.request("DELETE", RELEASES.path(self.name, self.namespace))
        with suppress(NotFound):
            await self.hub.request("DELETE", PLACEMENTS.path(f"release.{self.name}", self.namespace))


async def refusal(command):
    """The error with which the command fails."""
    with pytest.raises(MusterError) as caught:
        await command
    return str(caught.value)
