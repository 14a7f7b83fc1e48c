"""Listening on hosts with either address family or both. Wildcards are bound to loopback here, and recorded."""

import errno
import socket
from contextlib import ExitStack

import pytest

from tidewheel.client.network import host_and_port, listen, local_host

V4, V6 = socket.AF_INET, socket.AF_INET6
LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@pytest.fixture
def bind(monkeypatch):
    """Listen while each of `errors`, a family and an error's number, happens once. Return the addresses asked for."""
    create_server = socket.create_server

    def bind(host, port=0, errors=()):
        errors, asked = list(errors), {}

        def create(address, family):
            if errors and errors[0][0] == family:
                raise OSError(errors.pop(0)[1], "refused")
            made = create_server((LOOPBACK.get(address[0], address[0]), *address[1:]), family=family)
            asked[made] = address[0]
            return made

        monkeypatch.setattr(socket, "create_server", create)
        with ExitStack() as stack:
            sockets = [stack.enter_context(each) for each in listen(host, port)]
            assert len({each.getsockname()[1] for each in sockets}) == 1
            for each in sockets:
                socket.create_connection(each.getsockname()[:2]).close()
        assert all(each.fileno() == -1 for each in asked)
        return [asked[each] for each in sockets]

    try:
        create_server(("::1", 0), family=V6).close()
    except OSError:
        pytest.skip("This machine has no IPv6 loopback.")
    return bind


@pytest.mark.parametrize("host", [None, "", "0.0.0.0", "::"])
@pytest.mark.parametrize(
    ("errors", "addresses"),
    [
        ([], ["0.0.0.0", "::"]),
        ([(V6, errno.EAFNOSUPPORT)], ["0.0.0.0"]),
        ([(V6, errno.EADDRNOTAVAIL)], ["0.0.0.0"]),
        ([(V4, errno.EAFNOSUPPORT)], ["::"]),
        ([(V6, errno.EADDRINUSE)], ["0.0.0.0", "::"]),
    ],
)
def test_a_wildcard_is_every_family_that_the_machine_has_on_one_port(bind, host, errors, addresses):
    assert bind(host, errors=errors) == addresses
    assert local_host(host) == "127.0.0.1"


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "[::1]"])
def test_any_other_address_is_that_alone(bind, host):
    assert bind(host) == [host.strip("[]")]


@pytest.mark.parametrize(
    ("host", "errors", "cause"),
    [
        ("::1", [(V6, errno.EAFNOSUPPORT)], "not supported"),
        ("", [(V6, errno.EACCES)], "Permission denied"),
        ("a" * 70, [], "not a host name"),
    ],
)
def test_an_address_that_cannot_be_listened_on_gives_the_cause(bind, host, errors, cause):
    with pytest.raises(OSError, match=cause):
        bind(host, errors=errors)


@pytest.mark.parametrize(("host", "joined"), [("a.b", "a.b:1"), ("fd00::1", "[fd00::1]:1"), ("[::1]", "[::1]:1")])
def test_an_ipv6_address_gets_one_pair_of_brackets(host, joined):
    assert host_and_port(host, 1) == joined
