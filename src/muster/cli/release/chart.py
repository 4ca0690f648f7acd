"""Reads the chart of apply and diff, and the values that are given for it."""

import re
from pathlib import Path

from muster.cli.release.flags import RequestOptions
from muster.errors import MusterError, UsageError
from muster.kube.selectors import parse_selector
from muster.releases.chart_inputs import ChartValues, ValuesFile
from muster.sources import chart as charts
from muster.sources.files import read_inputs


def read_chart(options: RequestOptions) -> dict[str, bytes] | None:
    """It blocks, and may have to download helm."""
    if not options.chart:
        if (
            options.gives_values
            or options.chart_version
            or options.rerender
            or options.skip_schema_validation
        ):
            raise UsageError(
                "--values, --set, --chart-version and the other options for a chart need --chart"
            )
        return None
    files = charts.fetch_chart(options.chart, options.chart_version)
    if not options.skip_schema_validation:
        charts.check_self_contained(files)
    return files


def given_values(options: RequestOptions) -> ChartValues | None:
    """None if the options leave the values as they are."""
    if not (options.gives_values or options.reset_values):
        return None
    files = [*map(_reference, options.values_from), *map(_values_file, options.values)]
    for labels, path in options.values_for:
        files.append(_values_file(path))
        files[-1].selector = parse_selector(labels)
    settings = [
        _file_setting(part) for option in options.set_files for part in re.split(r",(?=[^,=]+=)", option)
    ]
    return ChartValues(files, options.set_values, options.set_strings, settings)


def _reference(text: str) -> ValuesFile:
    if not (found := re.fullmatch(r"(secret|configmap)/([^/:]+(:[^/:]+)?)", text, re.IGNORECASE)):
        raise UsageError(
            f"--values-from takes secret/NAME or configmap/NAME, perhaps with :KEY, not {text!r}"
        )
    return ValuesFile(f"{found[1].lower()}/{found[2]}", origin=found[1].lower())


def _values_file(path: str) -> ValuesFile:
    return ValuesFile(path, None if "://" in path else _read(path, "--values"))


def _file_setting(text: str) -> ValuesFile:
    key, _, path = text.partition("=")
    if not key or not path:
        raise UsageError(f"--set-file takes KEY=FILE, not {text!r}")
    return ValuesFile(key, _read(path, "--set-file"))


def _read(path: str, flag: str) -> bytes:
    if Path(path).is_dir():
        raise MusterError(f"{path} is a folder, and {flag} takes a file")
    ((_, data),) = read_inputs([path])
    return data
