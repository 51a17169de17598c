"""Seals a result folder, so that only the service can read a workflow's artifact.

The service makes an X25519 key for each investigation, and sends its public half with the job.
A sealed file is the runner's one-time public key, a zip file under AES-256-GCM, and the tag.
"""

import tempfile
import zipfile
from pathlib import Path
from typing import IO

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from pydantic import Field

from oomedic.errors import InputError
from oomedic.records.model import Model
from oomedic.sizes import MIB

SEALED_FILE = "result.sealed"
_KEY_BYTES = 32
_TAG_BYTES = 16


class Recipient(Model):
    """What a dispatched job's JSON has beside the job."""

    seal_for: str | None = Field(None, pattern=r"^[0-9a-f]{64}$")


def new_key() -> str:
    return X25519PrivateKey.generate().private_bytes_raw().hex()


def recipient_of(key: str) -> Recipient:
    return Recipient(seal_for=_private(key).public_key().public_bytes_raw().hex())


def seal(files: dict[str, Path], public_key: str, target: Path) -> None:
    """Packs the files under these names, and encrypts them."""
    own = X25519PrivateKey.generate()
    encryptor = _cipher(own, bytes.fromhex(public_key)).encryptor()
    with tempfile.TemporaryFile() as packed, target.open("wb") as sealed:
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
            for name, path in files.items():
                archive.write(path, name)
        size = packed.tell()
        packed.seek(0)
        sealed.write(own.public_key().public_bytes_raw())
        _copy_through(encryptor, packed, sealed, size)
        sealed.write(encryptor.finalize() + encryptor.tag)


def unseal(source: Path, key: str, archive: Path) -> None:
    """Writes the zip file that `source` holds."""
    with source.open("rb") as sealed, archive.open("wb") as packed:
        try:
            decryptor = _cipher(_private(key), sealed.read(_KEY_BYTES)).decryptor()
            size = source.stat().st_size - _KEY_BYTES - _TAG_BYTES
            _copy_through(decryptor, sealed, packed, size)
            packed.write(decryptor.finalize_with_tag(sealed.read()))
        except (InvalidTag, ValueError):
            raise InputError("it is damaged, or was sealed for another investigation") from None


def _private(key: str) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(bytes.fromhex(key))


def _cipher(own: X25519PrivateKey, other: bytes) -> Cipher[modes.GCM]:
    shared = own.exchange(X25519PublicKey.from_public_bytes(other))
    both = b"".join(sorted((own.public_key().public_bytes_raw(), other)))
    key = HKDF(SHA256(), 32, salt=both, info=b"oomedic artifact").derive(shared)
    # No key is used twice, so the nonce need not vary.
    return Cipher(algorithms.AES(key), modes.GCM(bytes(12)))


def _copy_through(cipher: CipherContext, source: IO[bytes], target: IO[bytes], size: int) -> None:
    for start in range(0, size, MIB):
        target.write(cipher.update(source.read(min(MIB, size - start))))
