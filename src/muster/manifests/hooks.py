"""Reads helm's hook annotations, and orders hooks as helm does."""

import re
from collections.abc import Iterable

from muster.api.meta import Json, Model

HOOK = "helm.sh/hook"
_WEIGHT = "helm.sh/hook-weight"
DELETE_POLICY = "helm.sh/hook-delete-policy"

TEST = "test"
EVENTS = frozenset(
    [
        TEST,
        *(
            f"{when}-{what}"
            for when in ("pre", "post")
            for what in ("install", "upgrade", "rollback", "delete")
        ),
    ]
)
BEFORE_CREATION, ON_SUCCESS, ON_FAILURE = "before-hook-creation", "hook-succeeded", "hook-failed"

# Hooks of equal weight and name go in this order, and other kinds after these, alphabetically.
_KINDS = (
    "PriorityClass Namespace NetworkPolicy ResourceQuota LimitRange PodSecurityPolicy PodDisruptionBudget"
    " ServiceAccount Secret ConfigMap StorageClass PersistentVolume PersistentVolumeClaim CustomResourceDefinition"
    " ClusterRole ClusterRoleBinding Role RoleBinding Service DaemonSet Pod ReplicationController ReplicaSet"
    " Deployment HorizontalPodAutoscaler StatefulSet Job CronJob IngressClass Ingress APIService"
    " MutatingWebhookConfiguration ValidatingWebhookConfiguration"
)
_KIND_RANKS = {kind: rank for rank, kind in enumerate(_KINDS.split())}


class HookContent(Model):
    """What a HookRun carries."""

    hooks: list[Json] = []
    setup: list[
        Json
    ] = []  # Created first where they are missing: the release's namespace and a chart's crds/.


def is_hook(manifest: Json) -> bool:
    return HOOK in _annotations(manifest)


def events_of(manifest: Json) -> frozenset[str]:
    """Empty for an ordinary object, and for a hook with an unknown event, which helm drops."""
    events = frozenset(TEST if word == "test-success" else word for word in _words(manifest, HOOK))
    return events if events <= EVENTS else frozenset()


def delete_policies(hook: Json) -> list[str]:
    return _words(hook, DELETE_POLICY) or [BEFORE_CREATION]


def hooks_for(event: str, manifests: Iterable[Json]) -> list[Json]:
    """In the order in which they run."""

    def order(hook: Json) -> tuple[int, str, int, str]:
        text, kind = _annotations(hook).get(_WEIGHT, ""), hook["kind"]
        weight = int(text) if re.fullmatch(r"[-+]?[0-9]{1,18}", text) else 0
        return weight, hook["metadata"]["name"], _KIND_RANKS.get(kind, len(_KIND_RANKS)), kind

    return sorted((manifest for manifest in manifests if event in events_of(manifest)), key=order)


def _annotations(manifest: Json) -> dict[str, str]:
    return manifest["metadata"].get("annotations") or {}


def _words(manifest: Json, key: str) -> list[str]:
    text = _annotations(manifest).get(key)
    return [] if text is None else [word.strip().lower() for word in text.split(",")]
