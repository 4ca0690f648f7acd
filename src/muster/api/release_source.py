"""The parts of a Release whose revisions the hub makes: from a Source, or from those of another release."""

from typing import Annotated

from muster.api.meta import Doc, Int64, Json, LabelSelector, Model


class Origin(Model):
    """A commit, an artifact or a version of a chart. Its author and subject are whatever the source says."""

    source: Annotated[str, Doc("The Source's name.")] = ""
    id: Annotated[str, Doc("The commit's hash, the artifact's digest, or the chart's version.")] = ""
    ref: Annotated[str, Doc("The branch, tag or chart under which it was found.")] = ""
    author: Annotated[str, Doc("The author's name.")] = ""
    subject: Annotated[str, Doc("The first line of its message.")] = ""

    @property
    def short_id(self) -> str:
        digits = self.id.rpartition(":")[2]
        return digits[:7] if len(digits) in (40, 64) else self.id

    def __str__(self) -> str:
        said = f' "{self.subject}"' if self.subject else ""
        return (
            f"{self.ref}@{self.short_id}".lstrip("@") + said + (f" by {self.author}" if self.author else "")
        )


class SourceRef(Model):
    """Plain manifests, a Kustomization or a chart in a Source."""

    name: Annotated[str, Doc("A Source in the release's namespace.", minLength=1)]
    path: Annotated[
        str, Doc("A file or folder in it. In a chart repository, the chart's name.", maxLength=1024)
    ] = ""
    version: Annotated[
        str, Doc("In a chart repository, a version or range. Unset means the source's ref.")
    ] = ""
    skip_schema_validation: Annotated[bool, Doc("Does not check the values against a chart's schema.")] = (
        False
    )


class Follows(Model):
    """Takes the newest revision that has passed in another release, and is still healthy there."""

    release: Annotated[str, Doc("A release in the same namespace.", minLength=1)]
    approval: Annotated[bool, Doc("Each promotion waits for approval.")] = False


class ValuesSource(Model):
    """Values for a chart. Set one of file, secret, configMap and inline."""

    file: Annotated[str, Doc("A path from the root of the source. SOPS may have encrypted it.")] = ""
    secret: Annotated[str, Doc("A Secret beside the release, as NAME or NAME:KEY.")] = ""
    config_map: Annotated[str, Doc("A ConfigMap beside the release, as NAME or NAME:KEY.")] = ""
    inline: Annotated[Json | None, Doc("The values themselves.")] = None
    clusters: Annotated[list[str], Doc("They count only on these clusters.", atomic=True)] = []
    cluster_selector: LabelSelector | None = None


class BuildRecord(Model):
    """What the hub last built, which it does not ship again. A rollback leaves it as it is."""

    request: Annotated[str, Doc("A hash of the fields of the spec that say what to build.")] = ""
    inputs: Annotated[str, Doc("A hash of those, and of the files and values that were read.")] = ""
    result: Annotated[str, Doc("A hash of what they gave.")] = ""
    followed: Annotated[str, Doc("The digest of the followed release's revision.")] = ""
    rebuild: Annotated[Int64, Doc("The value of spec.rebuild.")] = 0


class BuildStatus(Model):
    """Why the release does not have what its source, or the release that it follows, offers."""

    request: Annotated[str, Doc("The request that this is about, as in spec.content.built.")] = ""
    reason: Annotated[str, Doc("The cause as one word, for programs. Empty if it is up to date.")] = ""
    message: Annotated[str, Doc("The cause.")] = ""
    approval: Annotated[str, Doc("Set spec.approvedContent to this value to ship what waits.")] = ""
    handled: Annotated[str, Doc("The last value of the annotation fetch-requested that was acted on.")] = ""
