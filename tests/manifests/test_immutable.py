import pytest

from muster.kube.errors import Invalid
from muster.manifests.immutable import rejected_fields, update_recreates
from muster.works.ocm_agent import immutable_fields
from tests.support.objects import SECRETS

INVALID, FORBIDDEN = "FieldValueInvalid", "FieldValueForbidden"


@pytest.mark.parametrize(
    ("reason", "message", "is_immutable"),
    [
        (INVALID, 'Invalid value: {"labels":{"a":"b"}}: field is immutable', True),
        (INVALID, 'Invalid value: ["None"]: may not change once set', True),
        (INVALID, 'Invalid value: {"Name":"b"}: cannot change roleRef', True),
        (FORBIDDEN, "Forbidden: updates to parameters are forbidden.", True),
        (
            FORBIDDEN,
            "Forbidden: spec is immutable after creation except resources.requests\n@@ -1 +1 @@",
            True,
        ),
        (FORBIDDEN, "Forbidden: immutable once set", True),
        # The user's own values and field names.
        (INVALID, 'Invalid value: "a \\" field is immutable": must be a DNS label', False),
        (INVALID, "Invalid value: 1: immutable in body should be less than 1", False),
        (FORBIDDEN, "Forbidden: too many\n+ field is immutable", False),
        ("FieldValueNotSupported", "Unsupported value: field is immutable", False),
    ],
)
def test_causes_and_messages_name_the_same_immutable_fields(reason, message, is_immutable):
    text = f'Widget "w" is invalid: spec.a[0]: {message}'
    causes = [{"reason": reason, "field": "spec.a[0]", "message": message}]
    error = Invalid(422, {"message": text, "details": {"causes": causes}})
    assert rejected_fields(error) == immutable_fields(text) == (["spec.a[0]"] if is_immutable else [])


def test_a_policy_that_denies_an_update_does_not_get_a_secret_recreated():
    text = "ValidatingAdmissionPolicy 'p' with binding 'p' denied request: this Secret is immutable"
    error = Invalid(422, {"message": text, "details": {"causes": [{"message": text}]}})
    assert not update_recreates(SECRETS.body("s", "n"), error)
