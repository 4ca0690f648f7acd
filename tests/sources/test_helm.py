"""Renders with the real helm."""

import subprocess

import pytest

from muster.api.release import REPLACE
from muster.errors import MusterError
from muster.sources import tools
from muster.sources.helm import from_chart

pytestmark = pytest.mark.usefixtures("programs")

HOOK = "apiVersion: batch/v1\nkind: Job\nmetadata: {{name: {}, annotations: {{helm.sh/hook: '{}'}}}}\n"


def test_a_chart_takes_values_and_its_hooks_are_reported(tmp_path):
    subprocess.run([tools.helm(), "create", chart := tmp_path / "web"], check=True)
    (chart / "templates/migrate.yaml").write_text(HOOK.format("migrate", "pre-install,pre-upgrade"))
    (chart / "templates/wipe.yaml").write_text(HOOK.format("wipe", "pre-delete"))
    (tmp_path / "my values, 2.yaml").write_bytes(b"\xef\xbb\xbfreplicaCount: 4\r\n")
    values = [str(tmp_path / "my values, 2.yaml")]
    manifests, notes = from_chart(
        "shop", str(chart), "n", values=values, settings=["image.tag=9"], version=None
    )
    bodies = {manifest.body["kind"]: manifest.body for manifest in manifests}
    assert [manifest.body["kind"] for manifest in manifests] == [
        "ServiceAccount",
        "Service",
        "Deployment",
        "Job",
    ]
    assert bodies["Deployment"]["spec"]["replicas"] == 4
    assert bodies["Deployment"]["spec"]["template"]["spec"]["containers"][0]["image"] == "nginx:9"
    assert bodies["Job"]["metadata"]["annotations"][REPLACE] == "true"
    assert "The pre-delete hook Job wipe is left out." in notes
    assert len(notes) == 3

    (chart / "templates/bad.yaml").write_text('{{ required "give a password" .Values.password }}')
    with pytest.raises(MusterError, match=r"^helm failed: .*bad.yaml.*give a password$"):
        from_chart("shop", str(chart), "n", values=[], settings=[], version=None)
