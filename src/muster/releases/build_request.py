"""Pure: what a release with a source, or one that follows another, asks the hub to build."""

from muster.api.reasons import release as reasons
from muster.api.release import Release, ReleaseSpec, Revision
from muster.errors import MusterError
from muster.manifests.compare import digest
from muster.releases.status_text import current_revisions


def check(spec: ReleaseSpec) -> None:
    if spec.is_built and spec.manifests:
        raise MusterError("manifests cannot go with a source, or with a release to follow")
    if not spec.is_built and (spec.values or spec.stored_settings):
        raise MusterError("values need a source, or a release to follow")
    if not spec.source and (spec.settings_file or any(entry.file for entry in spec.values)):
        raise MusterError("a file of values or settings needs a source")
    for entry in spec.values:
        if sum(map(bool, (entry.file, entry.secret, entry.config_map, entry.inline is not None))) != 1:
            raise MusterError("each entry of values needs exactly one of file, secret, configMap and inline")


def request_of(spec: ReleaseSpec) -> str:
    return digest(
        [spec.source, spec.follows and spec.follows.release, spec.rebuild],
        [spec.values, spec.settings_file, spec.stored_settings, spec.patches],
        [spec.default_namespace, spec.create_namespace],
    )


def is_built_as_asked(spec: ReleaseSpec) -> bool:
    """Until then its content is that of other settings, which must not go to its present targets."""
    return bool(spec.content and spec.content.built and spec.content.built.request == request_of(spec))


def passed_revision(release: Release) -> Revision | None:
    """The revision that has passed all of the release's stages, and that its clusters are healthy with now."""
    status, numbers = release.status, current_revisions(release.status)
    is_back = status.phase == "RolledBack" and status.counts.healthy and not status.counts.failed
    if not release.observed or release.deleting or not (status.phase == "Healthy" or is_back):
        return None
    found = [revision for revision in status.history if revision.number in numbers]
    is_one = len({revision.digest for revision in found}) == 1
    return found[-1] if is_one and found[-1].state == "Succeeded" else None


def waiting_content(release: Release) -> str:
    """The digest of a promotion or a large drop that waits for approval. Empty if there is none."""
    status = release.status
    if status.build and status.build.approval:
        return status.build.approval
    return status.history[-1].digest if any(x.reason == reasons.LARGE_DROP for x in status.clusters) else ""
