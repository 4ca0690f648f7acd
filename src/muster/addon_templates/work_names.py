"""The names of an add-on's works, which are the same as OCM's."""


def deploy_work_prefix(addon: str) -> str:
    """The works that hold the add-on's manifests have this name, followed by an index from 0."""
    return f"addon-{addon}-deploy-"


def hook_work_name(addon: str) -> str:
    return f"addon-{addon}-pre-delete"
