"""A private certificate authority, for servers whose clients are told to trust it.

The certificates pass strict X.509 validation, which Python applies by default from 3.13.
"""

import ipaddress
import os
import ssl
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from tidewheel.client.pem import load_key_pair
from tidewheel.objects.errors import TidewheelError

_LIFETIME = timedelta(days=3650)
_CLOCK_SKEW = timedelta(hours=1)
_LONGEST_COMMON_NAME = 64


@dataclass(frozen=True, slots=True)
class KeyPair:
    """A certificate and its private key, both in PEM."""

    certificate: bytes
    key: bytes = field(repr=False)

    def write(self, folder: Path, name: str) -> tuple[Path, Path]:
        """Write `name.crt` and `name.key`, and return their paths in that order."""
        return write_private(folder / f"{name}.crt", self.certificate), write_private(folder / f"{name}.key", self.key)

    def server_context(self) -> ssl.SSLContext:
        """Return a TLS context that serves this certificate."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        load_key_pair(context, self.certificate, self.key)
        return context


class Authority:
    """A new self-signed certificate authority, which issues server and client certificates."""

    def __init__(self, name: str) -> None:
        self._key = _new_key()
        self._name = _subject(name)
        builder = self._builder(self._name, self._key, _LIFETIME, authority=True)
        self.pair = self._sign(builder, self._key)

    @property
    def certificate(self) -> bytes:
        """What peers must trust, in PEM."""
        return self.pair.certificate

    def issue_server(self, hosts: Iterable[str], *, lifetime: timedelta = _LIFETIME) -> KeyPair:
        """Issue a certificate that is valid for these DNS names and IP addresses."""
        names = list(dict.fromkeys(hosts))
        if not names:
            raise TidewheelError("A server certificate needs a host. Give at least one DNS name or IP address.")
        alternatives = x509.SubjectAlternativeName([_alternative_name(name) for name in names])
        key = _new_key()
        builder = (
            self._builder(_subject(names[0][:_LONGEST_COMMON_NAME]), key, lifetime)
            .add_extension(alternatives, critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        )
        return self._sign(builder, key)

    def issue_client(self, user: str, groups: Iterable[str] = (), *, lifetime: timedelta = _LIFETIME) -> KeyPair:
        """Issue a certificate that Kubernetes reads as this user in these groups."""
        key = _new_key()
        builder = self._builder(_subject(user, groups), key, lifetime).add_extension(
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]), critical=False
        )
        return self._sign(builder, key)

    def _builder(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, lifetime: timedelta, *, authority: bool = False
    ) -> x509.CertificateBuilder:
        now = datetime.now(UTC)
        usage = x509.KeyUsage(
            digital_signature=True,
            key_cert_sign=authority,
            crl_sign=authority,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        return (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(self._name)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - _CLOCK_SKEW)
            .not_valid_after(now + lifetime)
            .add_extension(x509.BasicConstraints(ca=authority, path_length=None), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False)
        )

    def _sign(self, builder: x509.CertificateBuilder, key: ec.EllipticCurvePrivateKey) -> KeyPair:
        certificate = builder.sign(self._key, hashes.SHA256())
        return KeyPair(certificate.public_bytes(serialization.Encoding.PEM), _pem(key))


def signing_key() -> bytes:
    """Return a new private key in PEM, for signing tokens."""
    return _pem(_new_key())


def write_private(path: Path, content: bytes) -> Path:
    """Write a file that only its owner can read, and that no reader sees half written."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    with os.fdopen(descriptor, "wb") as file:
        file.write(content)
    return Path(draft).replace(path)


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    # The API server cannot take a public key out of PKCS #8.
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )


def _subject(name: str, groups: Iterable[str] = ()) -> x509.Name:
    organizations = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    return x509.Name([*organizations, x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host.strip("[]")))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())
