"""Renders one revision for any of its clusters.

helm runs on the facts that are known, and reveals what the chart looks up. Those objects are then asked of the
cluster's agent, and helm runs again unless all of them are absent, as it had assumed.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from muster.api.cluster import ManagedCluster
from muster.api.meta import Json
from muster.api.query import FactsQuestion, Lookup, QuerySpec, QueryStatus
from muster.api.reasons import release as reasons
from muster.errors import MusterError
from muster.formats import yaml
from muster.formats.packing import unpack
from muster.kube.discovery import Discovery
from muster.kube.errors import KubeError
from muster.manifests.compare import digest
from muster.manifests.kinds import resources_defined_by
from muster.manifests.manifest import Manifest
from muster.manifests.secrets import masked_message
from muster.releases.chart_inputs import ChartInputs, filled_in
from muster.releases.facts import ClusterFacts, HelmRecord, HelmRelease, LookupAnswer, ServedKind
from muster.releases.variants import Render, Variants
from muster.rendering.assembly import PackedRender, assemble, parse_output
from muster.rendering.endpoint import ClusterView
from muster.rendering.helm import Helm, HelmRequest, RenderFailed
from muster.rendering.sharing import Answers, SharedRuns
from muster.sources import chart as charts

MAX_RUNS = 10  # For one cluster. Each further run is for lookups that depend on the answers to earlier ones.
MAX_LOOKUPS = 500

Ask = Callable[[QuerySpec], Awaitable[QueryStatus]]


class AgentUnsupported(MusterError):
    reason = reasons.AGENT_UNSUPPORTED


@dataclass(frozen=True)
class Destination:
    """A cluster, and what it has of the release."""

    cluster: ManagedCluster
    ask: Ask | None  # None if its agent answers no questions.
    works: Sequence[str]
    helm_revision: int  # Of the last install, upgrade or rollback. 0 if the release is not installed.
    take_over: str = ""  # The namespace of helm's record, if the release takes that over.


@dataclass(frozen=True)
class ClusterRender:
    render: PackedRender
    helm_revision: int  # 1 is an install.
    helm_record: int = 0  # The last revision of helm's own record.
    is_helms: bool = False  # It is exactly what helm has installed, so there is nothing to upgrade.


@dataclass(frozen=True)
class _Run:
    """One run of helm."""

    lookups: tuple[Lookup, ...]
    looks_up: bool
    result: PackedRender | MusterError
    inputs: str = ""  # A hash of the chart and values, as helm records them.


class Renderer:
    """`kinds` is the hub's discovery. Whatever else it raises than RenderFailed and AgentUnsupported may pass."""

    def __init__(
        self, name: str, variants: Variants, helm: Helm, kinds: Discovery, hub_namespace: str = ""
    ) -> None:
        self._hub_namespace = hub_namespace
        self._name, self.variants, self._helm, self._kinds = name, variants, helm, kinds
        self._runs = SharedRuns[_Run]()
        self._likely_lookups: tuple[
            Lookup, ...
        ] = ()  # They are asked at once, which saves a question and a run.
        self._archive: bytes | None = None
        self._crds: dict[str, list[Manifest]] = {}
        self._crds_lock = asyncio.Lock()

    async def render(self, destination: Destination) -> ClusterRender:
        content, render = self.variants.content, self.variants.render(destination.cluster)
        namespace = content.namespace or destination.take_over
        question = FactsQuestion(self._name, namespace, list(destination.works), list(self._likely_lookups))
        question.helm_contents = bool(destination.take_over)
        facts = await self._facts(destination, question)
        record = facts.helm or HelmRecord(0, "")
        if destination.take_over and record.status.startswith("pending"):
            raise RenderFailed(
                f"helm's own release is {record.status}; let that end, or roll it back with helm"
            )
        revision = max(destination.helm_revision, record.revision) + 1
        # What a release has delivered since says more than a record of helm's that was never retired.
        earlier = None if destination.works else record.deployed
        if content.chart is None:
            return ClusterRender(
                await self._assemble(render, namespace, earlier=earlier), revision, record.revision
            )
        chart = filled_in(content.chart, render.values_files, render.values)
        if earlier and earlier.config and chart.values.from_helm and not chart.values.files:
            raise RenderFailed("helm has values here that the release lacks; apply again with --take-over")
        request = HelmRequest(
            self._name, namespace, chart, await self._archive_of(content.chart, chart), revision
        )
        answers = dict(zip(question.lookups, facts.lookups, strict=False))
        crds = await self._crds_of(request, render, facts)
        run = await self._settled_run(destination, question, request, render, facts, answers, crds, earlier)
        if isinstance(run.result, MusterError):
            message = masked_message(
                str(run.result), [_secret_values(chart), *(x.found for x in answers.values())]
            )
            raise RenderFailed(message[:2000], reason=run.result.reason)
        if earlier and run.inputs == digest(record.chart_digest, earlier.config or {}):
            same = await self._assemble(render, namespace, earlier, crds)
            return ClusterRender(same, record.revision, record.revision, is_helms=True)
        return ClusterRender(run.result, revision, record.revision)

    async def _facts(self, destination: Destination, question: FactsQuestion) -> ClusterFacts:
        chart = self.variants.content.chart
        if destination.ask and (chart or destination.take_over):
            return await _ask(destination.ask, question)
        if destination.take_over:
            raise AgentUnsupported("--take-over needs Muster's agent on the cluster")
        version = destination.cluster.status.version.kubernetes
        if chart and (not version or _asks_for_kinds(chart)):
            raise AgentUnsupported(
                "the chart asks which APIs the cluster serves, which only Muster's agent can tell"
            )
        major, minor, *_ = *version.removeprefix("v").split("."), ""
        return ClusterFacts(
            {"gitVersion": version, "major": major, "minor": minor}, [ServedKind("v1", "pods", "Pod", True)]
        )

    async def _settled_run(
        self,
        destination: Destination,
        question: FactsQuestion,
        request: HelmRequest,
        render: Render,
        facts: ClusterFacts,
        answers: dict[Lookup, LookupAnswer],
        crds: Sequence[Manifest],
        earlier: HelmRelease | None,
    ) -> _Run:
        """A run whose lookups all have the cluster's true answers. It adds those to `answers`."""
        served = {(kind.api_version, kind.resource) for kind in facts.kinds}
        # helm installs crds/ before it renders.
        brought = [
            ServedKind(resource.api_version, resource.plural, resource.kind, resource.namespaced)
            for resource in resources_defined_by(crd.body for crd in crds).values()
            if (resource.api_version, resource.plural) not in served
        ]
        key = digest(
            render.digest, request.revision, facts.version, facts.kinds, earlier and earlier.manifest
        )
        for _ in range(MAX_RUNS):
            view = ClusterView(facts.version, [*facts.kinds, *brought], answers)
            run = await self._run(key, request, render, view, crds, earlier)
            if run.looks_up and destination.ask is None:
                raise AgentUnsupported(
                    "the chart looks up objects on the cluster, which only Muster's agent can do"
                )
            if len(run.lookups) > MAX_LOOKUPS:
                raise RenderFailed(f"the chart makes more than {MAX_LOOKUPS} lookups, which is the limit")
            asked = [lookup for lookup in run.lookups if (lookup.api_version, lookup.resource) in served]
            self._likely_lookups = tuple(asked)
            if not destination.ask or not (missing := [lookup for lookup in asked if lookup not in answers]):
                return run
            found = (
                await _ask(destination.ask, replace(question, lookups=missing, lookups_only=True))
            ).lookups
            answers |= zip(missing, found, strict=True)
            if all(answer == LookupAnswer() for answer in found):
                return run
        raise RenderFailed(f"the chart still makes new lookups after {MAX_RUNS} renders, which is the limit")

    async def _run(
        self,
        key: str,
        request: HelmRequest,
        render: Render,
        view: ClusterView,
        crds: Sequence[Manifest],
        earlier: HelmRelease | None,
    ) -> _Run:
        answers: Answers = view.answers
        if run := self._runs.find(key, answers):
            return run
        async with self._helm.slot(self._hub_namespace):
            if run := self._runs.find(key, answers):  # Other clusters' runs have ended meanwhile.
                return run
            result: PackedRender | MusterError
            try:
                output = await self._helm.render(request, view)
                inputs = digest(output.chart_digest(), output.config or {}) if earlier else ""
                result = await self._assemble(render, request.namespace, output, crds, earlier)
            except RenderFailed as error:
                result, inputs = error, ""
            run = _Run(tuple(view.asked), view.looks_up, result, inputs)
            self._runs.add(
                key,
                run.lookups,
                answers,
                result.packed.digest if isinstance(result, PackedRender) else str(result),
                run,
            )
            return run

    async def _assemble(
        self,
        render: Render,
        namespace: str,
        output: HelmRelease | None = None,
        crds: Sequence[Manifest] = (),
        earlier: HelmRelease | None = None,
    ) -> PackedRender:
        with _as_render_failure():
            return await assemble(self.variants, render, self._kinds, namespace, output, crds, earlier)

    async def _archive_of(self, original: ChartInputs, chart: ChartInputs) -> bytes:
        if self._archive is None:
            if not chart.skip_schema_validation:
                with _as_render_failure():
                    await asyncio.to_thread(charts.check_self_contained, original.files)
            self._archive = await asyncio.to_thread(charts.write_archive, original.files)
        if chart.files is original.files:
            return self._archive
        return await asyncio.to_thread(charts.write_archive, chart.files)  # Its own values have placeholders.

    async def _crds_of(self, request: HelmRequest, render: Render, facts: ClusterFacts) -> list[Manifest]:
        if not (paths := charts.crd_paths(request.chart.files)):
            return []
        # Values matter only in that they enable subcharts.
        key = render.digest if any(path.startswith("charts/") for path in paths) else ""
        async with self._crds_lock:
            if key not in self._crds:
                archive = await asyncio.to_thread(
                    charts.write_archive, charts.without_templates(request.chart.files)
                )
                bare = HelmRequest(
                    request.name,
                    request.namespace,
                    replace(request.chart, skip_schema_validation=True),
                    archive,
                )
                async with self._helm.slot(self._hub_namespace):
                    text = await self._helm.crds(bare, ClusterView(facts.version, [], {}))
                if (same := digest(text)) not in self._crds:
                    with _as_render_failure():
                        self._crds[same] = await parse_output(text, "the chart's crds")
                self._crds[key] = self._crds[same]
            return self._crds[key]


@contextmanager
def _as_render_failure() -> Iterator[None]:
    try:
        yield
    except KubeError:
        raise
    except MusterError as error:
        raise RenderFailed(str(error), reason=error.reason) from None


async def _ask(ask: Ask, question: FactsQuestion) -> ClusterFacts:
    facts = unpack((await ask(QuerySpec(facts=question))).facts, ClusterFacts, "the agent's answer")
    if len(facts.lookups) != len(question.lookups):
        raise MusterError("the agent's answer is incomplete")
    return facts


def _asks_for_kinds(chart: ChartInputs) -> bool:
    values = chart.values
    texts = [content for path, content in chart.files.items() if not path.lower().endswith(".md")]
    texts += [file.data or b"" for file in (*values.files, *values.file_settings)]
    texts += [setting.encode() for setting in (*values.settings, *values.string_settings)]
    return any(map(charts.uses_api_versions, texts))


def _secret_values(chart: ChartInputs) -> Json:
    """The values that come from Secrets, in a shape that is masked. helm's messages can quote them."""
    files = [file.data or b"" for file in chart.values.files if file.origin == "secret"]
    return {"stringData": [value for data in files for _, value in yaml.load_all(data, "values")]}
