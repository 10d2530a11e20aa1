"""Addresses, and HTTP requests to them."""

import contextlib
import ipaddress
from typing import Any
from urllib.parse import urlsplit


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def request(url: str, body: Any = None, *, timeout: float, direct: bool = False) -> bytes:
    """With a `body`, a POST of it as JSON. A proxy would take loopback for its own, so that goes directly."""
    import httpx

    options = {"json": body, "timeout": timeout, "trust_env": not (direct or is_loopback(url))}
    try:
        answer = httpx.request("GET" if body is None else "POST", url, follow_redirects=True, **options)
    except httpx.HTTPError as error:
        raise OSError(str(error)) from None
    if answer.is_error:
        # httpx's own message has the address, which for a webhook is the secret.
        raise OSError(f"HTTP Error {answer.status_code}: {answer.reason_phrase}")
    return answer.content
