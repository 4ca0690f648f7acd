"""Answers what a chart's render has to know of this cluster. A fact that is in doubt is an error, never a gap."""

from msgspec.structs import replace

from muster.agent.work.executor import ExecutorChecker, ExecutorDenied
from muster.agent.work.resolver import ObjectRef
from muster.api.builtin import SECRETS
from muster.api.meta import Document, Object, Resource, api_root
from muster.api.query import FactsQuestion, Lookup
from muster.errors import MusterError
from muster.formats.packing import pack
from muster.kube.absence import find_strictly
from muster.kube.client import Client
from muster.kube.errors import ApiError, Forbidden
from muster.releases.facts import (
    ClusterFacts,
    HelmRecord,
    LookupAnswer,
    ServedKind,
    helm_revision_of,
    helm_selector,
    read_helm_secret,
)
from muster.runtime.tasks import map_concurrently

CONCURRENT_READS = 4  # Most of the client's connections stay free for works.
MAX_LISTED_OBJECTS = 5000
_API_SERVICES = Resource("apiregistration.k8s.io", "v1", "apiservices", "APIService", Document, False)


async def packed_facts(client: Client, question: FactsQuestion, executor: ExecutorChecker) -> bytes:
    facts = ClusterFacts()
    await client.request("GET", "/readyz")  # A server that is starting lists only some of its kinds.
    if not question.lookups_only:
        version = await client.get_json("/version")
        facts.version = {key: version.get(key, "") for key in ("gitVersion", "major", "minor")}
        facts.kinds = await _served_kinds(client)
        facts.helm = await _helm_record(client, executor, question)
    served = {(kind.api_version, kind.resource) for kind in facts.kinds}

    async def look_up(lookup: Lookup) -> LookupAnswer:
        # The first question repeats the lookups of other clusters, whose kinds this one may not have.
        if question.lookups_only or (lookup.api_version, lookup.resource) in served:
            return await _look_up(executor, lookup)
        return LookupAnswer()

    facts.lookups = await map_concurrently(look_up, question.lookups, CONCURRENT_READS)
    return pack(facts, "the objects that the chart looks up")


async def _served_kinds(client: Client) -> list[ServedKind]:
    async def read(api_version: str) -> list[ServedKind]:
        try:
            entries = (await client.get_json(api_root(api_version))).get("resources") or []
        except ApiError:
            if await _is_aggregated(client, api_version):  # helm leaves out such an API while it is down.
                return []
            raise
        return [
            ServedKind(api_version, entry["name"], entry["kind"], entry["namespaced"]) for entry in entries
        ]

    groups = (await client.get_json("/apis"))["groups"]
    versions = ["v1", *(version["groupVersion"] for group in groups for version in group["versions"])]
    return sorted(
        kind for kinds in await map_concurrently(read, versions, CONCURRENT_READS) for kind in kinds
    )


async def _is_aggregated(client: Client, api_version: str) -> bool:
    group, _, version = api_version.rpartition("/")
    service = await client.find(_API_SERVICES, f"{version}.{group}")
    return service is not None and bool(service.json()["spec"].get("service"))


async def _look_up(executor: ExecutorChecker, lookup: Lookup) -> LookupAnswer:
    client = executor.client
    group, _, version = lookup.api_version.rpartition("/")
    resource = Resource(group, version, lookup.resource, "", Document)
    if not lookup.resource.replace("-", "").isalnum():  # A subresource, such as a proxy, is no object.
        raise MusterError(f"{lookup.resource!r} is not a resource")
    try:
        ref = ObjectRef(group, lookup.resource, lookup.namespace, lookup.name)
        await executor.check(ref, version, "get" if lookup.name else "list")
        if lookup.name:
            document = await find_strictly(client, resource, lookup.name, lookup.namespace)
            return LookupAnswer(document.json() if document else None)
        found = await client.get_json(resource.path(None, lookup.namespace), limit=MAX_LISTED_OBJECTS)
    except (Forbidden, ExecutorDenied) as error:
        return LookupAnswer(denial=str(error))
    if found["metadata"].get("continue"):
        return LookupAnswer(denial=f"a lookup may list at most {MAX_LISTED_OBJECTS:,} objects")
    return LookupAnswer(found | {"metadata": {}})  # Its resourceVersion would make equal clusters differ.


async def _helm_record(
    client: Client, executor: ExecutorChecker, question: FactsQuestion
) -> HelmRecord | None:
    namespace = question.namespace
    if not executor.reaches(ObjectRef("", SECRETS.plural, namespace, "")):
        return None
    heads = await client.list(SECRETS.seen_as(Object), namespace, labels=helm_selector(question.release))
    last = max(heads, key=helm_revision_of, default=None)
    if last is None or (status := last.metadata.labels.get("status", "")) == "uninstalled":
        return None
    record = HelmRecord(helm_revision_of(last), status)
    if question.helm_contents:
        deployed = [head for head in heads if head.metadata.labels.get("status") == "deployed"]
        name = max(deployed, key=helm_revision_of, default=last).name
        await executor.check(ObjectRef("", SECRETS.plural, namespace, name), SECRETS.version, "get")
        release = read_helm_secret(await client.get(SECRETS, name, namespace))
        record.deployed, record.chart_digest = replace(release, chart={}), release.chart_digest()
    return record
