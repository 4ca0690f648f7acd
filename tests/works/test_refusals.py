"""Which API errors on a write count as a cluster's failure."""

import pytest

from muster.kube.errors import api_error
from muster.works.refusals import WriteRefusal


@pytest.mark.parametrize(
    ("responses", "lasting"),
    [
        ({0: 422}, True),
        ({0: 413}, True),
        ({0: 500, 3600: 503}, False),
        ({0: 408}, False),
        ({0: 403, 9: 401}, False),
        ({0: 403, 10: 403}, True),
        ({0: 403, 10: 403, 20: 500}, False),
        ({0: 403, 1: 500, 60: 403}, False),  # The server has restarted.
    ],
)
def test_only_an_error_about_the_write_itself_is_lasting(responses, lasting):
    refusal = WriteRefusal(0)
    for second, code in responses.items():
        refusal.record(api_error(code, b"{}"), second)
    assert refusal.lasting is lasting
