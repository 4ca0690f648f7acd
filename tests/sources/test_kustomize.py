"""Builds with the real Kustomize."""

import pytest

from muster.errors import MusterError
from muster.sources.kustomize import from_kustomize

pytestmark = pytest.mark.usefixtures("programs")


def test_a_kustomization_is_built(tmp_path):
    with pytest.raises(MusterError, match=r"kustomize failed: .*kustomization.yaml"):
        from_kustomize(str(tmp_path))
    (tmp_path / "kustomization.yaml").write_text(
        "namePrefix: x-\nconfigMapGenerator: [{name: a, literals: [b=c]}]"
    )
    (manifest,) = from_kustomize(str(tmp_path))
    assert (manifest.body["metadata"]["name"][:4], manifest.body["data"]) == ("x-a-", {"b": "c"})
