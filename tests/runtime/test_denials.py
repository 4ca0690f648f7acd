from muster.kube.errors import Unreachable, api_error
from muster.runtime.denials import DENIAL_SECONDS, DenialTimer

UNAUTHORIZED, FORBIDDEN = api_error(401, b""), api_error(403, b"")


def test_denials_count_as_startup_only_for_a_while_after_the_first():
    timer = DenialTimer()
    assert timer.may_be_startup(UNAUTHORIZED, 0)
    assert timer.may_be_startup(FORBIDDEN, DENIAL_SECONDS - 0.1)
    assert not timer.may_be_startup(FORBIDDEN, DENIAL_SECONDS)
    assert not timer.may_be_startup(UNAUTHORIZED, 1000)


def test_another_failure_restarts_the_timer_as_the_server_may_have_restarted():
    timer = DenialTimer()
    assert timer.may_be_startup(FORBIDDEN, 0)
    assert not timer.may_be_startup(Unreachable("connection refused"), 1)
    assert timer.may_be_startup(FORBIDDEN, 1000)
