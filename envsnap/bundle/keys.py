"""The keys that sign: this user's own, made on first use; a throwaway; or an SSH key of theirs."""

import base64
import contextlib
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from envsnap.bundle import disk, keystore, sshsig
from envsnap.bundle.errors import BundleError, SigningError
from envsnap.text import one_line

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

Source = Literal["own", "throwaway", "personal"]
_PASSPHRASE_SECONDS = 300
_ADVICE = "Give an Ed25519, ECDSA or RSA key made by ssh-keygen, or leave out --key."


@dataclass(frozen=True)
class SigningKey:
    sign: Callable[[bytes], bytes]  # From a message to its armoured signature.
    signer: sshsig.Signer
    source: Source


def load_key(path: Path | None = None) -> SigningKey:
    """The SSH key at `path`; without one, the user's own, or a throwaway if none can be stored."""
    return _personal_key(path) if path else _first_allowed(_own_key)


def throwaway_key() -> SigningKey:
    return _first_allowed(lambda kind: _tried(_generate(kind), "throwaway"))


def _refusals() -> tuple[type[Exception], ...]:
    from cryptography.exceptions import InternalError, UnsupportedAlgorithm

    return InternalError, UnsupportedAlgorithm, BundleError, ValueError


def _first_allowed(make: Callable[[str], SigningKey]) -> SigningKey:
    for kind in keystore.KINDS:
        with contextlib.suppress(*_refusals()):
            return make(kind)
    raise SigningError(
        "this machine's OpenSSL refuses both Ed25519 and ECDSA, so nothing can be signed",
        "Check OPENSSL_CONF, or give an RSA key with --key.",
    )


def _generate(kind: str) -> "PrivateKeyTypes":
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519

    if kind == "ed25519":
        return ed25519.Ed25519PrivateKey.generate()
    return ec.generate_private_key(ec.SECP256R1())


def _own_key(kind: str) -> SigningKey:
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    path = keystore.own_key_path(kind)
    with contextlib.suppress(OSError, TypeError, ValueError):
        return _tried(_parse(keystore.read_key_file(path)), "own")
    private = _generate(kind)
    new = _tried(private, "throwaway")
    stored = private.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):  # Another run was first: its key is the one.
            disk.create(path, stored)
            disk.create(path.with_suffix(".pub"), f"{new.signer.public_key}\n".encode())
        return _tried(_parse(keystore.read_key_file(path)), "own")
    except (OSError, TypeError, ValueError):
        return new


def _parse(key_file: bytes) -> "PrivateKeyTypes":
    from cryptography.hazmat.primitives import serialization

    if b"BEGIN OPENSSH" in key_file:
        return serialization.load_ssh_private_key(key_file, None)
    return serialization.load_pem_private_key(key_file, None)


def _tried(private: "PrivateKeyTypes", source: Source) -> SigningKey:
    """FIPS mode can load a key that it will not sign with, so the key signs once here."""
    sign = partial(_sign, private)
    return SigningKey(sign, sshsig.verify(sign(b""), b""), source)


def _sign(private: "PrivateKeyTypes", message: bytes) -> bytes:
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, utils
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    line = private.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    algorithm, encoded = line.split()
    data = sshsig.signed_data(message)
    if isinstance(private, ed25519.Ed25519PrivateKey):
        raw = private.sign(data)
    elif isinstance(private, ec.EllipticCurvePrivateKey):
        hashing = {256: hashes.SHA256(), 384: hashes.SHA384(), 521: hashes.SHA512()}
        pair = utils.decode_dss_signature(private.sign(data, ec.ECDSA(hashing[private.key_size])))
        raw = sshsig.joined(*(n.to_bytes(n.bit_length() // 8 + 1, "big") for n in pair))
    elif isinstance(private, rsa.RSAPrivateKey):
        algorithm, raw = b"rsa-sha2-512", private.sign(data, padding.PKCS1v15(), hashes.SHA512())
    else:
        raise ValueError("its kind is not supported")
    return sshsig.armoured(base64.b64decode(encoded), algorithm, raw)


def _personal_key(path: Path) -> SigningKey:
    try:
        key_file = keystore.read_key_file(path)
    except OSError as error:
        raise SigningError(f"cannot read the key {path}: {error.strerror}", _ADVICE) from None
    with contextlib.suppress(TypeError, *_refusals()):
        return _tried(_parse(key_file), "personal")
    if not (keystore.public_half(key_file) or b"PRIVATE KEY-----" in key_file):
        raise SigningError(f"{path} is not an SSH key", _ADVICE)
    # It has a passphrase, or lives in an agent. Signing once now finds out, before a long run,
    # whether that will work.
    sign = partial(_sign_with_ssh_keygen, path.absolute())
    try:
        return SigningKey(sign, sshsig.verify(sign(b""), b""), "personal")
    except BundleError as error:
        raise SigningError(f"cannot sign with {path}: {error.detail}", _ADVICE) from None


def _sign_with_ssh_keygen(key: Path, message: bytes) -> bytes:
    advice = "Add the key to your agent with ssh-add, or leave out --key."
    try:
        with tempfile.TemporaryDirectory(prefix="envsnap-") as folder:
            # Not on standard input, which ssh-keygen would read a passphrase from.
            disk.create(file := Path(folder, "message"), message)
            done = subprocess.run(
                ["ssh-keygen", "-q", "-Y", "sign", "-n", sshsig.NAMESPACE, "-f", key, file],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PASSPHRASE_SECONDS,
            )
            if done.returncode == 0:
                return file.with_suffix(".sig").read_bytes()
            reason = one_line(done.stderr.decode(errors="replace"))
    except subprocess.TimeoutExpired:
        reason = "no passphrase was given"
    except OSError as error:
        reason = f"it needs ssh-keygen ({error.strerror})"
    raise SigningError(f"cannot sign with {key}: {reason}", advice)
