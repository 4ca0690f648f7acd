from muster.errors import MusterError


class TooLarge(MusterError):
    reason = "TooLarge"


def test_a_reason_comes_from_the_call_or_else_the_class_and_stays_out_of_the_message():
    errors = [MusterError("no"), TooLarge("no"), TooLarge("no", reason="TooDeep")]
    assert [error.reason for error in errors] == ["", "TooLarge", "TooDeep"]
    assert [str(error) for error in errors] == ["no"] * 3
