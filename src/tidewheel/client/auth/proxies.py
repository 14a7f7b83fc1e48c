"""Which proxy, if any, leads to a server. The variables mean what they mean to Go programs such as kubectl."""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL

from tidewheel.client.auth.credentials import CredentialsError

_SCHEMES = ("http", "https", "socks5", "socks5h")


def choose_proxy(server: str, configured: str | None, environ: Mapping[str, str], origin: str) -> str | None:
    """Return the URL of the proxy for a server: the kubeconfig's own, or else the one that the environment names."""
    if configured:
        return _checked(configured, f"The proxy URL of {origin}")
    url = URL(server)
    variable = f"{url.scheme.upper()}_PROXY"
    proxy = _variable(environ, variable)
    if not proxy or is_loopback(server):
        return None
    if any(_covers(entry.strip().lower(), url) for entry in _variable(environ, "NO_PROXY").split(",")):
        return None
    return _checked(proxy, f"The variable {variable}")


def shareable_proxy(proxy: str, environ: Mapping[str, str]) -> str:
    """The proxy's URL for a program that has these variables: without its user and password, unless they hold those."""
    url = URL(proxy)
    for name in ("HTTPS_PROXY", "HTTP_PROXY"):
        with suppress(CredentialsError):
            known = URL(_checked(_variable(environ, name), name))
            if (known.user, known.password) == (url.user, url.password):
                return proxy
    return str(url.with_user(None))


def is_loopback(server: str) -> bool:
    """Whether the server's URL names this machine."""
    host = URL(server).raw_host or ""
    address = _address(host)
    return host == "localhost" if address is None else address.is_loopback


def _variable(environ: Mapping[str, str], name: str) -> str:
    return (environ.get(name) or environ.get(name.lower()) or "").strip()


def _checked(proxy: str, subject: str) -> str:
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    try:
        url = URL(proxy)
        if url.scheme in _SCHEMES and url.host:
            return str(url)
    except ValueError:
        pass
    raise CredentialsError(f"{subject} is not an http, https or socks5 URL. Correct it.")


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _covers(entry: str, url: URL) -> bool:
    """Whether one entry of NO_PROXY exempts the URL. Names are never resolved."""
    if entry == "*":
        return True
    host = url.raw_host or ""
    address = _address(host)
    if "/" in entry:
        try:
            return address is not None and address in ip_network(entry, strict=False)
        except ValueError:
            return False
    if _address(entry) is None and ":" in entry and not entry.endswith("]"):
        entry, _, port = entry.rpartition(":")
        if port and port != str(url.port):
            return False
    if address is not None:
        return address == _address(entry.strip("[]"))
    if entry.startswith((".", "*.")):
        return host.endswith(entry.removeprefix("*"))
    return bool(entry) and (host == entry or host.endswith(f".{entry}"))
