"""Certificate files that are replaced while the server reads them."""

from pathlib import Path

import pytest

from tests.support.tls import strict_handshake
from tidewheel.client.certificates import Authority
from tidewheel.lifecycle.api.listener import tls_context
from tidewheel.lifecycle.settings import Settings
from tidewheel.runtime.webhook.tls import ServerTls, TlsOptions


@pytest.mark.parametrize("reads", [1, 2, 3, 4])
@pytest.mark.parametrize("server", ["starting", "running", "lifecycle"])
def test_files_that_are_rotated_between_two_reads_are_never_mixed(tmp_path, monkeypatch, caplog, server, reads):
    certificate, key, bundle = (tmp_path / name for name in ("tls.crt", "tls.key", "ca.crt"))
    options, read_bytes, issued = (
        TlsOptions(certificate_file=certificate, key_file=key, bundle_file=bundle),
        Path.read_bytes,
        [],
    )

    def rotate():
        issued.append(authority := Authority("test"))
        authority.issue_server(["host"]).write(tmp_path, "tls")
        authority.pair.write(tmp_path, "ca")

    def read(path):
        nonlocal reads
        content, reads = read_bytes(path), reads - 1
        if reads == 0:
            rotate()
        return content

    rotate()
    tls = ServerTls(options)
    rotate()
    monkeypatch.setattr(Path, "read_bytes", read)
    if server == "lifecycle":
        context = tls_context(Settings(tls_certificate=str(certificate), tls_key=str(key)))
        assert strict_handshake(issued[-1].certificate, context, "host")
        return
    if server == "starting":
        tls = ServerTls(options)
    else:
        tls.reload()
        assert strict_handshake(issued[0].certificate, tls.context, "host")
        assert tls.bundle == issued[-1].certificate + issued[0].certificate
        tls.serve_pending()
    assert tls.bundle == issued[-1].certificate
    assert strict_handshake(tls.bundle, tls.context, "host")
    assert "stays in use" not in caplog.text
