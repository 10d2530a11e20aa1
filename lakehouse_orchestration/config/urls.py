"""Addresses, and HTTP requests to them."""

import contextlib
import ipaddress
import json
import urllib.request
from typing import Any
from urllib.parse import urlsplit


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def request(url: str, body: Any = None, *, timeout: float, direct: bool = False) -> bytes:
    """With a `body`, a POST of it as JSON. A proxy would take loopback for its own, so that goes directly."""
    opener = urllib.request.build_opener(*([urllib.request.ProxyHandler({})] if direct or is_loopback(url) else []))
    data = None if body is None else json.dumps(body).encode()
    with opener.open(
        urllib.request.Request(url, data, {"Content-Type": "application/json"}), timeout=timeout
    ) as answer:
        return bytes(answer.read())
