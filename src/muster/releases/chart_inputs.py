"""Pure: a revision's chart and values, and what they come to on one cluster once placeholders are filled in."""

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from muster.api.cluster import ManagedCluster
from muster.api.meta import LabelSelector, Model
from muster.errors import MusterError
from muster.formats import yaml
from muster.kube.selectors import matcher
from muster.manifests.compare import digest
from muster.releases.placeholders import (
    PLACEHOLDER_PREFIX,
    PlaceholderValues,
    placeholders_in,
    placeholders_in_text,
    substitute,
    substitute_text,
)
from muster.sources.chart import VALUES_FILE

_PREFIX = PLACEHOLDER_PREFIX.encode()


class ValuesFile(Model):
    name: str  # A path, a URL or a reference to an object on the hub. For `--set-file`, the key.
    data: bytes | None = None  # None until it has been read.
    selector: LabelSelector | None = None  # It counts only on the clusters with these labels,
    clusters: list[str] = []  # or with these names.
    origin: str = ""  # "secret" or "configmap", if it is read from such an object.


class ChartValues(Model):
    """Later ones win, in the order of these fields."""

    files: list[ValuesFile] = []
    settings: list[str] = []
    string_settings: list[str] = []
    file_settings: list[ValuesFile] = []
    from_helm: bool = (
        False  # The files are the values that helm had on each cluster when the release took over.
    )

    def __bool__(self) -> bool:
        return bool(
            self.files or self.settings or self.string_settings or self.file_settings or self.from_helm
        )


class ChartInputs(Model):
    files: dict[str, bytes]
    values: ChartValues
    skip_schema_validation: bool = False
    serial: int = 0  # Each `apply --rerender` raises it.


class ChartSummary:
    """What tells one cluster's inputs from another's, so that the chart need not stay in memory.

    The constructor raises for a malformed placeholder or selector.
    """

    def __init__(self, chart: ChartInputs) -> None:
        values = chart.values
        self.digest = digest(replace(chart, values=replace(values, files=[], from_helm=False)))
        self._files = [
            (frozenset(file.clusters), matcher(file.selector or LabelSelector()), digest(file.data))
            for file in values.files
        ]
        self._file_placeholders = [
            _yaml_placeholders(file.data or b"", "a values file") for file in values.files
        ]
        texts = [
            *values.settings,
            *values.string_settings,
            *(_text(file.data) for file in values.file_settings),
        ]
        self._placeholders = [text for setting in texts for text in placeholders_in_text(setting)]
        # These can only be filled in after rendering, so they are needed only if they reach the output.
        self.in_templates: list[str] = []
        for path, content in chart.files.items():
            if VALUES_FILE.fullmatch(path):
                self._placeholders += _yaml_placeholders(content, f"the chart's {path}")
            elif _PREFIX in content and not path.lower().endswith(".md"):
                self.in_templates += placeholders_in_text(_text(content))

    def files_for(self, cluster: ManagedCluster) -> tuple[int, ...]:
        return tuple(
            index
            for index, (names, matches, _) in enumerate(self._files)
            if (not names or cluster.name in names) and matches(cluster.metadata.labels)
        )

    def placeholders(self, files: Iterable[int]) -> list[str]:
        return [*self._placeholders, *(text for index in files for text in self._file_placeholders[index])]

    def file_digests(self, files: Iterable[int]) -> list[str]:
        return [self._files[index][2] for index in files]


def filled_in(chart: ChartInputs, files: Sequence[int], found: PlaceholderValues) -> ChartInputs:
    """What helm gets for one cluster. A label or claim stays one value, whatever characters it has."""
    values = chart.values

    def fill_setting(setting: str) -> str:
        return substitute_text(setting, found, lambda text: re.sub(r"([\\,.={}\[\]])", r"\\\1", text))

    def fill_text(data: bytes) -> bytes:
        return substitute_text(_text(data), found).encode(errors="surrogateescape")

    own = {
        path: _fill_yaml(content, found)
        for path, content in chart.files.items()
        if VALUES_FILE.fullmatch(path) and _PREFIX in content
    }
    filled = ChartValues(
        [
            replace(file, data=_fill_yaml(file.data or b"", found))
            for file in (values.files[index] for index in files)
        ],
        list(map(fill_setting, values.settings)),
        list(map(fill_setting, values.string_settings)),
        [replace(file, data=fill_text(file.data or b"")) for file in values.file_settings],
        values.from_helm,
    )
    return replace(chart, files=chart.files | own if own else chart.files, values=filled)


def _text(data: bytes | None) -> str:
    return (data or b"").decode(errors="surrogateescape")


def _yaml_placeholders(data: bytes, source: str) -> list[str]:
    if _PREFIX not in data:
        return []
    documents = [document for _, document in yaml.load_all(data, source)]
    try:
        return list(placeholders_in(documents))
    except MusterError as error:
        raise MusterError(f"{source}: {error}") from None


def _fill_yaml(data: bytes, found: PlaceholderValues) -> bytes:
    if _PREFIX not in data:
        return data
    return "---\n".join(
        yaml.dump(substitute(value, found)) for _, value in yaml.load_all(data, "values")
    ).encode()
