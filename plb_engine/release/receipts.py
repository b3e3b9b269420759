"""Receipts: the envelope, its digest and its optional signature."""

import hashlib
import hmac
import json
import os
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec import UNSET, Struct
from msgspec.structs import asdict

from plb_engine.documents import read_text
from plb_engine.errors import InputError, VerificationFailed

JOB = "job-receipt/v1"
EVALUATION = "evaluation-receipt/v1"
COMPARISON = "paired-comparison-artifact/v1"

Receipt = Mapping[str, Any]
"""As plain JSON, which is what the digest covers. `formats` has the structures of its parts."""

_SECRET_VARIABLES = ("PLB_SIGNING_SECRET", "PRIVATELABBENCH_SIGNING_SECRET")
_SIGNATURE_ALGORITHM = "hmac-sha256"
_MAX_BYTES = 2**31


def signing_secret(configured: str | None = None) -> str | None:
    """The secret given, or else the environment's."""
    return next(filter(None, (configured, *map(os.environ.get, _SECRET_VARIABLES))), None)


def local_receipt(
    schema: str, shareable: Struct | Receipt, local: Struct, *, secret: str | None = None
) -> dict[str, Any]:
    """Its `shareable` part is only a candidate: nothing in it has passed the gate."""
    return sealed({**_envelope(schema, "local"), "shareable": shareable, "local": local}, secret)


def shareable_receipt(schema: str, shareable: Receipt, *, secret: str | None = None) -> dict[str, Any]:
    """With an id and a time of its own, so that nothing links it to the local receipt. Exporters give plain JSON."""
    return _with_integrity({**_envelope(schema, "shareable"), "shareable": shareable}, secret)


def sealed(fields: Receipt, secret: str | None = None) -> dict[str, Any]:
    """The fields as plain JSON, with undefined numbers as null, and their `integrity`."""
    return _with_integrity(json.loads(json.dumps(fields, default=_set_fields), parse_constant=lambda _: None), secret)


def _set_fields(part: Struct) -> dict[str, Any]:
    """Unlike `to_builtins`, this leaves NumPy's floats to `json`, which takes them."""
    return {name: value for name, value in asdict(part).items() if value is not UNSET}


def _with_integrity(plain: Receipt, secret: str | None) -> dict[str, Any]:
    payload = _payload(plain)
    integrity = {"algorithm": "sha256", "payload_sha256": hashlib.sha256(payload).hexdigest(), "signed": bool(secret)}
    if secret:
        integrity |= {"signature_algorithm": _SIGNATURE_ALGORITHM, "signature": _signature(payload, secret)}
    return {**plain, "integrity": integrity}


def content_digest(fields: Receipt) -> str:
    return hashlib.sha256(_payload(fields)).hexdigest()


def is_intact(receipt: Receipt) -> bool:
    stated = receipt.get("integrity")
    is_sha256 = isinstance(stated, Mapping) and stated.get("algorithm") == "sha256"
    return is_sha256 and receipt["integrity"].get("payload_sha256") == content_digest(receipt)


def read_receipt(path: str | Path) -> dict[str, Any]:
    text = read_text(path, _MAX_BYTES)
    try:
        receipt = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError):
        receipt = None
    if not isinstance(receipt, dict):
        raise InputError("This is not a receipt.", place=str(path), fix="Name a JSON receipt that plb wrote.")
    return receipt


def verify_receipt(path: str | Path, secret: str | None = None) -> str:
    """Check the digest and, given a secret, the signature. Returns a sentence that says what was checked."""
    receipt, secret = read_receipt(path), signing_secret(secret)
    fix = "Do not rely on it. Ask its author for the original."
    if not is_intact(receipt):
        raise VerificationFailed("The receipt does not match its digest.", place=str(path), fix=fix, code="bad-digest")
    integrity = receipt["integrity"]
    if secret is None:
        if integrity.get("signed"):
            return "The digest matches. The signature was not checked, because no secret was given."
        return "The digest matches. The receipt is not signed, so this rules out accidents but not forgery."
    if not integrity.get("signed") or integrity.get("signature_algorithm") != _SIGNATURE_ALGORITHM:
        reason = "A secret was given, but the receipt is not signed."
        raise VerificationFailed(reason, place=str(path), fix=fix, code="not-signed")
    if not hmac.compare_digest(_bytes(str(integrity.get("signature"))), _bytes(_signature(_payload(receipt), secret))):
        reason = "The signature does not match: the secret is wrong, or the receipt was changed."
        raise VerificationFailed(reason, place=str(path), fix=fix, code="bad-signature")
    return "The digest and the signature match."


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _envelope(schema: str, scope: str) -> dict[str, Any]:
    id_key = "comparison_id" if schema == COMPARISON else "receipt_id"
    return {"schema_version": schema, id_key: str(uuid.uuid4()), "created_at": now(), "scope": scope}


def _payload(receipt: Receipt) -> bytes:
    covered = {key: value for key, value in receipt.items() if key != "integrity"}
    return _bytes(json.dumps(covered, sort_keys=True, separators=(",", ":"), ensure_ascii=False))


def _signature(payload: bytes, secret: str) -> str:
    return hmac.new(_bytes(secret), payload, "sha256").hexdigest()


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A repeated key would let a reader see one value while the digest covers another."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError
    return fields
