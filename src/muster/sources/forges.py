"""Where the API of a Git server usually is."""

from muster.api.notifier import NotifierType
from muster.sources.access import Address


def usual_api(type: NotifierType, repository: str) -> str:
    address = Address.of(repository)
    if (type, address.host) == ("GitHub", "github.com"):
        return "https://api.github.com"
    root = f"https://{address.host}" if address.scheme == "ssh" else "/".join(repository.split("/")[:3])
    return f"{root}/api/v{3 if type == 'GitHub' else 4 if type == 'GitLab' else 1}"
