"""TLS contexts from PEM text, trusting what kubectl trusts and keeping private keys off the disk."""

import ssl

from tidewheel.client.auth.credentials import CredentialsError
from tidewheel.client.pem import certificates_in, load_key_pair


def build_context(
    *, ca: bytes | None, insecure: bool, certificate: bytes | None, key: bytes | None, origin: str
) -> ssl.SSLContext:
    """Make the TLS context of a client. `origin` names the source of the certificates in errors."""
    # Not `create_default_context`: from Python 3.13 its strict mode refuses CAs without key identifiers or key usage,
    # which many clusters have.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # As in Go, the CA given need not be a root.
    if insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif ca is None:
        context.load_default_certs()
    else:
        try:
            context.load_verify_locations(cadata=b"".join(certificates_in(ca)).decode())
        except (ssl.SSLError, ValueError):
            raise CredentialsError(
                f"The certificate authority of {origin} is not a PEM certificate. Get it from the cluster again."
            ) from None
    if certificate is not None or key is not None:
        _load_identity(context, certificate, key, origin)
    return context


def _load_identity(context: ssl.SSLContext, certificate: bytes | None, key: bytes | None, origin: str) -> None:
    if certificate is None or key is None:
        raise CredentialsError(f"Only one of a client certificate and its key is given by {origin}. Give both.")

    def refuse_password() -> bytes:
        # OpenSSL would otherwise ask on the terminal, and block the event loop.
        raise CredentialsError(f"The client key of {origin} is encrypted. Give one without a passphrase.")

    try:
        load_key_pair(context, certificate, key, refuse_password)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            problem = "do not belong together"
        else:
            problem = f"are not usable ({error.reason or 'not in PEM form'})"
        raise CredentialsError(f"The client certificate and key of {origin} {problem}. Get a new pair.") from None
