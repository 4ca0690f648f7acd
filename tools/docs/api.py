"""Generates the API reference from the CRDs: an index, and one page for each kind."""

import json
from collections.abc import Iterator

from muster.api.meta import Json
from muster.install import crds
from tools.docs.markdown import anchor, document, prose, table

_INTRODUCTION = (
    "These pages are generated from Muster's CRDs. `kubectl explain KIND` prints the same descriptions.\n"
    "Kinds in `fleet.muster.dev` are Muster's own. The others have the schemas of Open Cluster Management v1.3.1.\n"
    "[Reasons](../reasons.md) lists the values of a condition's `reason`."
)
_STANDARD_FIELDS = "apiVersion", "kind", "metadata"
_CONSTRAINTS = {
    "default": "Default",
    "minimum": "Minimum",
    "maximum": "Maximum",
    "minLength": "Minimum length",
    "maxLength": "Maximum length",
    "minItems": "Minimum items",
    "maxItems": "Maximum items",
    "pattern": "Pattern",
}


def pages() -> dict[str, str]:
    """The text of each page, by its file name."""
    texts, index = {}, ["# API reference", _INTRODUCTION]
    for place, definitions in (("the hub", crds.HUB), ("a managed cluster", crds.CLUSTER)):
        rows = []
        for spec in sorted(
            (definition.manifest()["spec"] for definition in definitions), key=_group_and_kind
        ):
            group, kind = _group_and_kind(spec)
            name = f"{kind.lower()}.md"
            texts[name] = document(_kind_page(spec))
            rows.append(
                (f"[{kind}]({name})", f"`{group}`", prose(_schema(spec["versions"][0])["description"]))
            )
        index += [f"## On {place}", table(["Kind", "Group", "Description"], rows)]
    return texts | {"README.md": document(index)}


def _group_and_kind(spec: Json) -> tuple[str, str]:
    return spec["group"], spec["names"]["kind"]


def _schema(version: Json) -> Json:
    schema: Json = version["schema"]["openAPIV3Schema"]
    return schema


def _kind_page(spec: Json) -> Iterator[str]:
    names = spec["names"]
    yield f"# {names['kind']}"
    yield prose(_schema(spec["versions"][0])["description"])
    resource_names = ", ".join(f"`{name}`" for name in [names["plural"], *names.get("shortNames", [])])
    yield table(["Group", "Scope", "Resource names"], [(f"`{spec['group']}`", spec["scope"], resource_names)])
    sections = _ObjectSections()
    for version in spec["versions"]:
        yield f"## {version['name']}"
        schema = _schema(version)
        fields = {name: field for name, field in schema["properties"].items() if name not in _STANDARD_FIELDS}
        if len(spec["versions"]) > 1:
            yield "This version is stored." if version["storage"] else "This version is served by conversion."
        suffix = "" if version["storage"] else f" ({version['name']})"
        yield from sections.of(schema | {"properties": fields}, "", suffix)


class _ObjectSections:
    """Gives each nested object of a page a table of its fields. A repeated object links to its first table."""

    def __init__(self) -> None:
        self._headings: dict[str, str] = {}  # By the object's fields, as JSON.

    def of(self, schema: Json, path: str, suffix: str) -> Iterator[str]:
        rows, nested = [], []
        for name, field in schema["properties"].items():
            element, step = _element(field)
            type_name = _type_name(field)
            if element.get("properties"):
                key = json.dumps([element["properties"], element.get("required")], sort_keys=True)
                if key not in self._headings:
                    element_path = f"{path}.{name}{step}".removeprefix(".")
                    self._headings[key] = f"`{element_path}`{suffix}"
                    nested.append((self._headings[key], element, element_path))
                type_name = f"[{type_name}](#{anchor(self._headings[key])})"
            rows.append((f"`{name}`", type_name, _description(field, name in schema.get("required", []))))
        yield table(["Field", "Type", "Description"], rows)
        if not path:  # The rules of a nested object are in its parent's table.
            yield " ".join(_constraints(schema))
        for heading, element, element_path in nested:
            yield f"### {heading}"
            yield from self.of(element, element_path, suffix)


def _element(field: Json) -> tuple[Json, str]:
    """The schema of the values in a list or map, and the step in a field path that leads to them."""
    for keyword, step in (("items", "[]"), ("additionalProperties", ".*")):
        if keyword in field:
            element, rest = _element(field[keyword])
            return element, step + rest
    return field, ""


def _type_name(field: Json) -> str:
    if "items" in field:
        return f"list of {_type_name(field['items'])}"
    if "additionalProperties" in field:
        return f"map of {_type_name(field['additionalProperties'])}"
    if field.get("x-kubernetes-int-or-string"):
        return "integer or string"
    return f"{field['type']} ({field['format']})" if "format" in field else str(field["type"])


def _description(field: Json, required: bool) -> str:
    sentences = ["**Required.**"] if required else []
    sentences += [prose(field.get("description", "")), *_constraints(field)]
    element, step = _element(field)
    if step and (constraints := _constraints(element)):
        sentences += ["For each item:", *constraints]
    return " ".join(filter(None, sentences))


def _constraints(schema: Json) -> list[str]:
    sentences = [f"One of {', '.join(map(_literal, schema['enum']))}."] if "enum" in schema else []
    sentences += [
        f"{label}: {_literal(schema[name])}." for name, label in _CONSTRAINTS.items() if name in schema
    ]
    rules = schema.get("x-kubernetes-validations", [])
    return sentences + [f"Validation: {prose(rule['message']).rstrip('.')}." for rule in rules]


def _literal(value: object) -> str:
    return f"`{value if isinstance(value, str) and value else json.dumps(value)}`"
