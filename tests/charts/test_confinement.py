"""What a chart can make the real helm do. These need no API server."""

import io
import tarfile

import pytest

from muster.errors import MusterError
from muster.releases.chart_inputs import ChartInputs, ChartValues
from muster.rendering.endpoint import ClusterView
from muster.rendering.helm import Helm, HelmRequest, RenderFailed
from muster.sources import chart as charts
from muster.sources import sandbox
from tests.charts.twins import write_chart
from tests.support.needs import need

pytestmark = pytest.mark.usefixtures("programs")

CHART = {"Chart.yaml": b"{apiVersion: v2, name: app, version: 1.0.0}"}


async def render(files):
    request = HelmRequest(
        "app", "default", ChartInputs(CHART | files, ChartValues()), charts.write_archive(CHART | files)
    )
    async with Helm() as helm:
        return await helm.render(request, ClusterView({"gitVersion": "v1.34.3"}, [], {}))


@pytest.mark.parametrize(
    ("template", "limit"),
    [
        ("{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}", "of CPU time"),
        ('{{ repeat 2000000000 "x" | len }}', "MiB of memory"),
        ('kind: A\na: {{ repeat 2000000 "x" }}', "printed more than"),
    ],
)
async def test_a_render_ends_at_each_limit(template, limit, monkeypatch):
    monkeypatch.setattr(sandbox, "CPU_SECONDS", 2 if "CPU" in limit else 30)
    monkeypatch.setattr(sandbox, "OUTPUT_BYTES", 1024 * 1024)
    with pytest.raises(RenderFailed, match=limit):
        await render({"templates/a.yaml": template.encode()})


async def test_helm_itself_cannot_read_a_file_outside_its_folder(tmp_path):
    need(sandbox.landlock_version() > 0, "a kernel with Landlock")
    (private := tmp_path / "private.json").write_text('{"required": ["leaked"]}')
    with pytest.raises(RenderFailed, match="permission denied") as caught:
        await render({"values.schema.json": b'{"$ref": "file://%s"}' % bytes(private)})
    assert "leaked" not in str(caught.value)


@pytest.mark.parametrize(
    "files",
    [
        {"values.schema.json": b'{"properties": {"a": {"$ref": "file:///private.json"}}}'},
        {"values.schema.json": b'\xef\xbb\xbf{"allOf": [{"\\u0024ref": "other.json"}]}'},
        {"charts/a/values.schema.json": b'{"$schema": "file:///private.json"}'},
        {"values.schema.json/.": b"{}"},
        {"charts/a.tgz": b""},
    ],
)
def test_a_schema_may_refer_only_to_itself(files):
    charts.check_self_contained({"values.schema.json": b'{"$ref": "#/a", "properties": {"$ref": {}}}'})
    with pytest.raises(MusterError, match=r"refers to|invalid path"):
        charts.check_self_contained(files)


def test_a_folder_and_its_archive_are_the_same_chart_and_links_in_an_archive_are_left_out(tmp_path):
    folder = write_chart(tmp_path / "chart", "kind: A", __helmignore="*.bak", a__bak="x")
    (folder / "charts").mkdir()
    (folder / "charts/sub-1.0.0.tgz").write_bytes(
        charts.write_archive({"Chart.yaml": CHART["Chart.yaml"].replace(b"app", b"sub")})
    )
    files = charts.fetch_chart(str(folder), None)
    assert sorted(files) == [".helmignore", "Chart.yaml", "charts/sub/Chart.yaml", "templates/app.yaml"]

    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        (link := tmp_path / "link").symlink_to(folder / "a.bak")
        archive.add(link, "chart/link")
        archive.add(folder / "Chart.yaml", "chart/Chart.yaml")
    assert list(charts.read_archive(data.getvalue(), "it")) == ["Chart.yaml"]
    for broken in (
        b"",
        b"text",
        data.getvalue()[:40],
        charts.write_archive({"a": b"\0" * (charts.MAX_BYTES + 1)}),
    ):
        with pytest.raises(MusterError, match=r"not a chart's archive|passes a limit"):
            charts.read_archive(broken, "it")
