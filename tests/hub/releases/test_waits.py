from muster.hub.releases.revision_state import Wait


def test_a_wait_ends_with_the_step_even_if_no_work_has_changed():
    """The server had already lost a work that the cache still showed as being deleted."""
    wait = Wait("Applying", ["7", "9"], "it is being sent", 0)
    assert wait.still_holds("Applying", ["7", "9"])
    assert not wait.still_holds("Applying", ["7", "10"])
    assert not wait.still_holds("Recording", ["7", "9"])
