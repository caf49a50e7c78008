"""Where a request comes from: this machine, one of our own pages, or elsewhere."""

import ipaddress

from fastapi import Request

from benchyard_service.settings import Settings


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_from_this_machine(request: Request, settings: Settings) -> bool:
    """False also where a proxy relays the request, or a foreign page or DNS name steers a local browser."""
    relayed = any(
        name in ("forwarded", "via", "x-real-ip") or name.startswith("x-forwarded-") for name in request.headers
    )
    host = request.headers.get("host", "")
    name, _, port = host.rpartition(":")
    return (
        is_loopback(settings.host)
        and request.client is not None
        and is_loopback(request.client.host)
        and is_loopback(name if port.isdecimal() else host)
        and not relayed
        and (_is_followed_link(request) or is_own_page(request, settings) is not False)
    )


def is_own_page(request: Request, settings: Settings) -> bool | None:
    """Whether one of our pages, or the address bar, made the request. None where no browser vouches for it."""
    origin, site = request.headers.get("origin"), request.headers.get("sec-fetch-site")
    if site is not None and site not in ("same-origin", "none"):
        return False
    if origin is None:
        return True if site else None
    public_host = settings.public_url.split("/")[2] if settings.public_url else None
    return origin.partition("://")[2] in (request.headers.get("host"), public_host)


def _is_followed_link(request: Request) -> bool:
    """The page that held the link cannot read the answer."""
    headers = request.headers
    destination = (headers.get("sec-fetch-mode"), headers.get("sec-fetch-dest"))
    return request.method == "GET" and destination == ("navigate", "document") and "origin" not in headers
