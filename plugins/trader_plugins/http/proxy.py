"""Which proxy a request goes through. One for this machine goes through none."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from urllib.parse import urlsplit

from trader_core import ServiceError


def is_loopback(host: str) -> bool:
    """Tell whether a host name or address is this machine."""
    host = host.lower().strip("[]").rstrip(".")
    try:
        address = ip_address(host.removeprefix("::ffff:"))
    except ValueError:
        return host.rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def is_local(url: str) -> bool:
    """Tell whether a URL points at this machine."""
    return is_loopback(urlsplit(url).hostname or "")


def proxy_for(url: str) -> str | None:
    """Return the proxy that the environment names for an address, if it should be used."""
    if is_local(url):
        return None
    from requests.utils import get_environ_proxies, select_proxy

    proxy = select_proxy(url, get_environ_proxies(url))
    if not proxy:
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def through(proxy: str) -> str:
    """Return words that name a proxy, without its user and password."""
    scheme, _, rest = proxy.partition("://")
    return f"through the proxy {scheme}://{rest.rpartition('@')[2].rstrip('/')}"


@contextmanager
def naming(proxy: str | None) -> Iterator[None]:
    """Add the proxy to the message of a failure, as it may be the cause."""
    try:
        yield
    except ServiceError as error:
        if proxy:
            error.args = (f"{error} ({through(proxy)})",)
        raise


@contextmanager
def direct_to_loopback(urls: Iterable[str]) -> Iterator[None]:
    """Add the local URLs' hosts to `no_proxy` for a while, as some libraries read only that."""
    hosts = [urlsplit(url).hostname for url in urls if is_local(url)]
    before = os.environ.get("no_proxy")
    if hosts:
        listed = before or os.environ.get("NO_PROXY")
        os.environ["no_proxy"] = ",".join(filter(None, [listed, *hosts]))
    try:
        yield
    finally:
        if before is None:
            os.environ.pop("no_proxy", None)
        else:
            os.environ["no_proxy"] = before
