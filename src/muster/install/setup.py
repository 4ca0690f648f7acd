"""Prepares an API server to be a hub, which can be repeated."""

import re
from collections.abc import Sequence
from functools import partial

from muster.api import builtin, node
from muster.api.cluster import CLUSTERS, HUB_NAMESPACE, SET_BINDINGS
from muster.api.meta import Json, Object
from muster.api.release import RELEASE_NAMESPACE
from muster.errors import MusterError
from muster.install import access, admission, conversion, crds, versions
from muster.install.ensure import ensure_namespace as ensure_namespace
from muster.install.ensure import install_crds as install_crds
from muster.install.ensure import until as until
from muster.install.managed import install_cluster as install_cluster
from muster.install.objects import apply_all
from muster.kube.client import Client
from muster.kube.errors import ApiError, NotFound
from muster.runtime.tasks import map_concurrently

MIN_HUB_VERSION = (1, 30)
HUB_NAMESPACES = tuple(dict.fromkeys([HUB_NAMESPACE, node.NAMESPACE, RELEASE_NAMESPACE]))


async def install_hub(client: Client, joinable_sets: Sequence[str] | None = None) -> None:
    """Returns once the CRDs are served and the admission rules are in force.

    `joinable_sets` are the cluster sets that a joining cluster may put itself in; None keeps them as they are.
    """
    await install_hub_api(client)
    await install_hub_access(client, joinable_sets)


async def install_hub_api(client: Client) -> list[str]:
    """The CRDs and admission rules. Returns the names of the CRDs that are newer than ours, and were left so."""
    await check_hub_version(client)
    await map_concurrently(partial(ensure_namespace, client), HUB_NAMESPACES)
    policies = admission.policies()
    await _install_policies(client, policies)
    newer = await install_crds(client, crds.HUB)
    await conversion.withdraw_if_unanswered(client)
    await map_concurrently(partial(_await_refusal, client), [policy for policy in policies if policy.refused])
    await apply_all(client, [release_binding()])
    return newer


async def install_hub_access(client: Client, joinable_sets: Sequence[str] | None = None) -> None:
    """This comes last: without the policies, a bootstrap identity could create its cluster already accepted."""
    if joinable_sets is None:
        joinable_sets = await joinable_sets_of(client)
    await client.apply(builtin.SERVICE_ACCOUNTS, access.bootstrap_account())
    await client.apply(builtin.CLUSTER_ROLES, access.bootstrap_role(joinable_sets))
    await client.apply(builtin.CLUSTER_ROLE_BINDINGS, access.bootstrap_binding())


async def install_manifests(client: Client, manifests: Sequence[Json]) -> None:
    """Applies a list from `operators`. A CRD in it is awaited, and never replaces a newer one."""
    known = {each.versions[0].full_name: each for each in [*crds.HUB, *crds.CLUSTER]}
    for manifest in manifests:
        if manifest["kind"] == builtin.CRDS.kind:
            await install_crds(client, [known[manifest["metadata"]["name"]]])
        else:
            await apply_all(client, [manifest])


def hub_manifests(joinable_sets: Sequence[str] = ()) -> list[Json]:
    """What `install_hub` writes, in the order to apply it in."""
    return [
        *map(builtin.NAMESPACES.body, HUB_NAMESPACES),
        *(versions.stamped(definition) for definition in crds.HUB),
        *(manifest for policy in admission.policies() for manifest in policy.manifests()),
        release_binding(),
        access.bootstrap_account(),
        access.bootstrap_role(joinable_sets),
        access.bootstrap_binding(),
    ]


def release_binding() -> Json:
    """Lets releases reach every cluster."""
    return SET_BINDINGS.body("global", RELEASE_NAMESPACE, spec={"clusterSet": "global"})


async def some_clusters(client: Client) -> str:
    """The first few names of a hub's clusters, for a message. It is empty if there are none."""
    try:
        names = [each.name for each in await client.list(CLUSTERS.seen_as(Object))]
    except NotFound:
        if await client.find(builtin.CRDS, CLUSTERS.full_name):
            raise
        return ""
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


async def require_hub(client: Client) -> None:
    """Raises a clear error if the server has not been made a hub."""
    if await client.find(builtin.CRDS, CLUSTERS.full_name) is None:
        raise MusterError(f"{client.server} is not a hub; make it one with `muster init`, or run `muster up`")


async def check_hub_version(client: Client) -> None:
    version = (await client.get_json("/version")).get("gitVersion", "")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < MIN_HUB_VERSION:
        raise MusterError(f"a hub needs Kubernetes 1.30 or later, and {client.server} runs {version}")


async def joinable_sets_of(client: Client) -> list[str]:
    role = await client.find(builtin.CLUSTER_ROLES, access.BOOTSTRAP_ROLE)
    rules = [
        rule for rule in (role and role.rules) or [] if "managedclustersets/join" in rule.get("resources", [])
    ]
    return [name for rule in rules for name in rule.get("resourceNames", [])]


async def _install_policies(client: Client, policies: Sequence[admission.Policy]) -> None:
    async def install(policy: admission.Policy) -> None:
        rules, binding = policy.manifests()
        await client.apply(builtin.POLICIES, rules)
        await client.apply(builtin.POLICY_BINDINGS, binding)

    await map_concurrently(install, policies)


async def _await_refusal(client: Client, policy: admission.Policy) -> None:
    async def refused() -> bool:
        try:
            await client.create(policy.resource, policy.refused, dryRun="All")
        except NotFound:
            return False
        except ApiError as error:  # A webhook of another hub program may answer first.
            return "denied request" in str(error) or "denied the request" in str(error)
        return False

    await until(refused, f"the admission policy {policy.name} is not in force")
