"""TLS handshakes in memory."""

import ssl
from contextlib import suppress


def strict_handshake(bundle, server_context, host):
    """Return the certificate that a client accepts if it trusts this bundle, and is as strict as Python 3.13."""
    trust = ssl.create_default_context(cadata=bundle.decode())
    trust.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = trust.wrap_bio(down, up, server_hostname=host)
    server = server_context.wrap_bio(up, down, server_side=True)
    for side in (client, server) * 3:
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    return client.getpeercert()
