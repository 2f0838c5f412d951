"""The signing key and the public keys that this project trusts. None of them is ever in the database."""

import hmac
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from counterfoil.kernel.errors import Conflict, Invalid
from counterfoil.project.atomic_write import write_atomically
from counterfoil.project.folder import Folder

SIGNING_KEY_VARIABLE = "COUNTERFOIL_SIGNING_KEY"

_ONCE_LINE = re.compile(rb"once-secret: *([0-9a-f]{64})")
_PUBLIC_PEM = re.compile(r"-----BEGIN PUBLIC KEY-----.*?-----END PUBLIC KEY-----", re.DOTALL)


def key_id(key: Ed25519PublicKey) -> str:
    """A key's id is the key itself, so a seal can be checked for consistency with nothing else at hand."""
    return "ed25519:" + key.public_bytes_raw().hex()


@lru_cache(maxsize=16)
def signer_id(key: Ed25519PrivateKey) -> str:
    """Remembered, since every commit asks."""
    return key_id(key.public_key())


def public_key(id: str) -> Ed25519PublicKey:
    """Raises `ValueError` if `id` is not a key's id."""
    if not re.fullmatch("ed25519:[0-9a-f]{64}", id):
        raise ValueError("not a key id")
    return Ed25519PublicKey.from_public_bytes(bytes.fromhex(id.removeprefix("ed25519:")))


def to_pem(ids: Iterable[str]) -> str:
    form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    return "".join(public_key(id).public_bytes(*form).decode() for id in ids)


def from_pem(text: str, name: str) -> list[str]:
    """The id of each public key in a PEM file."""
    try:
        keys = [serialization.load_pem_public_key(block.encode()) for block in _PUBLIC_PEM.findall(text)]
    except (ValueError, UnsupportedAlgorithm):
        keys = []
    ids = [key_id(key) for key in keys if isinstance(key, Ed25519PublicKey)]
    if not ids:
        hint = "Get the file with: counterfoil keys public > key.pem"
        raise Invalid("invalid_public_key", f"{name} holds no Ed25519 public key in PEM form.", hint)
    return ids


class Keyring:
    """Looks at its files at each use, so a rotation reaches every live process."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.signing_path = folder.data / "keys" / "signing.pem"
        self._trusted = folder.data / "keys" / "trusted"
        self._known: tuple[tuple[int, int], Ed25519PrivateKey] | None = None

    def signer(self) -> Ed25519PrivateKey:
        """The current key, made now if there is none."""
        if key := self._current():
            return key
        with suppress(FileExistsError):  # Of two processes that start together, both use the winner's.
            self._write(self.signing_path, _new_private_pem(), replace=False)
        if key := self._current():
            return key
        message = f"{self.signing_path} is a link to {os.path.realpath(self.signing_path)}, which is not there."
        raise Invalid("invalid_signing_key", message, "Put the key back where the link leads, or remove the link.")

    def trusted(self) -> list[str]:
        """The current key's id, if there is one, then those of earlier keys and of other machines."""
        current = self._current()
        others = [id for path in sorted(self._trusted.glob("*.pem")) for id in from_pem(path.read_text(), str(path))]
        return list(dict.fromkeys([signer_id(current), *others] if current else others))

    def trusts(self, id: str) -> bool:
        current = self._current()
        return (current is not None and id == signer_id(current)) or id in self.trusted()

    def trust(self, id: str) -> None:
        self._write(self._trusted / f"{id.removeprefix('ed25519:')}.pem", to_pem([id]).encode(), replace=True)

    def rotate(self) -> None:
        """Destroy the private key for a new one. What the old key sealed stays trusted."""
        if os.environ.get(SIGNING_KEY_VARIABLE):
            hint = "Run `counterfoil keys trust` with the present key's id on each machine, then change the variable."
            raise Conflict("key_from_environment", f"The signing key comes from {SIGNING_KEY_VARIABLE}.", hint)
        self.trust(signer_id(self.signer()))
        self._write(self.signing_path, _new_private_pem() + _once_line(self.once_secret()), replace=True)

    def private_pem(self) -> bytes:
        pem, inherited = _pem_of(self.signer()), self._inherited_secret()
        return pem + _once_line(inherited) if inherited else pem

    def once_secret(self) -> bytes:
        """What `once_per` makes its digests with. It is derived from the first signing key, and each rotation hands it
        on in a line after the new key, so it goes wherever the key's text does.
        """
        first = self.signer().private_bytes_raw()  # Read first, since a rotation meanwhile then leaves the line.
        return self._inherited_secret() or hmac.digest(first, b"counterfoil once_per", "sha256")

    def adopt(self, pem: bytes) -> None:
        """Sign with this private key from now on, unless there is a key already."""
        _private_key(pem, "The key")
        if self._current() is None:
            self._write(self.signing_path, pem, replace=True)

    def _inherited_secret(self) -> bytes | None:
        text = os.environ.get(SIGNING_KEY_VARIABLE, "").encode() or self._folder.read_bytes(self.signing_path) or b""
        return bytes.fromhex(found[1].decode()) if (found := _ONCE_LINE.search(text)) else None

    def _current(self) -> Ed25519PrivateKey | None:
        if given := os.environ.get(SIGNING_KEY_VARIABLE):
            return _private_key(given.replace("\\n", "\n").encode(), SIGNING_KEY_VARIABLE)
        try:
            status = self.signing_path.stat()
        except FileNotFoundError:
            return None
        version, known = (status.st_ino, status.st_mtime_ns), self._known
        if known is None or known[0] != version:
            pem = self._folder.read_bytes(self.signing_path) or b""
            known = self._known = version, _private_key(pem, str(self.signing_path))
        return known[1]

    def _write(self, path: Path, content: bytes, *, replace: bool) -> None:
        self._folder.make_data()
        write_atomically(path, [content], replace=replace, make_parents=True)


@lru_cache(maxsize=16)
def _private_key(pem: bytes, name: str) -> Ed25519PrivateKey:
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        if isinstance(key := serialization.load_pem_private_key(pem, password=None), Ed25519PrivateKey):
            return key
    hint = "Restore it, or make one with: openssl genpkey -algorithm ed25519"
    raise Invalid("invalid_signing_key", f"{name} is not an unencrypted Ed25519 private key in PEM form.", hint)


def _once_line(secret: bytes) -> bytes:
    return f"once-secret: {secret.hex()}\n".encode()


def _new_private_pem() -> bytes:
    return _pem_of(Ed25519PrivateKey.generate())


def _pem_of(key: Ed25519PrivateKey) -> bytes:
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(*form)
