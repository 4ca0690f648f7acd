"""Answers the questions that are put to this cluster through the hub. It changes nothing on the cluster."""

from muster.agent.optional_informer import OptionalInformer
from muster.agent.queries.controller import QueryController
from muster.agent.settings import AgentSettings
from muster.agent.work.applied_work import AppliedWorks
from muster.agent.work.executor import ExecutorChecker, named_works, with_executor_of
from muster.api.query import QUERIES, QuerySpec, QueryStatus
from muster.api.work import WORKS, hub_hash
from muster.runtime.manager import Manager
from muster.runtime.tasks import race
from muster.works.sealing import PrivateKeys


async def run(
    hub: Manager, cluster: Manager, agent_id: str, keys: PrivateKeys, settings: AgentSettings
) -> None:
    """Shares the caches of the work agent, which runs both managers.

    The queries' own cache is not the manager's, so that a hub without them leaves the agent ready.
    """
    name = settings.cluster_name
    works = hub.informers.of(WORKS, name)
    applied_works = AppliedWorks(cluster, hub_hash(hub.client.server), agent_id)

    async def answer(spec: QuerySpec) -> QueryStatus:
        # Imported here, so that an agent which is never asked stays small.
        if spec.diff:
            from muster.agent.queries.diff import DiffAnswerer

            return QueryStatus(
                "Answered", diff=await DiffAnswerer(works, applied_works, keys).answer(spec.diff, spec.team)
            )
        if spec.facts:
            from muster.agent.queries.facts import packed_facts

            own = with_executor_of(named_works(works, spec.facts.works, spec.team), spec.team)
            executor = ExecutorChecker(cluster.client, own, works)
            return QueryStatus("Answered", facts=await packed_facts(cluster.client, spec.facts, executor))
        return QueryStatus("Failed", "it does not know this kind of question")

    queries = OptionalInformer(hub.client, QUERIES, name)
    controller = QueryController(queries, answer)
    controller.needs(applied_works.informer)
    # The hub grants both kinds at once, when it accepts the cluster.
    await controller.needs(works).synced.wait()
    await race(queries.run(), controller.run())
