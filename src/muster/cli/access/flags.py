"""What the commands that go through the gateway share."""

from collections.abc import Mapping

from muster.cli.common_flags import HubOptions
from muster.cli.options import option, text
from muster.cli.output import note
from muster.errors import MusterError
from muster.text import counted, listed


class AccessOptions(HubOptions):
    team: str | None = option(
        "--team",
        type=text,
        metavar="NAME",
        help="act as this team of yours (default: the context's namespace)",
    )

    def team_candidates(self, given: str | None, in_context: str) -> list[str]:
        return super().team_candidates(None, self.team or in_context)


def fail_for_unanswered(causes: Mapping[str, str]) -> None:
    by_cause: dict[str, list[str]] = {}
    for cluster, cause in sorted(causes.items()):
        by_cause.setdefault(cause, []).append(cluster)
    for cause, clusters in by_cause.items():
        note(f"No answer from {listed(clusters, len(clusters))}: {cause}")
    if causes:
        raise MusterError(f"{counted(len(causes), 'cluster')} did not answer, so this may not be all")
