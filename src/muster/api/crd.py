"""Turns typed models into CustomResourceDefinitions.

A field without a Python default is required. A default other than an empty value becomes the API server's
default too. `Doc` adds the rest: OpenAPI keywords, and the shorthands in `_keywords`.
"""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

import msgspec

from muster.api.meta import Doc, Json, Resource

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}


class Column(NamedTuple):
    """A column of `kubectl get`."""

    name: str
    path: str
    type: str = "string"
    wide: bool = False


def condition_column(name: str, type: str, part: str = "status", wide: bool = False) -> Column:
    return Column(name, f'.status.conditions[?(@.type=="{type}")].{part}', wide=wide)


@dataclass(frozen=True)
class Definition:
    """A CRD. Its first version is the storage version."""

    versions: Sequence[Resource[Any]]
    short_names: Sequence[str] = ()
    columns: Sequence[Column] = ()
    annotations: Json = field(default_factory=dict)

    def manifest(self) -> Json:
        """The CRD, without empty values. The server drops those, and Helm and GitOps tools would see a difference."""
        stored = self.versions[0]
        names = {"plural": stored.plural, "singular": stored.kind.lower(), "kind": stored.kind}
        return {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": stored.full_name, "annotations": self.annotations},
            "spec": {
                "group": stored.group,
                "scope": "Namespaced" if stored.namespaced else "Cluster",
                "names": names | ({"shortNames": list(self.short_names)} if self.short_names else {}),
                "versions": [self._version(resource) for resource in self.versions],
            },
        }

    def _version(self, resource: Resource[Any]) -> Json:
        schema = schema_of(resource.model)
        schema["properties"] |= {
            "apiVersion": {"type": "string", "description": "The group and version of this object's schema."},
            "kind": {"type": "string", "description": "The kind of this object."},
        }
        columns = [*self.columns, Column("Age", ".metadata.creationTimestamp", "date")]
        return {
            "name": resource.version,
            "served": True,
            "storage": resource is self.versions[0],
            "schema": {"openAPIV3Schema": schema},
            "subresources": {"status": {}} if "status" in schema["properties"] else {},
            "additionalPrinterColumns": [
                {"name": column.name, "type": column.type, "jsonPath": column.path}
                | ({"priority": 1} if column.wide else {})
                for column in columns
            ],
        }


def schema_of(hint: Any) -> Json:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        schema = schema_of(arguments[0])
        for doc in arguments[1:]:
            schema |= _keywords(doc)
        return schema
    if origin in (Union, UnionType):
        choices = [choice for choice in arguments if choice is not NoneType]
        if len(choices) == 1:
            return schema_of(choices[0])
        return {"anyOf": [{"type": "integer"}, {"type": "string"}], "x-kubernetes-int-or-string": True}
    if origin is Literal:
        return {"type": "string", "enum": list(arguments)}
    if origin is list:
        return {"type": "array", "items": schema_of(arguments[0])}
    if hint is msgspec.Raw or (origin is dict and arguments[1] is Any):
        return {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    if origin is dict:
        return {"type": "object", "additionalProperties": schema_of(arguments[1])}
    if hint is bytes:
        return {"type": "string", "format": "byte"}
    if hint in _SCALARS:
        return {"type": _SCALARS[hint]}
    return _object_schema(hint)


def _object_schema(model: type[msgspec.Struct]) -> Json:
    hints = get_type_hints(model, include_extras=True)
    properties: Json = {}
    required = []
    for model_field in msgspec.structs.fields(model):
        if model_field.name == "metadata":
            properties["metadata"] = {"type": "object"}
            continue
        schema = properties[model_field.encode_name] = schema_of(hints[model_field.name])
        if schema.pop("x-required", model_field.required):
            required.append(model_field.encode_name)
        if model_field.default is not msgspec.NODEFAULT and model_field.default:
            schema["default"] = model_field.default
    description = " ".join(inspect.cleandoc(model.__doc__ or "").split())
    schema = {"type": "object", "description": description, "properties": properties}
    return schema | ({"required": required} if required else {})


def _keywords(doc: Doc) -> Json:
    keywords: Json = {"description": doc.text} if doc.text else {}
    for name, value in doc.schema.items():
        match name:
            case "keys":
                keywords |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": value}
            case "atomic":
                keywords["x-kubernetes-list-type"] = "atomic"
            case "embedded":
                keywords["x-kubernetes-embedded-resource"] = True
            case "required":
                keywords["x-required"] = value
            case "rules":
                rules = [{"rule": rule, "message": message} for rule, message in value.items()]
                keywords["x-kubernetes-validations"] = rules
            case _:
                keywords[name] = value
    return keywords
