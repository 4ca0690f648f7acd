"""Installing, upgrading and removing an operator with its object, and waiting for the outcome."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from muster import clock
from muster.api import builtin, cluster_manager, klusterlet
from muster.api.cluster import AGENT_NAMESPACE, CLUSTER_LABEL, HUB_NAMESPACE, LEASE_NAME
from muster.api.conditions import find, is_true
from muster.api.meta import Document, Json, Object
from muster.api.operator import APPLIED, PULL_SECRET, REMOVING, SUPPORTED
from muster.api.work import RECORDS
from muster.errors import MusterError
from muster.install import namespaces, setup
from muster.install.objects import DEPLOYMENTS, PODS, location
from muster.install.operators import AGENT, HUB, INSTALLED_BY, Side, operator_manifests
from muster.install.pods import ROLE_LABEL
from muster.install.progress import Progress, pod_trouble, working_image
from muster.kube.client import Client
from muster.kube.errors import KubeError, NotFound, Unreachable

POLL_SECONDS = 0.5
HOPELESS_SECONDS = 10  # What was reported before this command's change may stand this long.
_HOPELESS = "InvalidImageName", "ErrImageNeverPull", "InvalidSpec", "UnsupportedSettings", "OcmIsRunning"


class Obstacle(NamedTuple):
    text: str
    hopeless: bool = False


@dataclass
class Operation:
    """One command's work on one side. `say` is told of each new obstacle."""

    client: Client
    side: Side
    timeout: float
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        self._deadline = clock.monotonic() + self.timeout

    async def install(self, manifests: Sequence[Json], *, wait: bool = True) -> Any:
        """Takes a list from `install.operators`. Returns its object, as it is in the end."""
        if self.side is HUB:
            await setup.check_hub_version(self.client)
        theirs = await self.client.find(DEPLOYMENTS, self.side.name, HUB_NAMESPACE)
        if theirs and Progress.of(theirs).wanted:
            raise MusterError(
                f"OCM's operator {theirs.key} runs on {self.client.server}; see `muster migrate`"
            )
        present = await self._operator("helm upgrade")
        if present and present.metadata.namespace != HUB_NAMESPACE:
            raise MusterError(f"the operator {present.key} is there already; use `muster upgrade`")
        await setup.install_manifests(self.client, _keeping_choices(manifests, present))
        name, image = manifests[-1]["metadata"]["name"], manifests[-1]["spec"][self.side.image_field]
        if wait:
            await self._until(partial(self._rollout, self.side.operator, HUB_NAMESPACE, image))
            await self._until(partial(self._installation, name, image))
        if wait and self.side is AGENT:
            await self._until(partial(self._asking, name))
        return await self.client.get(self.side.resource, name)

    async def upgrade(self, image: str) -> list[str]:
        """The operator goes first, since it brings the CRDs and RBAC that the new image needs."""
        side, present = self.side, await self._operator("helm upgrade")
        if present is None:
            raise self._no_operator()
        namespace, before = present.metadata.namespace, await working_image(self.client, present)
        await setup.install_manifests(
            self.client, _keeping_choices(operator_manifests(side, image, namespace), present)
        )
        try:
            await self._until(partial(self._rollout, side.operator, namespace, image))
        except MusterError as error:
            back = (
                f"; to go back, run `muster upgrade {side.runs} --image {before}`"
                if before not in ("", image)
                else ""
            )
            raise MusterError(f"{error}\nThe {side.runs} runs as it did{back}.") from None
        names = [each.name for each in await self.client.list(side.resource) if not each.deleting]
        for name in names:
            await self.client.patch(side.resource, name, "", {"spec": {side.image_field: image}})
        for name in names:
            await self._until(partial(self._installation, name, image))
        return names

    async def uninstall(self, name: str, *, keep_objects: bool = False, keep_operator: bool = False) -> None:
        """Can be repeated after an interruption."""
        side, client = self.side, self.client
        present = await self._operator("" if keep_operator else "helm uninstall")
        obj = await client.find(side.resource, name)
        if present is None and (obj or not await client.find(builtin.CLUSTER_ROLES, side.operator)):
            raise self._no_operator()
        if obj is not None:
            await self._check_idle(obj, keep_objects)
            await client.delete(side.resource, obj)
            await self._until(partial(self._removal, obj))
        if keep_operator:
            return
        if others := [each.name for each in await client.list(side.resource)]:
            if obj is None:
                raise MusterError(
                    f"there is no {side.resource.kind} {name}; --name takes {', '.join(others)}"
                )
            self.say(f"The operator stays for {', '.join(others)}.")
            return
        await self._remove_operator(present.metadata.namespace if present else HUB_NAMESPACE)

    async def _operator(self, helm_command: str) -> Document | None:
        found = await self.client.list(DEPLOYMENTS, labels=f"{ROLE_LABEL}={self.side.name}-operator")
        present = next((each for each in found if each.name == self.side.operator), None)
        release = present.metadata.annotations.get("meta.helm.sh/release-name") if present else None
        if release and helm_command:
            raise MusterError(f"the operator belongs to the Helm release {release}; use `{helm_command}`")
        return present

    def _no_operator(self) -> MusterError:
        command = "init" if self.side is HUB else "join"
        return MusterError(
            f"{self.client.server} has no operator for the {self.side.runs}; `muster {command} --image` installs one"
        )

    async def _check_idle(self, obj: Any, keep_objects: bool) -> None:
        """Before the deletion, which cannot be taken back even while it is held."""
        if _is_hosted(obj):
            return
        if self.side is HUB:
            forced = obj.metadata.annotations.get(cluster_manager.FORCE_REMOVAL) == "true"
            if not forced and (clusters := await setup.some_clusters(self.client)):
                raise MusterError(
                    f"the hub still has clusters: {clusters}. Remove them with `muster unjoin` first"
                )
        elif not keep_objects:
            with suppress(NotFound):
                if works := sorted(each.spec.manifest_work_name for each in await self.client.list(RECORDS)):
                    raise MusterError(
                        f"the cluster still has works: {', '.join(works[:5])}{', ...' * (len(works) > 5)}\n"
                        "Run `muster unjoin` on the hub first, or pass --keep-objects to leave their objects running."
                    )

    async def _remove_operator(self, namespace: str) -> None:
        side, client = self.side, self.client
        _, _, account, role, binding, workload = operator_manifests(side, "any", namespace)
        await self._delete(*location(workload))

        async def pods() -> Obstacle | None:
            left = await client.list(PODS, namespace, labels=f"{ROLE_LABEL}={side.name}-operator")
            return Obstacle("Waiting for the operator to end") if left else None

        await self._until(pods)
        for place in (location(account), location(binding), (builtin.LEASES, side.operator, namespace)):
            await self._delete(*place)
        other = AGENT if side is HUB else HUB
        secret = await client.find(builtin.SECRETS, PULL_SECRET, namespace)
        in_use = await client.find(DEPLOYMENTS, other.operator, namespace)
        if secret and not in_use and INSTALLED_BY.items() <= secret.metadata.labels.items():
            await client.delete(builtin.SECRETS, secret)
        spaces = [] if in_use else [namespace]
        if side is HUB and not await setup.some_clusters(client):
            spaces += [each for each in setup.HUB_NAMESPACES if each != namespace]
            spaces += [each.name for each in await client.list(builtin.NAMESPACES, labels=CLUSTER_LABEL)]
            for request in await client.list(builtin.SIGNING_REQUESTS, labels=CLUSTER_LABEL):
                await client.delete(builtin.SIGNING_REQUESTS, request)
        await self._remove_namespaces(spaces)
        # Last: it shows a repeated command that there is something to finish.
        await self._delete(*location(role))

    async def _remove_namespaces(self, names: Sequence[str]) -> None:
        def ours(plural: str, obj: Object) -> bool:
            return (plural, obj.name) == ("leases", LEASE_NAME)

        try:
            kinds = await namespaces.every_kind(self.client) if names else []
            for name in names:
                if tenant := await namespaces.remove_if_empty(self.client, name, kinds, ours):
                    self.say(f"The namespace {name} stays, since it holds {tenant}.")
        except KubeError as error:
            self.say(f"Namespaces stay, since it is not certain that they are empty: {error}")

    async def _delete(self, resource: Any, name: str, namespace: str) -> None:
        if live := await self.client.find(resource, name, namespace):
            await self.client.delete(resource, live)

    async def _until(self, obstacle: Callable[[], Awaitable[Obstacle | None]]) -> None:
        said, hopeless_since = set[str](), None
        while True:
            try:
                found = await obstacle()
            except Unreachable as error:
                found = Obstacle(str(error))
            if found is None:
                return
            now = clock.monotonic()
            hopeless_since = (hopeless_since or now) if found.hopeless else None
            if hopeless_since and now - hopeless_since >= HOPELESS_SECONDS:
                raise MusterError(found.text)
            if now >= self._deadline:
                raise MusterError(
                    f"not done after {self.timeout:g} s; it goes on in the cluster.\n{found.text}"
                )
            if found.text not in said:
                said.add(found.text)
                self.say(found.text)
            await clock.sleep(POLL_SECONDS)

    # Each of these returns what is still in the way.

    async def _rollout(self, name: str, namespace: str, image: str) -> Obstacle | None:
        live = await self.client.find(DEPLOYMENTS, name, namespace)
        if live is None or (progress := Progress.of(live)).image != image:
            return Obstacle(f"Waiting for the operator to give {name} the image")
        if progress.done:
            return None
        trouble = await pod_trouble(self.client, live)
        return Obstacle(f"Waiting for {name}: {trouble or progress}", trouble.startswith(_HOPELESS))

    async def _installation(self, name: str, image: str) -> Obstacle | None:
        obj = await self.client.get(self.side.resource, name)
        applied = find(obj.status.conditions, APPLIED) if obj.status else None
        if applied is None or applied.observed_generation != obj.metadata.generation:
            return Obstacle(f"Waiting for the operator to apply the {self.side.resource.kind} {name}")
        if applied.status != "True":
            return Obstacle(f"{name} is not applied: {applied.message}", applied.reason in _HOPELESS)
        for each in obj.status.generations:
            if obstacle := await self._rollout(each.name, each.namespace, image):
                return obstacle
        if not is_true(obj.status.conditions, SUPPORTED) and (
            unsupported := find(obj.status.conditions, SUPPORTED)
        ):
            self.say(f"Not in effect: {unsupported.message}")
        return None

    async def _asking(self, name: str) -> Obstacle | None:
        obj = await self.client.get(self.side.resource, name)
        link = find(obj.status.conditions, klusterlet.HUB_CONNECTION)
        if link is None or link.status == "False":
            return None if link else Obstacle("Waiting for the operator to try the hub")
        if not link.reason.startswith("BootstrapSecretFunctional"):
            refused = link.reason.startswith("BootstrapSecretUnauthorized")
            return Obstacle(
                f"The cluster cannot ask the hub: {link.message.partition('. The agent')[0]}", refused
            )
        namespace = obj.status.generations[0].namespace
        asked = await self.client.find(builtin.SECRETS, "hub-kubeconfig-pending", namespace)
        return (
            None
            if asked or "HubKubeConfigUnauthorized" in link.reason
            else Obstacle("Waiting for the agent to ask")
        )

    async def _removal(self, obj: Object) -> Obstacle | None:
        live = await self.client.find(self.side.resource, obj.name)
        if live is None or live.metadata.uid != obj.metadata.uid:
            return None
        waiting = find(live.status.conditions, REMOVING) if live.status else None
        return Obstacle(
            waiting.message if waiting else f"Waiting for the operator to remove the {self.side.runs}"
        )


async def earlier_choices(client: Client, cluster_name: str) -> Json:
    """Arguments of `join_manifests` that a repeated join keeps. It raises if the cluster has another name."""
    present = await client.find(AGENT.resource, AGENT.name)
    spec = present.spec if present and present.spec else klusterlet.KlusterletSpec()
    secret = await client.find(builtin.SECRETS, klusterlet.IDENTITY_SECRET, spec.namespace or AGENT_NAMESPACE)
    stored = secret.data.get("cluster-name", b"") if secret and secret.data.get("tls.crt") else b""
    if stored not in (b"", cluster_name.encode()):
        known = stored.decode(errors="replace")
        raise MusterError(
            f"{client.server} has joined as {known} already; run `muster unjoin {known}` and `muster uninstall agent`"
        )
    any_kind = present is not None and present.metadata.annotations.get(klusterlet.ANY_KIND) == "true"
    kept = {"spec": spec.namespace and {"namespace": spec.namespace}, "any_kind": any_kind}
    return {key: value for key, value in kept.items() if value}


def _is_hosted(obj: Any) -> bool:
    return bool(obj.spec and obj.spec.deploy_option and obj.spec.deploy_option.mode.endswith("Hosted"))


def _keeping_choices(manifests: Sequence[Json], present: Document | None) -> Sequence[Json]:
    """What someone has set on the operator's Deployment outlasts an upgrade."""
    for manifest in manifests:
        if present and manifest["kind"] == DEPLOYMENTS.kind:
            live, spec = present.json()["spec"], manifest["spec"]
            old, new = live["template"]["spec"], spec["template"]["spec"]
            spec["replicas"] = live.get("replicas") or 1
            chosen = {
                key: value for key, value in old["containers"][0].items() if key in ("args", "resources")
            }
            new["containers"][0] |= chosen
            if "imagePullSecrets" in old:
                new.setdefault("imagePullSecrets", old["imagePullSecrets"])
    return manifests
