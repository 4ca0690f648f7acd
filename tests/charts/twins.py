"""helm on one real cluster and Muster on its twin, which must end up with the same objects by the same hooks."""

import asyncio
import json
import re
from contextlib import suppress
from pathlib import Path

from muster.api.meta import Document, Resource
from muster.kube.client import Client
from muster.kube.discovery import Discovery, UnknownKind
from muster.kube.errors import KubeError
from muster.kube.patch import difference
from muster.manifests.hooks import is_hook
from muster.manifests.identity import identity, title
from muster.runtime.informer import Informer
from muster.runtime.tasks import gather_all, race
from muster.sources import tools
from muster.sources.files import parse_manifests
from tests.hub.releases.shipping import refusal
from tests.support.waiting import eventually

SHOP = Path(__file__).with_name("shop")
PODS = Resource("", "v1", "pods", "Pod", Document)

# What differs between any two clusters.
_UID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_ALLOCATED = "clusterIP", "clusterIPs", "nodePort", "healthCheckNodePort"
# What each tool, and each controller, marks its objects with.
_MARKS = re.compile(
    r"meta\.helm\.sh/|fleet\.muster\.dev/|app\.kubernetes\.io/managed-by$|helm\.sh/resource-policy$"
    r"|deployment\.kubernetes\.io/revision$|deprecated\.daemonset"
)


async def end_pod(client, pod, code):
    """Writes what a kubelet would. Kubernetes' own controller then ends the pod's Job."""
    name = pod.json()["spec"]["containers"][0]["name"]
    container = {"name": name, "image": "x", "imageID": "", "ready": False, "restartCount": 0}
    status = {
        "phase": "Failed" if code else "Succeeded",
        "containerStatuses": [container | {"state": {"terminated": {"exitCode": code}}}],
    }
    await client.patch(PODS, pod.name, pod.metadata.namespace, {"status": status}, "status")


async def run_pods(client, namespace):
    """Ends each pod that is meant to end as its label `outcome` says, since these clusters have no nodes."""
    pods, new = Informer(client, PODS, namespace), asyncio.Queue()
    pods.listen(
        lambda old, pod: pod and (not old or old.metadata.uid != pod.metadata.uid) and new.put_nowait(pod)
    )

    async def end_pods():
        while pod := await new.get():
            outcome = pod.metadata.labels.get("outcome")
            if pod.json()["spec"]["restartPolicy"] != "Always" and outcome != "hang":
                with suppress(KubeError):
                    await end_pod(client, pod, 3 if outcome == "fail" else 0)

    await race(pods.run(), end_pods())


async def helm(kubeconfig, namespace, *arguments, status=0):
    process = await asyncio.create_subprocess_exec(
        await asyncio.to_thread(tools.pinned, "helm"),
        *map(str, [*arguments, f"--kubeconfig={kubeconfig}", f"--namespace={namespace}"]),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    output, errors = await process.communicate()
    assert process.returncode == status, errors.decode()
    return output


async def history(client, resources, since):
    """Every write to these kinds since that resourceVersion, in order."""

    async def replay(resource):
        params = {"watch": "true", "resourceVersion": since, "timeoutSeconds": 1}
        events = list(
            map(json.loads, (await client.request("GET", resource.path(), params=params)).splitlines())
        )
        if any(event["type"] == "ERROR" for event in events):  # Its CRD is newer than that.
            return [{"type": "ADDED", "object": x} for x in (await client.get_json(resource.path()))["items"]]
        return events

    events = [event for found in await gather_all(*map(replay, resources)) for event in found]
    events.sort(key=lambda event: int(event["object"]["metadata"]["resourceVersion"]))
    return [(event["type"], event["object"]) for event in events]


class Side:
    """One of the two clusters."""

    def __init__(self, client: Client, namespace):
        self.client, self._namespace, self._discovery = client, namespace, Discovery(client)
        self._random_values = {}

    async def resources(self, manifests):
        found = {}
        for kind in {(manifest["apiVersion"], manifest["kind"]) for manifest in manifests}:
            with suppress(UnknownKind):
                found[kind] = await self._discovery.resolve(*kind)
        return found

    async def objects(self, manifests):
        """Those of the manifests that exist, without what must differ."""
        resources, found = await self.resources(manifests), {}
        for manifest in manifests:
            if resource := resources.get((manifest["apiVersion"], manifest["kind"])):
                name, namespace = manifest["metadata"]["name"], manifest["metadata"].get("namespace")
                live = await self.client.find(resource, name, namespace or self._namespace)
                if live and not live.deleting:
                    body = live.json()
                    metadata = {key: body["metadata"].get(key, {}) for key in ("labels", "annotations")}
                    which = title(identity(body))
                    found[which] = self._comparable(body | {"metadata": metadata, "status": None}, (which,))
        return found

    async def steps(self, manifests, since, *, uninstalls):
        """Each creation and deletion of a hook, and where among them the other objects were written."""
        names = {(manifest["kind"], manifest["metadata"]["name"]): manifest for manifest in manifests}
        steps = []
        for type, obj in await history(self.client, (await self.resources(manifests)).values(), since):
            name, namespace = (obj["kind"], obj["metadata"]["name"]), obj["metadata"].get("namespace")
            if name not in names or namespace not in (
                None,
                self._namespace,
                names[name]["metadata"].get("namespace"),
            ):
                continue
            if is_hook(obj):
                steps += [f"{type} {' '.join(name)}"] * (type != "MODIFIED")
            # Controllers write to objects at any time, and Muster prunes later than helm. So not every write counts.
            elif name == ("ConfigMap", "app") or type == ("DELETED" if uninstalls else "ADDED"):
                steps += ["objects"] * (
                    steps[-1:] != ["objects"] and obj["kind"] != "CustomResourceDefinition"
                )
        return steps

    def _comparable(self, value, path):
        if isinstance(value, list):
            items = [item for item in value if "kube-api-access" not in json.dumps(item)[:200]]
            return [self._comparable(item, (*path, index)) for index, item in enumerate(items)]
        if isinstance(value, dict):
            keys = [key for key in value if key not in _ALLOCATED and not _MARKS.match(key)]
            return {key: self._comparable(value[key], (*path, key)) for key in keys}
        if (path[0].startswith("Secret ") and path[1] == "data") or re.match(
            "checksum|caBundle", str(path[-1])
        ):
            # It may be random. Then it must at least change when helm's does, and only then.
            seen = self._random_values.setdefault(path, [])
            seen += [value] * (value not in seen)
            return f"value {seen.index(value)}"
        return _UID.sub("UID", value) if isinstance(value, str) else value


class Twins:
    def __init__(self, app, cluster: Client, twin: Client, twin_kubeconfig, namespace, chart):
        self._app, self._kubeconfig, self._namespace, self._chart = app, twin_kubeconfig, namespace, chart
        self.ours, self.helms = Side(cluster, namespace), Side(twin, namespace)
        self._manifests = {}  # All that the release has ever had.

    async def apply(self, *values, status=0):
        common = [*values, "--create-namespace"]
        ours = self._app.run(
            "apply", "--chart", self._chart, "-n", self._namespace, *common, *self._app.targets
        )
        return await self._both(ours, ["upgrade", "--install", self._app.name, self._chart, *common], status)

    async def roll_back(self, to):
        return await self._both(self._app.run("rollback", "--to", to), ["rollback", self._app.name, to])

    async def test(self):
        return await self._both(self._app.run("test"), ["test", self._app.name])

    async def delete(self):
        return await self._both(self._app.run("delete"), ["uninstall", self._app.name])

    async def _both(self, ours, arguments, status=0):
        """Returns the steps, the objects, and what Muster has printed."""
        sides, uninstalls = (self.ours, self.helms), arguments[0] == "uninstall"
        versions = [await side.client.version(PODS) for side in sides]
        printed, _ = await gather_all(
            refusal(ours) if status else ours,
            helm(self._kubeconfig, self._namespace, *arguments, status=status),
        )
        if not uninstalls:
            texts = [
                await helm(self._kubeconfig, self._namespace, "get", what, self._app.name)
                for what in ("manifest", "hooks")
            ]
            if not self._manifests:  # With the crds/ of disabled subcharts.
                texts += [
                    path.read_bytes()
                    for chart in sorted(self._chart.glob("**/Chart.yaml"))
                    for path in sorted(chart.parent.glob("crds/**/*.yaml"))
                ]
            found = (manifest.body for text in texts for manifest in parse_manifests(text, "helm"))
            self._manifests |= {identity(manifest): manifest for manifest in found}
        manifests = list(self._manifests.values())

        async def same_objects():
            ours, helms = [await side.objects(manifests) for side in sides]
            assert ours.keys() == helms.keys(), ours.keys() ^ helms.keys()
            for name in helms:
                assert ours[name] == helms[name], (name, difference(ours[name], helms[name]))
            return [helms]

        (objects,) = await eventually(same_objects, pause=0.5)
        steps = await gather_all(
            *(
                side.steps(manifests, since, uninstalls=uninstalls)
                for side, since in zip(sides, versions, strict=True)
            )
        )
        assert steps[0] == steps[1], steps
        return steps[0], objects, printed


def write_chart(folder, template, **files):
    """A chart of one template. In the names of further files, two underscores stand for a dot."""
    (folder / "templates").mkdir(parents=True, exist_ok=True)
    (folder / "Chart.yaml").write_text("{apiVersion: v2, name: app, version: 1.0.0}")
    (folder / "templates/app.yaml").write_text(template)
    for name, text in files.items():
        (folder / name.replace("__", ".")).write_text(text)
    return folder
