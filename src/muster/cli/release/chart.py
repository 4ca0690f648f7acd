"""Renders the chart of apply and diff, with values that were given or kept."""

from pathlib import Path
from tempfile import TemporaryDirectory

from muster.admin.releases.inputs import ChartValues, ValuesFile
from muster.cli.output import note
from muster.cli.release.flags import RequestOptions
from muster.errors import MusterError
from muster.manifests.manifest import Manifest
from muster.sources.files import read_inputs
from muster.sources.helm import from_chart


def read_values(options: RequestOptions) -> ChartValues | None:
    """None if the options leave the values as they are."""
    values = ChartValues(list(map(_read_values_file, options.values)), options.set_values)
    return values if values or options.reset_values else None


def render_chart(options: RequestOptions, chart: str, namespace: str, values: ChartValues) -> list[Manifest]:
    """It blocks, and may have to download helm."""
    with TemporaryDirectory(prefix="muster-values-") as folder:  # Only its owner can enter it.
        paths = []
        for index, file in enumerate(values.files):
            # With its own name, so that helm's errors say which file they mean.
            copy = Path(folder, str(index), Path(file.name).name)
            if file.data is not None:
                copy.parent.mkdir()
                copy.write_bytes(file.data)
            paths.append(file.name if file.data is None else str(copy))
        manifests, hook_notes = from_chart(
            options.name,
            chart,
            namespace,
            values=paths,
            settings=values.settings,
            version=options.chart_version,
        )
    for message in hook_notes:
        note(message)
    return manifests


def _read_values_file(path: str) -> ValuesFile:
    if "://" in path:
        return ValuesFile(path)
    if Path(path).is_dir():
        raise MusterError(f"{path} is a folder, and --values takes a file")
    ((_, data),) = read_inputs([path])
    return ValuesFile(path, data)
