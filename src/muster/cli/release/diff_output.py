"""Prints diffs as text, or as Markdown for a pull request. There, all that comes from files is inside code."""

import difflib
import re
from collections.abc import Iterable, Sequence

from muster.admin.releases.diff_result import ReleaseDiff
from muster.admin.sources.preview import CheckoutDiff
from muster.api.meta import Json
from muster.cli.output import note, say
from muster.cli.release.flags import MAX_CLUSTERS_NAMED
from muster.cli.release.hints import hint_for
from muster.errors import MusterError
from muster.formats import yaml
from muster.manifests.compare import digest
from muster.releases.definitions import describe
from muster.text import counted, listed


class DiffPrinter:
    def __init__(self, *, markdown: bool) -> None:
        self._markdown = markdown
        self._changes: list[str] = []
        self._failures: list[str] = []

    def checkout(self, result: CheckoutDiff) -> None:
        if result.deleted:
            self._heading("Deleted" + ", after `muster source approve`" * result.needs_approval)
            self._block(
                "",
                [
                    f"- {describe(key)}" + (f", from {_named(x)}" if x else "")
                    for key, x in result.deleted.items()
                ],
            )
        if result.definitions:
            self._heading("Definitions")
        for key, (before, after) in result.definitions.items():
            lines = [] if key[0] == "Secret" else _field_changes(before or {}, after)
            self._block("", [f"{'~' if before else '+'} {describe(key)}", *lines])
        if result.deleted or result.definitions:
            self._changes.append(
                f"{counted(len(result.deleted) + len(result.definitions), 'definition')} would change"
            )
        for release, found in result.releases.values():
            if found.changed or found.failing or found.unrendered:
                follows = release.spec.follows
                self._heading(
                    f"Release {release.name}"
                    + (f", once it has passed in {follows.release}" if follows else "")
                )
                self.release(release.name, found)
        self._failures += [f"{name} cannot be built: {cause}" for name, cause in result.failures.items()]
        if not (self._changes or self._failures):
            self._remark("Nothing would change.")

    def release(self, name: str, result: ReleaseDiff) -> None:
        for lines, clusters in result.changed.items():
            self._block(f"On {_named(clusters)}:", lines)
        for objects, clusters in sorted(result.adopting.items()):
            self._remark(f"It would adopt, on {_named(clusters)}: {listed(objects, 10)}.")
        for cause, clusters in sorted(result.unanswered.items()):
            self._remark(
                f"Compared with what the hub has sent, not with live objects, on {_named(clusters)}: {cause}."
            )
        for cause, clusters in sorted(result.unrendered.items()):
            self._remark(
                f"Not compared on {_named(clusters)}, since the chart needs facts from there: {cause}."
            )
        if result.unchanged:
            self._remark(f"No change on {_named(result.unchanged)}.")
        if result.kept:
            self._remark(f"It stays as it is on {_named(result.kept)}, unless you add --prune.")
        self._failures += [
            f"{name} would fail on {_named(clusters)}: {failure.message}{hint_for(failure.reason)}"
            for failure, clusters in result.failing.items()
        ]
        if total := sum(map(len, result.changed.values())):
            self._changes.append(f"{name} would change on {counted(total, 'cluster')}")

    def conclude(self, *, exit_code: bool) -> None:
        if self._failures and self._markdown:
            self._heading("Failures")
        for failure in self._failures[0 if self._markdown else 1 :]:
            self._remark(failure)
        if self._failures:
            raise MusterError(self._failures[0])
        if self._changes and exit_code:
            raise MusterError(listed(self._changes, 3, "; "))

    def _heading(self, text: str) -> None:
        say(f"### {text}\n" if self._markdown else f"== {text}")

    def _block(self, title: str, lines: Sequence[str]) -> None:
        if self._markdown:
            # Renderers colour a line by its first character.
            say(
                "\n".join(
                    [
                        *([title, ""] if title else []),
                        _fenced([re.sub(r"^( +)([-+])", r"\2\1", x) for x in lines], "diff"),
                    ]
                )
            )
        else:
            say("".join([f"{title}\n" if title else "", *(f"  {line}\n" for line in lines)]))

    def _remark(self, text: str) -> None:
        if self._markdown:
            say(_fenced([text], "text"))
        else:
            note(text)


def _fenced(lines: Sequence[str], language: str) -> str:
    text = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}\n"


def _field_changes(before: Json, after: Json) -> list[str]:
    """Manifests inside a definition may be Secrets. A release's show, masked, in its own diff."""

    def lines(fields: Json) -> list[str]:
        spec = fields.get("spec") or {}
        hidden = {
            key: f"({digest(spec[key])[:6]})" for key in ("manifests", "patches", "agentSpec") if key in spec
        }
        return yaml.dump(fields | ({"spec": spec | hidden} if hidden else {})).splitlines() if fields else []

    changes = list(difflib.unified_diff(lines(before), lines(after), lineterm="", n=2))[2:]
    return [f"    {line[0]} {line[1:]}" for line in changes if not line.startswith("@@")]


def _named(clusters: Iterable[str]) -> str:
    return listed(sorted(clusters), MAX_CLUSTERS_NAMED)
