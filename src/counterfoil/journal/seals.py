"""A seal is a signed statement of a chain's length and head: a DSSE envelope, signed with Ed25519."""

import base64
import json
from collections import deque
from typing import Literal

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from counterfoil.journal.entries import damaged
from counterfoil.journal.keys import public_key, signer_id
from counterfoil.kernel.contract import Record
from counterfoil.kernel.errors import Corrupt

PAYLOAD_TYPE = "application/vnd.counterfoil.seal+json"


class Head(Record):
    """What a seal states."""

    v: Literal[1] = 1
    tenant: str
    chain: str
    length: int
    hash: str


_made_lately: deque[tuple[str, Head, str]] = deque(maxlen=64)
"""Seals that this process has made need no checking, which takes three times as long as signing."""


def seal(head: Head, key: Ed25519PrivateKey) -> str:
    payload = head.model_dump_json().encode()
    envelope = _envelope(payload, signer_id(key), key.sign(_signed_bytes(payload)))
    _made_lately.append((envelope, head, signer_id(key)))
    return envelope


def unseal(envelope: str | None, chain: str) -> tuple[Head, str]:
    """What a seal states and which key signed it. Whether that key is to be trusted is the caller's question."""
    for made, head, key in reversed(_made_lately.copy()):
        if made == envelope:
            return head, key
    try:
        fields = json.loads(envelope or "")
        (signature,) = fields["signatures"]
        payload, signed = base64.b64decode(fields["payload"]), base64.b64decode(signature["sig"])
        # Base64 and JSON each have several spellings of one value. Only ours is a seal, so that no edit goes unseen.
        if _envelope(payload, signature["keyid"], signed) != envelope:
            raise ValueError
        public_key(signature["keyid"]).verify(signed, _signed_bytes(payload))
        return Head.model_validate_json(payload), signature["keyid"]
    except InvalidSignature:
        raise damaged(f"The seal of {chain} does not match its signature.") from None
    except (ValueError, TypeError, KeyError, RecursionError):
        raise damaged(f"The seal of {chain} is missing or malformed.") from None


def untrusted(chain: str, key: str) -> Corrupt:
    return Corrupt(
        "untrusted_key",
        f"The seal of {chain} was made with a key that is not trusted, {key}.",
        "Machines that share a store must share COUNTERFOIL_SIGNING_KEY. "
        f"Only if you know that key to be yours: counterfoil keys trust {key}",
    )


def _envelope(payload: bytes, key: str, signature: bytes) -> str:
    stated, signed = base64.b64encode(payload).decode(), base64.b64encode(signature).decode()
    signatures = f'[{{"keyid":"{key}","sig":"{signed}"}}]'
    return f'{{"payload":"{stated}","payloadType":"{PAYLOAD_TYPE}","signatures":{signatures}}}'


def _signed_bytes(payload: bytes) -> bytes:
    return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)
