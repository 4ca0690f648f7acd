import time

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey, OctKey

from muster.dashboard.oidc import OidcSettings, person_of, verified_claims
from muster.errors import MusterError

SETTINGS = OidcSettings(issuer="https://id.example.com", client_id="muster", client_secret="x", prefix="")
KEY = ECKey.generate_key("P-256", {"kid": "1"})
CLAIMS = {
    "iss": SETTINGS.issuer,
    "aud": ["muster"],
    "sub": "1",
    "nonce": "n",
    "exp": int(time.time()) + 86400,
}


def verify(claims, key=KEY, algorithm="ES256"):
    token = jwt.encode({"alg": algorithm, "kid": "1"}, claims, key)
    return verified_claims(token, {"keys": [KEY.as_dict(private=False)]}, SETTINGS, "n")


@pytest.mark.parametrize(
    "wrong", [{"iss": "https://other"}, {"aud": "other"}, {"azp": "other"}, {"nonce": "m"}, {"exp": 1}]
)
def test_a_token_for_another_login_is_refused(wrong):
    assert verify(CLAIMS) == CLAIMS
    with pytest.raises(MusterError, match="not valid"):
        verify(CLAIMS | wrong)


@pytest.mark.parametrize(
    ("key", "algorithm"), [(ECKey.generate_key("P-256"), "ES256"), (OctKey.generate_key(256), "HS256")]
)
def test_a_token_of_another_key_is_refused(key, algorithm):
    with pytest.raises(MusterError, match="not valid"):
        verify(CLAIMS, key, algorithm)


def test_a_provider_cannot_name_the_system_or_an_unverified_address():
    claims = {"email": "a@example.com", "groups": ["system:masters", " system:masters", "dev", 7]}
    assert person_of(claims, SETTINGS) == ("a@example.com", ("dev",))
    for wrong in {"email": "system:admin"}, {"email_verified": False}, {"email": None}:
        with pytest.raises(MusterError):
            person_of(claims | wrong, SETTINGS)
