"""ContentPiece: a part of the manifests of large works, which the hub stores once for all clusters."""

from collections.abc import Iterable
from typing import Annotated, Any

from muster.api.meta import Doc, Model, Object, Resource, interned

API_VERSION = "fleet.muster.dev/v1alpha1"
# The kind of the manifest that stands for stored ones. No cluster serves it.
REFERENCE_KIND = "StoredContent"
# On a release's work that is large, and has its manifests in itself because its agent cannot fetch pieces.
LARGE = "fleet.muster.dev/large"
# On a piece: when the hub found that no work names it.
UNUSED_SINCE = "fleet.muster.dev/unused-since"


class ManifestHead(Model):
    """As much of any manifest as tells whether it is a reference, and to what."""

    api_version: str = ""
    kind: str = ""
    pieces: Any = None

    @property
    def is_reference(self) -> bool:
        return self.kind == REFERENCE_KIND and self.api_version == API_VERSION


def named_pieces(manifests: Iterable[ManifestHead]) -> str:
    """The digests in a work's references, separated by spaces. Empty if it has none."""
    return interned(" ".join(str(head.pieces or "?") for head in manifests if head.is_reference))


class ContentPieceSpec(Model):
    """The piece. It never changes."""

    data: Annotated[
        bytes,
        Doc("Compressed, and encrypted with its digest, which only the works that use it have."),
        Doc(format=""),  # Kubernetes' CEL would read the format `byte` as base64 for URLs, and fail.
        Doc(maxLength=1_400_000, rules={"self == oldSelf": "a piece cannot be changed"}),
    ]


class ContentPiece(Object):
    """Manifests that ManifestWorks refer to by digest. The hub writes it, and deletes it when none does."""

    spec: ContentPieceSpec


PIECES = Resource("fleet.muster.dev", "v1alpha1", "contentpieces", "ContentPiece", ContentPiece, False)
