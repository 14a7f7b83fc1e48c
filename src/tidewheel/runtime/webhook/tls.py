"""A webhook server's TLS: a given or self-made certificate, the bundle that trusts it, and whom the server trusts.

The certificate can be replaced while serving. No connection is dropped, files that do not load change nothing, and a
certificate that comes with another bundle waits until the clients have been given that bundle.
"""

import logging
import os
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeAlias

from tidewheel.client.pem import Password, certificates_in, load_key_pair, read_together
from tidewheel.objects.errors import TidewheelError

FilePath: TypeAlias = str | os.PathLike[str]

logger = logging.getLogger("tidewheel.webhooks")


@dataclass(frozen=True, kw_only=True)
class TlsOptions:
    """Where a webhook server's certificate comes from, and which clients it trusts."""

    hosts: Sequence[str] = ()
    """The names in a self-made certificate, which is used if there is no `certificate_file`."""
    certificate_file: FilePath | None = None
    key_file: FilePath | None = None
    """None if the key is in the certificate's file."""
    password: Password | None = field(default=None, repr=False)
    bundle: bytes | None = None
    bundle_file: FilePath | None = None
    """With neither of these two, clients are told to trust the certificate itself."""
    context: ssl.SSLContext | None = None
    """A context to load the certificate into, in place of a new one."""
    verify_mode: ssl.VerifyMode | None = None
    """By default, a client's certificate is optional if an authority for clients is given, and else not asked for."""
    client_ca_file: FilePath | None = None
    client_ca_folder: FilePath | None = None
    client_ca_data: str | bytes | None = None

    def given_bundle(self) -> bytes | None:
        """Return the CA bundle that the user has given, if any."""
        if self.bundle is None and self.bundle_file is not None:
            return _only_certificates(_read(self.bundle_file), self.bundle_file)
        return self.bundle


class ServerIdentity(NamedTuple):
    """A certificate, its key and the bundle that trusts it, all in PEM."""

    certificate: bytes
    key: bytes
    bundle: bytes

    def __repr__(self) -> str:
        return "<ServerIdentity>"


class ServerTls:
    """A webhook server's `SSLContext`, and the CA bundle that its clients need."""

    propagation_seconds = 5.0
    """How long to allow each API server for taking up a bundle that has been stored."""

    def __init__(self, options: TlsOptions) -> None:
        self._options = options
        self._last_error: str | None = None
        self._self_made: ServerIdentity | None = None
        if options.certificate_file is None:
            # The cryptography package is heavy, and given files do without it.
            from tidewheel.client.certificates import Authority

            authority = Authority("Tidewheel webhooks")
            pair = authority.issue_server(options.hosts)
            self._self_made = ServerIdentity(pair.certificate, pair.key, authority.certificate)
        self._contents = read_together(self._read_files)
        self._served = self._identity(self._contents)
        self._pending: tuple[ServerIdentity, ssl.SSLContext] | None = None
        self.context = self._newest = self._load(self._served, options.context)
        if options.context is None:
            self.context.sni_callback = self._use_newest

    @property
    def bundle(self) -> bytes:
        """What clients must trust, in PEM. It covers both the served certificate and a pending one."""
        if self._pending is None:
            return self._served.bundle
        return b"".join(dict.fromkeys(certificates_in(self._pending[0].bundle + self._served.bundle)))

    @property
    def has_pending(self) -> bool:
        """Whether a new certificate waits for `serve_pending`."""
        return self._pending is not None

    def reload(self) -> None:
        """Replace the certificate if the files have changed."""
        try:
            if (contents := read_together(self._read_files)) == self._contents:
                return
            self.replace(self._identity(contents))
        except TidewheelError as error:
            if str(error) != self._last_error:
                logger.warning("%s The certificate loaded earlier stays in use.", error)
            self._last_error = str(error)
            return
        self._contents, self._last_error = contents, None
        logger.info("The webhook server has loaded its changed certificate files.")

    def replace(self, identity: ServerIdentity) -> None:
        """Serve this certificate at once if its bundle is the served one's. Otherwise it becomes the pending one."""
        # A new context first: a certificate loaded without its key would break the one that is serving.
        self._pending = identity, self._load(identity, None)
        if identity.bundle == self._served.bundle:
            self.serve_pending()

    def serve_pending(self) -> None:
        """Serve the pending certificate, if there is one. Call it once the clients trust `bundle`."""
        if self._pending is not None:
            (self._served, self._newest), self._pending = self._pending, None
            if self._options.context is not None:
                self._load(self._served, self._options.context)

    def _use_newest(self, connection: ssl.SSLSocket | ssl.SSLObject, name: str | None, _: object) -> None:
        connection.context = self._newest

    def _read_files(self) -> dict[FilePath, bytes]:
        options = self._options
        files = (options.certificate_file, options.key_file, options.bundle_file, options.client_ca_file)
        return {file: _read(file) for file in files if file is not None}

    def _identity(self, contents: dict[FilePath, bytes]) -> ServerIdentity:
        options = self._options
        bundle = options.bundle
        if bundle is None and (file := options.bundle_file or options.certificate_file) is not None:
            bundle = _only_certificates(contents[file], file)
        if (file := options.certificate_file) is not None:
            return ServerIdentity(contents[file], contents[options.key_file or file], bundle or b"")
        assert self._self_made is not None
        return self._self_made if bundle is None else self._self_made._replace(bundle=bundle)

    def _load(self, identity: ServerIdentity, context: ssl.SSLContext | None) -> ssl.SSLContext:
        options, context = self._options, context or ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            load_key_pair(context, identity.certificate, identity.key, options.password)
        except OSError as error:
            raise TidewheelError(
                f"The webhook server cannot use the certificate {options.certificate_file or 'that it made'}: {error}. "
                "Check that it is PEM, that the key is its own, and the key's password."
            ) from error
        self._trust_clients(context)
        return context

    def _trust_clients(self, context: ssl.SSLContext) -> None:
        options, data = self._options, self._options.client_ca_data
        if isinstance(data, bytes) and b"-----BEGIN" in data:
            data = data.decode(errors="ignore")  # The ssl module takes bytes for DER.
        if options.client_ca_file or options.client_ca_folder or data:
            try:
                context.load_verify_locations(options.client_ca_file, options.client_ca_folder, data)
            except OSError as error:
                raise TidewheelError(f"The authority for the webhook's clients does not load: {error}.") from error
            if context.verify_mode == ssl.CERT_NONE:
                context.verify_mode = ssl.CERT_OPTIONAL
        if options.verify_mode is not None:
            context.verify_mode = options.verify_mode


def _read(file: FilePath) -> bytes:
    try:
        return Path(file).read_bytes()
    except OSError as error:
        raise TidewheelError(f"The webhook server cannot read {file}: {error.strerror}.") from error


def _only_certificates(content: bytes, file: FilePath) -> bytes:
    """Return only the certificates, since a bundle gets published and the file may hold a private key as well."""
    if not (found := certificates_in(content)):
        raise TidewheelError(f"The webhook server finds no PEM certificate in {file}.")
    return b"".join(found)
