from typing import Annotated, Literal

import pytest

from muster.api.crd import schema_of
from muster.api.meta import Doc, Json, Model
from muster.install.crds import CLUSTER, HUB


def undescribed(schema, path):
    for name, field in schema.get("properties", {}).items():
        if name != "metadata":  # The API server describes it, and refuses a description of ours.
            if not field.get("description"):
                yield f"{path}.{name}"
            yield from undescribed(field, f"{path}.{name}")
    for part in ("items", "additionalProperties"):
        if part in schema:
            yield from undescribed(schema[part], path)


@pytest.mark.parametrize("definition", [*HUB, *CLUSTER], ids=lambda definition: definition.versions[0].kind)
def test_every_field_has_a_description(definition):
    for version in definition.manifest()["spec"]["versions"]:
        schema = version["schema"]["openAPIV3Schema"]
        assert schema["description"]
        assert list(undescribed(schema, version["name"])) == []


def test_a_model_becomes_a_structural_schema():
    class Example(Model):
        """An
        example."""

        full_name: Annotated[str, Doc("Its name.", maxLength=3)]
        mode: Literal["A", "B"] = "A"
        count: int | None = None
        values: list[Json] = []

    assert schema_of(Example) == {
        "type": "object",
        "description": "An example.",
        "required": ["fullName"],
        "properties": {
            "fullName": {"type": "string", "description": "Its name.", "maxLength": 3},
            "mode": {"type": "string", "enum": ["A", "B"], "default": "A"},
            "count": {"type": "integer"},
            "values": {
                "type": "array",
                "items": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
            },
        },
    }
