"""Computes the resource totals and the claims for a ManagedCluster's status."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from muster.api.cluster import Claim, ClusterClaim
from muster.api.inventory import ClusterProperty
from muster.formats import quantity

SPOKE_ONLY_LABEL = "open-cluster-management.io/spoke-only"
RESERVED_CLAIMS = (
    "id.k8s.io",
    "kubeversion.open-cluster-management.io",
    "platform.open-cluster-management.io",
    "product.open-cluster-management.io",
)
MAX_CLAIM_LENGTH = 1024


def sum_resources(resources: Iterable[Mapping[str, str]]) -> dict[str, int | str]:
    amounts = defaultdict(list)
    for node in resources:
        for name, amount in node.items():
            amounts[name].append(amount)
    return {name: quantity.total(values) for name, values in amounts.items()}


def select_claims(
    sources: Iterable[ClusterClaim | ClusterProperty], limit: int, reserved_suffixes: tuple[str, ...]
) -> tuple[list[Claim], list[str]]:
    """Returns the claims to report and the names of those omitted. Of two with the same name, the later wins."""
    values = {
        source.name: source.spec.value for source in sources if SPOKE_ONLY_LABEL not in source.metadata.labels
    }
    invalid = sorted(name for name, value in values.items() if not 0 < len(value) <= MAX_CLAIM_LENGTH)
    names = sorted(values.keys() - set(invalid))
    reserved = [name for name in names if name in RESERVED_CLAIMS or name.endswith(reserved_suffixes)]
    custom = [name for name in names if name not in reserved]
    return [Claim(name, values[name]) for name in reserved + custom[:limit]], invalid + custom[limit:]
