"""The certificate that typed webhooks serve, and the renewal of the one that replicas share through a Secret.

A certificate is trusted before it is served. Its successor waits in the Secret for an hour, with both authorities in
the bundle, and the old authority stays there until the renewal after. No authority's key is kept.

A certificate that replaces another without that notice, as when the Secret is emptied, waits in each replica until its
bundle has reached the API server. The old authority is then dropped once all replicas have had time to do the same.
"""

import base64
import math
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from tidewheel.client.certificates import Authority
from tidewheel.client.pem import certificates_in, merge_bundles
from tidewheel.objects.codec import Json
from tidewheel.objects.patches import create_merge_patch
from tidewheel.reconcilers.webhooks.address import ServiceReference, WebhookAddress
from tidewheel.runtime.webhook.tls import ServerIdentity, ServerTls, TlsOptions

_LIFETIME = timedelta(days=365)
_RENEW_BEFORE = timedelta(days=120)
_TRUST_BEFORE_SERVING = timedelta(hours=1)
_SETTLE_SECONDS = 30.0

_FILES = ("tls.crt", "tls.key", "ca.crt")


def renew_secret_data(data: Mapping[str, bytes], host: str, now: datetime) -> dict[str, bytes]:
    """Return the Secret's data as it should be. It equals `data` if nothing is due."""
    current, successor = _usable(data, "tls", host, now), _usable(data, "next", host, now)
    if successor and (not current or _is_due(data.get("next.at", b""), now)):
        return {"ca.crt": data["ca.crt"], "tls.crt": data["next.crt"], "tls.key": data["next.key"]}
    if current and (successor or current[0].not_valid_after_utc - now > _RENEW_BEFORE):
        return dict(data)
    authority = Authority("Tidewheel webhooks")
    pair = authority.issue_server([host], lifetime=_LIFETIME)
    if not current:
        return {"ca.crt": authority.certificate, "tls.crt": pair.certificate, "tls.key": pair.key}
    return {
        "ca.crt": current[1] + authority.certificate,
        "tls.crt": data["tls.crt"],
        "tls.key": data["tls.key"],
        "next.crt": pair.certificate,
        "next.key": pair.key,
        "next.at": (now + _TRUST_BEFORE_SERVING).isoformat().encode(),
    }


def _usable(data: Mapping[str, bytes], stem: str, host: str, now: datetime) -> tuple[x509.Certificate, bytes] | None:
    """Return the certificate and its authority, if the API server would accept it and the key is its own."""
    try:
        certificate = x509.load_pem_x509_certificate(data[f"{stem}.crt"])
        key = load_pem_private_key(data[f"{stem}.key"], None)
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (KeyError, ValueError, TypeError, UnsupportedAlgorithm, x509.ExtensionNotFound):
        return None
    fits = host in names.get_values_for_type(x509.DNSName) and key.public_key() == certificate.public_key()
    if not fits or certificate.not_valid_after_utc <= now:
        return None
    for authority in certificates_in(data.get("ca.crt", b"")):
        try:
            certificate.verify_directly_issued_by(x509.load_pem_x509_certificate(authority))
        except (ValueError, TypeError, InvalidSignature):
            continue
        return certificate, authority
    return None


def _is_due(moment: bytes, now: datetime) -> bool:
    try:
        return datetime.fromisoformat(moment.decode()) <= now
    except (ValueError, TypeError):
        return True


class ServingCertificate:
    """The certificate to serve: given files, one shared through a Secret, or one for this process alone."""

    def __init__(self, address: WebhookAddress) -> None:
        self._host = address.called_host
        self.is_shared = isinstance(address.target, ServiceReference) and address.certificates is None
        self._identity: ServerIdentity | None = None
        """The last one read from the Secret."""
        self._published: tuple[bytes, float] | None = None
        """The last bundle that was stored wherever it is needed, and since when."""
        self._settled: bytes | None = None
        """The shared bundle, once every replica has had time to serve a certificate that it trusts."""
        if address.certificates is None:
            # Behind a Service nothing trusts this one. It lets the server listen while the Secret is being read.
            self.tls = ServerTls(TlsOptions(hosts=[self._host]))
        else:
            certificate, key, bundle = (address.certificates / name for name in _FILES)
            given = bundle if bundle.exists() else None
            self.tls = ServerTls(TlsOptions(certificate_file=certificate, key_file=key, bundle_file=given))

    async def load_secret(self, stored: Mapping[str, str], patch_secret: Callable[[Json], Awaitable[object]]) -> bool:
        """Take the certificate in the shared Secret's data, after filling or renewing it if due. Say if it wrote."""
        data = {key: base64.b64decode(value) for key, value in stored.items()}
        # Not the engine's clock, which a test may set: TLS goes by the real one.
        wanted = renew_secret_data(data, self._host, datetime.now(UTC))
        if wanted != data:
            if "next.crt" in wanted:
                self._take(data)  # It is still good, and must be served even if the renewal cannot be written.
            encoded = {key: base64.b64encode(value).decode() for key, value in wanted.items()}
            await patch_secret({"data": create_merge_patch(dict(stored), encoded)})
        self._take(wanted)
        return wanted != data

    def bundle_for(self, present: bytes) -> bytes:
        """Return the bundle to store where `present` is stored now."""
        own = self.tls.bundle
        return own if own == self._settled else merge_bundles(present, own)

    def note_published(self, now: float) -> float:
        """Note that the bundle is stored wherever it is needed. Return the seconds after which to store it again."""
        bundle = self.tls.bundle
        if self._published is None or self._published[0] != bundle:
            self._published, self._settled = (bundle, now), None
        age = now - self._published[1]
        if self.tls.has_pending:
            if (left := self.tls.propagation_seconds - age) <= 0:
                self.tls.serve_pending()
        elif self.is_shared and self._settled is None:
            if (left := _SETTLE_SECONDS - age) <= 0:
                self._settled = bundle
        else:
            return math.inf
        return max(left, 0)

    def _take(self, data: Mapping[str, bytes]) -> None:
        if (identity := ServerIdentity(*(data[name] for name in _FILES))) != self._identity:
            self.tls.replace(identity)
            if self._identity is None:
                self.tls.serve_pending()
            self._identity = identity
