"""SHA-256 digests, and the canonical JSON (RFC 8785) that they are taken over."""

import hashlib
import re
from typing import Any

import rfc8785

from counterfoil.kernel import jsontext

_FLOAT_OR_LARGE = re.compile(r'[:,\[](?<![^"]:)-?(?:\d+[.e]|\d{16})', re.ASCII)


def digest(*pieces: bytes) -> str:
    """`sha256:` and the hex digest of the pieces, one after another."""
    return written(hashlib.sha256(b"".join(pieces)).digest())


def json_digest(value: object) -> str:
    """The digest of any JSON value, whatever the order of its keys."""
    return digest(jsontext.encode(value, sort_keys=True))


def written(sha256: bytes) -> str:
    return "sha256:" + sha256.hex()


def canonical(record: Any) -> bytes:
    """RFC 8785 bytes of a record that we built.

    It cannot hold integers from 2^53 or lone surrogates, so what a model, a tool or a user wrote goes
    through `jsontext.encode` instead.
    """
    # The standard encoder is many times faster, and differs only on floats, large integers and keys beyond ASCII.
    text = jsontext.SORTED.encode(record)
    return text.encode() if text.isascii() and not _FLOAT_OR_LARGE.search("," + text) else rfc8785.dumps(record)
