"""Makes an API server a hub. Every step is idempotent."""

import re
from collections.abc import Sequence
from functools import partial

from muster.api import builtin, node
from muster.api.cluster import ACCOUNTS_NAMESPACE, CLUSTERS, HUB_NAMESPACE, SET_BINDINGS
from muster.api.meta import Json, Object
from muster.api.release import RELEASE_NAMESPACE
from muster.api.team import TEAMS_NAMESPACE
from muster.errors import MusterError
from muster.install import admission, cluster_rbac, conversion, crds, gateway, team_rbac, versions
from muster.install.admission_probe import ProbeResult, probe_policy
from muster.install.ensure import ensure_namespace, install_crds, wait_until
from muster.install.objects import apply_all
from muster.kube.client import Client
from muster.kube.errors import NotFound
from muster.runtime.tasks import map_concurrently
from muster.text import listed

MIN_HUB_VERSION = (1, 30)
HUB_NAMESPACES = tuple(
    dict.fromkeys([HUB_NAMESPACE, node.NAMESPACE, RELEASE_NAMESPACE, ACCOUNTS_NAMESPACE, TEAMS_NAMESPACE])
)


async def install_hub(client: Client, joinable_sets: Sequence[str] | None = None) -> None:
    """Installs a hub's API and RBAC. Returns once the CRDs are served and the admission policies are enforced.

    `joinable_sets` are the cluster sets that a joining cluster may join; None keeps them as they are.
    """
    await install_hub_api(client)
    await install_hub_access(client, joinable_sets)


async def install_hub_api(client: Client) -> list[str]:
    """Installs the CRDs and admission policies. Returns the names of newer CRDs, which are left unchanged."""
    await check_hub_version(client)
    await map_concurrently(partial(ensure_namespace, client), HUB_NAMESPACES)
    policies = admission.policies()
    await _install_policies(client, policies)
    newer = await install_crds(client, crds.HUB)
    await conversion.disable_beta_if_failing(client)
    await map_concurrently(
        partial(_wait_until_enforced, client), [policy for policy in policies if policy.probe]
    )
    await apply_all(client, [release_binding()])
    return newer


async def install_hub_access(client: Client, joinable_sets: Sequence[str] | None = None) -> None:
    """Installs the RBAC that the policies confine. Call it last, or a joining cluster could accept itself."""
    if joinable_sets is None:
        joinable_sets = await joinable_sets_of(client)
    await client.apply(builtin.SERVICE_ACCOUNTS, cluster_rbac.bootstrap_account())
    await client.apply(builtin.CLUSTER_ROLES, cluster_rbac.bootstrap_role(joinable_sets))
    await client.apply(builtin.CLUSTER_ROLE_BINDINGS, cluster_rbac.bootstrap_binding())
    await apply_all(
        client,
        [
            *cluster_rbac.token_access(),
            *team_rbac.roles(),
            *gateway.public_access(),
            *cluster_rbac.content_access(),
        ],
    )


async def install_manifests(client: Client, manifests: Sequence[Json]) -> None:
    """Applies manifests from `install.operators`. It waits for a CRD, and never replaces a newer one."""
    known = {crd.versions[0].full_name: crd for crd in [*crds.HUB, *crds.CLUSTER]}
    for manifest in manifests:
        if manifest["kind"] == builtin.CRDS.kind:
            await install_crds(client, [known[manifest["metadata"]["name"]]])
        else:
            await apply_all(client, [manifest])


def hub_manifests(joinable_sets: Sequence[str] = ()) -> list[Json]:
    """The manifests that `install_hub` writes, in apply order."""
    return [
        *map(builtin.NAMESPACES.body, HUB_NAMESPACES),
        *(versions.annotated_manifest(definition) for definition in crds.HUB),
        *(manifest for policy in admission.policies() for manifest in policy.manifests()),
        release_binding(),
        cluster_rbac.bootstrap_account(),
        cluster_rbac.bootstrap_role(joinable_sets),
        cluster_rbac.bootstrap_binding(),
        *cluster_rbac.token_access(),
        *team_rbac.roles(),
        *gateway.public_access(),
        *cluster_rbac.content_access(),
    ]


def release_binding() -> Json:
    """The ManagedClusterSetBinding that lets releases target every cluster."""
    return SET_BINDINGS.body("global", RELEASE_NAMESPACE, spec={"clusterSet": "global"})


async def list_cluster_names(client: Client) -> str:
    """Names a hub's first few clusters, for a message. It is empty if there are none."""
    try:
        names = [cluster.name for cluster in await client.list(CLUSTERS.seen_as(Object))]
    except NotFound:
        if await client.find(builtin.CRDS, CLUSTERS.full_name):
            raise
        return ""
    return listed(names)


async def require_hub(client: Client) -> None:
    """Raises a clear error if the server has not been made a hub."""
    if await client.find(builtin.CRDS, CLUSTERS.full_name) is None:
        raise MusterError(f"{client.server} is not a hub; make it one with `muster init`, or run `muster up`")


async def check_hub_version(client: Client) -> None:
    version = (await client.get_json("/version")).get("gitVersion", "")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < MIN_HUB_VERSION:
        raise MusterError(f"a hub needs Kubernetes 1.30 or later, and {client.server} runs {version}")


async def joinable_sets_of(client: Client) -> list[str]:
    role = await client.find(builtin.CLUSTER_ROLES, cluster_rbac.BOOTSTRAP_ROLE)
    rules = [
        rule for rule in (role and role.rules) or [] if "managedclustersets/join" in rule.get("resources", [])
    ]
    return [name for rule in rules for name in rule.get("resourceNames", [])]


async def _install_policies(client: Client, policies: Sequence[admission.Policy]) -> None:
    async def install(policy: admission.Policy) -> None:
        rules, binding = policy.manifests()
        await client.apply(builtin.ADMISSION_POLICIES, rules)
        await client.apply(builtin.ADMISSION_POLICY_BINDINGS, binding)

    await map_concurrently(install, policies)


async def _wait_until_enforced(client: Client, policy: admission.Policy) -> None:
    async def denies() -> bool:
        # A webhook of OCM's may answer first, and then the hub is protected as well.
        return await probe_policy(client, policy) is not ProbeResult.NOT_DENIED

    await wait_until(denies, f"the admission policy {policy.name} is not enforced")
