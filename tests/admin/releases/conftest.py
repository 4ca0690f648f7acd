from tests.hub.releases.conftest import new_app, rig  # noqa: F401
