import pytest

from muster.pki import keys, tokens, users

KEY, OTHER_KEY = keys.new_key(), keys.new_key()
PUBLIC, OTHER = (keys.load_key(key).public_key() for key in (KEY, OTHER_KEY))


def users_of(agent):
    plain = users.agent_user("east", agent)
    joinings = [
        (users.for_joining(plain, key), users.token_user("east", agent, key)) for key in (PUBLIC, OTHER)
    ]
    return [plain, *joinings[0], *joinings[1]]


@pytest.mark.parametrize("agent", ["a", "a.b", "a~1", "Ünïcode id"])
def test_each_joining_is_another_user_of_the_same_agent_and_cluster(agent):
    own = users_of(agent)
    assert len(set(own)) == 5
    assert {users.cluster_of(user) for user in own} == {"east"}
    assert all(users.is_same_agent(first, second) for first in own for second in own)
    assert not any(users.is_same_agent(first, second) for first in own for second in users_of("other"))


@pytest.mark.parametrize("user", ["", "admin", "system:serviceaccount:east:east.a.b"])
def test_other_users_have_no_cluster(user):
    assert (users.cluster_of(user), users.account_of(user)) == ("", "")


def test_only_the_key_opens_a_sealed_token():
    sealed = tokens.seal("secret", PUBLIC)
    assert tokens.unseal(sealed, KEY) == b"secret"
    with pytest.raises(ValueError, match="not sealed to this key"):
        tokens.unseal(sealed, OTHER_KEY)


@pytest.mark.parametrize("token", [b"", b"a.b", b"a.!.c", b"a.e30.c", b"a.\xff.c"])
def test_a_damaged_token_has_no_claims(token):
    with pytest.raises(ValueError):  # noqa: PT011
        tokens.claims_of(token)
