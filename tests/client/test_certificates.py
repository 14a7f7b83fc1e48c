import ssl
import stat
from datetime import timedelta

import pytest

from tests.support.tls import strict_handshake
from tidewheel.client.certificates import Authority
from tidewheel.objects.errors import TidewheelError

LONG = f"{'a' * 60}.{'b' * 60}.svc"


def handshake(authority, pair, host):
    return strict_handshake(authority.certificate, pair.server_context(), host)


@pytest.mark.parametrize("host", [LONG, "localhost", "127.0.0.1", "::1"])
def test_a_strict_client_accepts_each_host(host):
    authority = Authority("test")
    assert handshake(authority, authority.issue_server([LONG, "localhost", "127.0.0.1", "[::1]"]), host)


@pytest.mark.parametrize(("host", "minutes", "problem"), [("other", 5, "mismatch"), ("localhost", -5, "expired")])
def test_a_certificate_is_good_only_for_its_hosts_and_lifetime(host, minutes, problem):
    authority = Authority("test")
    with pytest.raises(ssl.SSLCertVerificationError, match=problem):
        handshake(authority, authority.issue_server(["localhost"], lifetime=timedelta(minutes=minutes)), host)


def test_a_key_is_written_privately_and_never_shown(tmp_path):
    pair = Authority("test").issue_client("ada")
    _, key = pair.write(tmp_path, "ada")
    assert (key.read_bytes(), stat.S_IMODE(key.stat().st_mode)) == (pair.key, 0o600)
    assert "PRIVATE" not in repr(pair)


def test_a_server_needs_a_host():
    with pytest.raises(TidewheelError, match="at least one"):
        Authority("test").issue_server([])
