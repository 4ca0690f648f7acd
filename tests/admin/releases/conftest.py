from tests.hub.releases.conftest import hub_groups, new_app, rig  # noqa: F401
