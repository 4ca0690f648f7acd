"""The user names of agents on the hub. Each joining has its own, so that no earlier credential fits a later one.

    system:open-cluster-management:CLUSTER:AGENT              a certificate, if the agent id is new
    system:open-cluster-management:CLUSTER:AGENT~KEY          a certificate, if the id may have been used before
    system:serviceaccount:muster-clusters:CLUSTER.HASH.KEY    a token

KEY comes from the key that the agent joined with, and HASH from the agent id.
"""

import hashlib
import re

from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes

from muster.api.cluster import ACCOUNT_PREFIX, IDENTITY_PREFIX
from muster.pki import keys

_KEY_DIGITS = 20
_JOINING = re.compile(rf"~[0-9a-f]{{{_KEY_DIGITS}}}$")


def agent_user(cluster: str, agent: str) -> str:
    return f"{IDENTITY_PREFIX}{cluster}:{agent}"


def for_joining(user: str, key: PublicKeyTypes) -> str:
    """The certificate user's name for the joining that begins with this key."""
    return f"{without_joining(user)}~{keys.fingerprint(key)[:_KEY_DIGITS]}"


def without_joining(user: str) -> str:
    return _JOINING.sub("", user)


def token_user(cluster: str, agent: str, key: PublicKeyTypes) -> str:
    return f"{ACCOUNT_PREFIX}{cluster}.{_hash(agent)}.{keys.fingerprint(key)[:_KEY_DIGITS]}"


def account_of(user: str) -> str:
    """The name of a token user's service account. Empty for any other user."""
    return user.removeprefix(ACCOUNT_PREFIX) if user.startswith(ACCOUNT_PREFIX) else ""


def cluster_of(user: str) -> str:
    """Empty if the user is not an agent's."""
    if user.startswith(IDENTITY_PREFIX):
        return user.removeprefix(IDENTITY_PREFIX).partition(":")[0]
    return account_of(user).partition(".")[0]


def is_same_agent(first: str, second: str) -> bool:
    """Whether two users of a cluster have the same agent id, whatever their joinings and drivers."""

    def agent_hash(user: str) -> str:
        if account := account_of(user):
            return account.partition(".")[2].partition(".")[0]
        return _hash(without_joining(user).rpartition(":")[2])

    return agent_hash(first) == agent_hash(second)


def _hash(agent: str) -> str:
    return hashlib.sha256(agent.encode()).hexdigest()[:10]
