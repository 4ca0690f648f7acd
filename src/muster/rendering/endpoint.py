"""What helm takes for the cluster: a read-only server on loopback that answers from the cluster's facts.

helm never waits for a cluster. An object that has not been asked about yet is reported as absent, and noted.
"""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import msgspec
from aiohttp import web

from muster.api.meta import Json
from muster.api.query import Lookup
from muster.releases.facts import LookupAnswer, ServedKind

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


@dataclass
class ClusterView:
    """One run of helm's view of a cluster."""

    version: Mapping[str, str]
    kinds: Sequence[ServedKind]
    answers: Mapping[Lookup, LookupAnswer]
    asked: dict[Lookup, None] = field(default_factory=dict)  # In order.
    looks_up: bool = False  # It has begun a lookup, even if of a kind that is not served.


class FactsEndpoint:
    def __init__(self) -> None:
        self.port = 0
        self._views: dict[str, ClusterView] = {}
        self._runner: web.ServerRunner | None = None

    async def start(self) -> None:
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.port = self._runner.addresses[0][1]

    async def close(self) -> None:
        if self._runner:
            await self._runner.cleanup()

    @contextmanager
    def serving(self, view: ClusterView) -> Iterator[str]:
        """Yields the server's address for this view. Its path is the only credential, so keep it private."""
        token = secrets.token_hex(16)
        self._views[token] = view
        try:
            yield f"http://127.0.0.1:{self.port}/{token}"
        finally:
            del self._views[token]

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        token, *path = request.url.parts[1:] or ("",)
        if (view := self._views.get(token)) is None or request.method != "GET":
            return _failure(403, "Forbidden", "this server only answers a render")
        match path:
            case ["version"]:
                return _json(view.version)
            case ["api" | "apis" as root]:
                return _json(_discovery(view.kinds, core=root == "api"), _DISCOVERY)
            case ["api", version, *rest]:
                return _in_group(view, version, rest)
            case ["apis", group, version, *rest]:
                return _in_group(view, f"{group}/{version}", rest)
        return _not_found()


def _in_group(view: ClusterView, api_version: str, path: Sequence[str]) -> web.Response:
    """Only `lookup` comes here. helm's memory driver makes it skip its own reads."""
    view.looks_up = True
    kinds = [kind for kind in view.kinds if kind.api_version == api_version]
    match path:
        case [] if kinds:
            resources = [
                {"name": kind.resource, "kind": kind.kind, "namespaced": kind.namespaced} for kind in kinds
            ]
            return _json({"kind": "APIResourceList", "groupVersion": api_version, "resources": resources})
        case ["namespaces", namespace, resource, *name] if len(name) < 2:
            lookup = Lookup(api_version, resource, namespace, "".join(name))
        case [resource, *name] if len(name) < 2:
            lookup = Lookup(api_version, resource, "", "".join(name))
        case _:
            return _not_found()
    if not any(kind.resource == resource and "/" not in resource for kind in kinds):
        return _not_found()
    view.asked[lookup] = None
    answer = view.answers.get(lookup) or LookupAnswer()
    if answer.denial:
        return _failure(403, "Forbidden", answer.denial)
    return _not_found() if answer.found is None else _json(answer.found)


def _discovery(kinds: Sequence[ServedKind], *, core: bool) -> Json:
    groups: dict[str, dict[str, list[Json]]] = {}
    for kind in kinds:
        group, _, version = kind.api_version.rpartition("/")
        if core != bool(group):
            entry = {
                "resource": kind.resource,
                "responseKind": {"group": group, "version": version, "kind": kind.kind},
                "scope": "Namespaced" if kind.namespaced else "Cluster",
                "verbs": ["get", "list"],
            }
            groups.setdefault(group, {}).setdefault(version, []).append(entry)
    items = [
        {
            "metadata": {"name": group},
            "versions": [{"version": version, "resources": found} for version, found in versions.items()],
        }
        for group, versions in groups.items()
    ]
    return {"apiVersion": "apidiscovery.k8s.io/v2", "kind": "APIGroupDiscoveryList", "items": items}


def _json(body: object, content_type: str = "application/json", status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, headers={"Content-Type": content_type})


def _not_found() -> web.Response:
    return _failure(404, "NotFound", "the server could not find the requested resource")


def _failure(code: int, reason: str, message: str) -> web.Response:
    status = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code}
    return _json(status | {"reason": reason, "message": message}, status=code)
