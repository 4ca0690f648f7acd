import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.errors import MusterError
from muster.pki import keys
from muster.pki.sealing import key_id, public_text
from muster.works import sealing

KEY, MAC_KEY = keys.new_key(), b"m" * 32
PUBLIC = public_text(KEY)
KEYS = {key_id(PUBLIC): KEY}


def secret(name="app", **fields):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": "shop"}, **fields}


@given(st.sampled_from(["data", "stringData", "stringdata"]), st.text(min_size=1))
def test_a_sealed_secret_shows_no_value_and_opens_whole(field, text):
    value = f"value-of-the-secret-{text}"
    manifest = secret(**{field: {"password": value}})
    manifest["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": value}
    sealed = sealing.sealed(manifest, PUBLIC, MAC_KEY)
    assert b"value-of-the-secret" not in msgspec.json.encode(sealed)
    assert sealing.opened(sealed, KEYS) == manifest
    assert (
        sealing.mac_of(sealed, MAC_KEY)
        == sealing.mac_of(manifest, MAC_KEY)
        != sealing.mac_of(manifest, b"other")
    )


def test_it_opens_only_with_its_key_and_under_its_name():
    sealed = sealing.sealed(secret(stringData={"password": "hunter2"}), PUBLIC, MAC_KEY)
    with pytest.raises(MusterError, match="this cluster lacks"):
        sealing.opened(sealed, {})
    with pytest.raises(MusterError, match="damaged"):
        sealing.opened(sealed, {key_id(PUBLIC): keys.new_key()})
    for change in {"name": "other"}, {"namespace": "other"}:
        with pytest.raises(MusterError, match="another object"):
            sealing.opened(sealed | {"metadata": sealed["metadata"] | change}, KEYS)
