import pytest

from tests.support.s3 import running_s3


@pytest.fixture(scope="module")
def s3(programs, tmp_path_factory):
    with running_s3(tmp_path_factory.mktemp("s3")) as server:
        yield server
