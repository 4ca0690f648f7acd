"""The base of every typed resource, and the parts of Kubernetes' metadata that Muster reads.

A model may leave fields out, so an existing object is patched and never written back from its model.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, Any, Generic, Literal, TypeVar
from urllib.parse import quote

import msgspec

from muster.errors import MusterError

Json = dict[str, Any]

DNS_LABEL = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
_NUMBER = r"(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))"


class Doc:
    """A field's description and OpenAPI constraints. The API server enforces them; decoding does not."""

    def __init__(self, text: str = "", /, **schema: Any) -> None:
        self.text = text
        self.schema = schema


Int32 = Annotated[int, Doc(format="int32")]
Int64 = Annotated[int, Doc(format="int64")]
Time = Annotated[str, Doc(format="date-time")]
Duration = Annotated[str, Doc(pattern=r"^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$")]
Base64 = Annotated[str, Doc(format="byte")]
Quantity = Annotated[
    int | str, Doc(pattern=rf"^(\+|-)?{_NUMBER}(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?{_NUMBER}))?$")
]
Name = Annotated[str, Doc("The object's name.")]
ObjectNamespace = Annotated[str, Doc("The object's namespace; empty if it is cluster-scoped.")]
Group = Annotated[str, Doc("The API group; empty for the core group.")]
Version = Annotated[str, Doc("The API version, without the group.")]
Plural = Annotated[str, Doc("The resource's plural name, such as deployments.")]


class Model(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    pass


# Caches hold the same few strings thousands of times. This keeps one copy of each, and unlike `sys.intern` it
# releases them again on every Python version.
interned: Callable[[str], str] = lru_cache(maxsize=2048)(str)


class OwnerReference(Model):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False

    def __post_init__(self) -> None:
        self.api_version, self.kind = interned(self.api_version), interned(self.kind)
        self.name, self.uid = interned(self.name), interned(self.uid)


class ObjectMeta(Model):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: list[str] = []
    owner_references: list[OwnerReference] = []

    def __post_init__(self) -> None:
        self.namespace = interned(self.namespace)
        if self.finalizers:
            self.finalizers = [*map(interned, self.finalizers)]


class Object(Model):
    """Any API object, read as metadata only."""

    metadata: ObjectMeta

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def key(self) -> str:
        return object_key(self.metadata.name, self.metadata.namespace)

    @property
    def deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def spec_version(self) -> tuple[str, int]:
        """It changes with the spec, and when a deletion begins."""
        return self.metadata.uid, self.metadata.generation


class Document(Object):
    """A complete object of any kind. It is kept as JSON text, which is far smaller, until `json` is called."""

    text: bytes = b""

    def json(self) -> Json:
        """A fresh copy, which the caller may change."""
        body: Json = msgspec.json.decode(self.text)
        return body


def object_key(name: str, namespace: str = "") -> str:
    return f"{namespace}/{name}" if namespace else name


def split_key(key: str) -> tuple[str, str]:
    """The name and namespace in a key, in the order that the client takes them."""
    namespace, _, name = key.rpartition("/")
    return name, namespace


Status = Literal["True", "False", "Unknown"]


class Condition(Model):
    """One aspect of an object's state."""

    type: Annotated[str, Doc("The condition's type, in CamelCase.", maxLength=316)]
    status: Annotated[Status, Doc("True, False or Unknown.")]
    reason: Annotated[
        str,
        Doc(
            "Why the condition has this status, as a CamelCase identifier for programs.",
            minLength=1,
            maxLength=1024,
        ),
    ]
    message: Annotated[str, Doc("A human-readable explanation.", maxLength=32768)]
    last_transition_time: Annotated[Time, Doc("When the status last changed.", required=True)] = ""
    observed_generation: Annotated[
        Int64, Doc("The metadata.generation that this condition describes.", minimum=0)
    ] = 0

    def __post_init__(self) -> None:
        self.type, self.reason, self.message = (
            interned(self.type),
            interned(self.reason),
            interned(self.message),
        )
        self.last_transition_time = interned(self.last_transition_time)


Conditions = Annotated[list[Condition], Doc("The conditions that describe the current state.", keys=["type"])]
UnkeyedConditions = Annotated[list[Condition], Doc("The conditions that describe the current state.")]


class Requirement(Model):
    """A requirement on one key."""

    key: Annotated[str, Doc("The key that the requirement applies to.")]
    operator: Annotated[str, Doc("In, NotIn, Exists or DoesNotExist.")]
    values: Annotated[list[str], Doc("The values, for In and NotIn.", atomic=True)] = []


class LabelSelector(Model):
    """Selects objects by their labels. All requirements must be met; an empty selector matches everything."""

    match_labels: Annotated[dict[str, str], Doc("Labels that must have these values.")] = {}
    match_expressions: Annotated[
        list[Requirement], Doc("Requirements that must all be met.", atomic=True)
    ] = []


T = TypeVar("T", bound=Object)
View = TypeVar("View", bound=Object)


@dataclass(frozen=True)
class Resource(Generic[T]):
    """A collection in the API, and the model that its objects are read as."""

    group: str
    version: str
    plural: str
    kind: str
    model: type[T]
    namespaced: bool = True

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def full_name(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def seen_as(self, model: type[View]) -> "Resource[View]":
        """The same collection decoded with another model, such as a smaller one for a large cache."""
        return replace(self, model=model)  # type: ignore[arg-type, return-value]

    def path(self, name: str | None = None, namespace: str = "", subresource: str = "") -> str:
        path = api_root(self.api_version)
        if namespace and self.namespaced:
            path += f"/namespaces/{_segment(namespace)}"
        path += f"/{self.plural}"
        if name is not None:
            path += f"/{_segment(name)}"
        return f"{path}/{subresource}" if subresource else path

    def decode(self, text: bytes) -> T:
        obj = _decoder(self.model)(text)
        if isinstance(obj, Document):
            obj.text = text
        return obj

    def body(self, name: str, namespace: str = "", metadata: Json | None = None, **fields: Any) -> Json:
        """A new object of this kind."""
        meta = {"name": name, **({"namespace": namespace} if namespace else {}), **(metadata or {})}
        return {"apiVersion": self.api_version, "kind": self.kind, "metadata": meta, **fields}


def api_root(api_version: str) -> str:
    group, _, version = api_version.rpartition("/")
    return f"/apis/{_segment(group)}/{_segment(version)}" if group else f"/api/{_segment(version)}"


def _segment(name: str) -> str:
    # An empty name or a dot would address the whole collection, which a DELETE would empty.
    if name in ("", ".", "..") or "/" in name or "%" in name:
        raise MusterError(f"{name!r} is not a valid name in Kubernetes")
    return quote(name, safe=":")


_decoders: dict[type, Callable[[bytes], Any]] = {}


def _decoder(model: type[T]) -> Callable[[bytes], T]:
    if model not in _decoders:
        if issubclass(model, Document):  # The object's own fields must not be taken for `text`.
            _decoders[model] = lambda text: model(_decoder(Object)(text).metadata)
        else:
            _decoders[model] = msgspec.json.Decoder(model).decode
    return _decoders[model]
