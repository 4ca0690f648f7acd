"""The order in which kinds are applied: what others depend on comes first."""

_RANKS = (
    "Namespace CustomResourceDefinition PriorityClass StorageClass PersistentVolume PodSecurityPolicy",
    "ClusterRole ClusterRoleBinding Role RoleBinding",
    "ServiceAccount NetworkPolicy ResourceQuota LimitRange PodDisruptionBudget",
    "Secret ConfigMap PersistentVolumeClaim",
    "Service",
    "Pod Deployment DaemonSet StatefulSet ReplicaSet ReplicationController Job CronJob HorizontalPodAutoscaler",
    "APIService MutatingWebhookConfiguration ValidatingWebhookConfiguration"
    " ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding",
)
_BY_KIND = {kind: rank for rank, kinds in enumerate(_RANKS) for kind in kinds.split()}
LAST = len(_RANKS)


def rank(kind: str) -> int:
    return _BY_KIND.get(kind, LAST)
