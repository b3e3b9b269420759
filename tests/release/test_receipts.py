import hashlib
import hmac
import json

import pytest

from plb_engine.release.receipts import EVALUATION, local_receipt, sealed


@pytest.fixture
def verify(plb, tmp_path):
    def run(receipt, *options):
        (tmp_path / "receipt.json").write_text(receipt if isinstance(receipt, str) else json.dumps(receipt))
        return plb("verify", tmp_path / "receipt.json", *options)

    return run


def test_the_digest_and_signature_cover_canonical_json():
    integrity = sealed({"b": [1.5, float("nan")], "a": "é"}, "key")["integrity"]
    payload = '{"a":"é","b":[1.5,null]}'.encode()
    assert integrity["payload_sha256"] == hashlib.sha256(payload).hexdigest()
    assert integrity["signature"] == hmac.new(b"key", payload, hashlib.sha256).hexdigest()


def test_verify_finds_edits_and_forgeries(verify):
    signed = local_receipt(EVALUATION, {"mae": 1}, {}, secret="key")
    forged = {**signed, "shareable": {"mae": 0}}
    assert "signature match" in verify(signed, "--signing-secret", "key").out
    assert "not checked" in verify(signed).out
    assert verify(forged).code == 1
    assert verify(signed, "--signing-secret", "other").code == 1
    assert verify(sealed(forged), "--signing-secret", "key").code == 1
    assert verify(sealed(forged, "other"), "--signing-secret", "key").code == 1
    assert verify({"shareable": {}}).code == 1


def test_verify_refuses_what_is_not_a_receipt(verify):
    repeated = '{"shareable": "shown first", ' + json.dumps(local_receipt(EVALUATION, {}, {}))[1:]
    assert [verify(text).code for text in ("", "[]", "[" * 100_000, repeated)] == [2] * 4


def test_a_job_is_signed_with_the_secret_in_the_environment(shop, plb, monkeypatch):
    monkeypatch.setenv("PLB_SIGNING_SECRET", "marker-key")
    shop.run()
    for path in (shop.receipt, shop.export):
        assert "signature match" in plb("verify", path).out
        assert "marker-key" not in path.read_text()
