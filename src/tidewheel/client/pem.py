"""Certificates and keys in PEM: reading files that are being rotated, loading a pair, and joining CA bundles."""

import errno
import os
import re
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias, TypeVar

Password: TypeAlias = str | bytes | Callable[[], str | bytes]

_T = TypeVar("_T")
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_PIPE_CAPACITY = 16_384
_READ_ATTEMPTS = 10


def read_together(read: Callable[[], _T]) -> _T:
    """Call a function that reads several files until it returns the same twice in a row.

    The kubelet replaces all files of a Secret at once, but may do so between the read of a certificate and of its key.
    """
    contents = read()
    for _ in range(_READ_ATTEMPTS):
        before, contents = contents, read()
        if contents == before:
            break
    return contents


def load_key_pair(context: ssl.SSLContext, certificate: bytes, key: bytes, password: Password | None = None) -> None:
    """Load a certificate and its key into a context, without writing the key to a disk. Raises `ssl.SSLError`."""
    with _as_path(certificate) as certificate_path, _as_path(key) as key_path:
        try:
            # With no password at all, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(certificate_path, key_path, password or "")
        except OSError as error:
            # OpenSSL tries to seek in a pipe. That does no harm, but Python reports it in place of any real failure.
            if error.errno != errno.ESPIPE:
                raise
            raise _refusal_of(certificate, key) from None


def _refusal_of(certificate: bytes, key: bytes) -> ssl.SSLError:
    """Return the error that `ssl` gives for this pair when it reads them from files."""
    from cryptography import exceptions, x509
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    reason = None
    with suppress(ValueError, TypeError, exceptions.UnsupportedAlgorithm):
        if x509.load_pem_x509_certificate(certificate).public_key() != load_pem_private_key(key, None).public_key():
            reason = "KEY_VALUES_MISMATCH"
    error = ssl.SSLError(ssl.SSL_ERROR_SSL, "key values mismatch" if reason else "the certificate or key is not usable")
    vars(error).update(library="SSL", reason=reason)
    return error


def certificates_in(pem: bytes) -> list[bytes]:
    """Return the certificates in this text, each with a final line break, and leave out anything else, such as keys."""
    return [each + b"\n" for each in _CERTIFICATE.findall(pem)]


def merge_bundles(present: bytes, own: bytes) -> bytes:
    """Return a bundle that trusts `own`, and the latest others too, since replicas change at different times."""
    had, needed = certificates_in(present), certificates_in(own)
    if not had or not needed:
        return own
    if set(needed) <= set(had):
        return present
    return b"".join(needed + [each for each in had if each not in needed][: len(needed)])


@contextmanager
def _as_path(data: bytes) -> Iterator[str]:
    """Give bytes a path for a moment, since `ssl` loads a certificate and its key from nothing else."""
    if hasattr(os, "memfd_create") and Path("/proc/self/fd").is_dir():
        with os.fdopen(os.memfd_create("pem"), "wb") as memory:
            memory.write(data)
            memory.flush()
            yield f"/proc/self/fd/{memory.fileno()}"
    elif Path("/dev/fd").is_dir() and len(data) <= _PIPE_CAPACITY:
        reader, writer = os.pipe()
        with os.fdopen(reader, "rb"):
            with os.fdopen(writer, "wb") as pipe:
                pipe.write(data)
            yield f"/dev/fd/{reader}"
    else:
        import tempfile

        with tempfile.TemporaryDirectory() as private:
            path = Path(private, "pem")
            path.write_bytes(data)
            yield str(path)
