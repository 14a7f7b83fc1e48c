"""Listening sockets and addresses that work with IPv4, with IPv6 and with both. Every server of Tidewheel uses these.

As in Go programs, no host, `0.0.0.0` and `::` all mean every interface in each address family that the machine has.
"""

import errno
import os
import socket
from contextlib import ExitStack

_WILDCARDS = {socket.AF_INET: "0.0.0.0", socket.AF_INET6: "::"}
_PORT_ATTEMPTS = 10


def is_wildcard(host: str | None) -> bool:
    """Whether listening on this host means listening on every interface."""
    return not host or host.strip("[]") in _WILDCARDS.values()


def local_host(host: str | None) -> str:
    """Return the host at which this machine reaches a server that listens on `host`."""
    # Even a pod of an IPv6-only cluster has this address.
    return "127.0.0.1" if is_wildcard(host) else str(host)


def host_and_port(host: str, port: int | str) -> str:
    """Join a host and a port as a URL does, with an IPv6 address in brackets."""
    host = host.strip("[]")
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def listen(host: str | None, port: int) -> list[socket.socket]:
    """Return a non-blocking listening socket for each address of the host that this machine has, all on one port.

    Port 0 picks a free one. Raises `OSError`, whose `strerror` is the cause, if any such address cannot be listened on.
    """
    for _ in range(0 if port else _PORT_ATTEMPTS):
        try:
            return _listen_on_all(host, port)
        except OSError as error:
            # A port that is free in one family may be taken in the other.
            if error.errno != errno.EADDRINUSE:
                raise
    return _listen_on_all(host, port)


def _listen_on_all(host: str | None, port: int) -> list[socket.socket]:
    listeners: list[socket.socket] = []
    absent = errno.EADDRNOTAVAIL
    with ExitStack() as opened:
        for family, address, scope in _addresses(host):
            try:
                listener = opened.enter_context(socket.create_server((address, port, *scope), family=family))
            except OSError as error:
                # A host whose IPv6 is switched off still has ::1 among the addresses of `localhost`.
                if error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                    raise OSError(error.errno, os.strerror(error.errno or 0)) from None
                absent = error.errno
                continue
            listener.setblocking(False)
            # Connections inherit this. asyncio sets it only on the sockets that it has made itself.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            listeners.append(listener)
            port = listener.getsockname()[1]
        if not listeners:
            raise OSError(absent, os.strerror(absent))
        opened.pop_all()
    return listeners


def _addresses(host: str | None) -> list[tuple[socket.AddressFamily, object, tuple[object, ...]]]:
    """Return the family and the address of each socket, followed for IPv6 by its flow label and scope, if known."""
    if is_wildcard(host):
        return [(family, address, ()) for family, address in _WILDCARDS.items()]
    try:
        found = socket.getaddrinfo(str(host).strip("[]"), None, type=socket.SOCK_STREAM)
    except UnicodeError:
        raise OSError(errno.EINVAL, "This is not a host name") from None
    return list(dict.fromkeys((family, address[0], address[2:]) for family, _, _, _, address in found))
