"""What the hub gives the gateway so that it can open shells on nodes, and nothing else."""

from muster.api.meta import Model

SECRET, KEY = "muster-gateway-nats", "access.json"  # In the hub's namespace.


class ShellAccess(Model, omit_defaults=False):
    servers: list[str]
    ca: str
    account: str  # The public key that has signed the JWT.
    seed: str
    jwt: str
    format: int = 1
