"""Chromium, which can reach one address only."""

import contextlib
import os
import shutil

from playwright.sync_api import expect, sync_playwright

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextlib.contextmanager
def browser_at(address):
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "install Chromium (apt install chromium), or name it in CHROMIUM"
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program, args=_QUIET).new_page()
        page.set_viewport_size({"width": 1700, "height": 1000})
        page.set_default_timeout(120_000)
        page.route(lambda url: not url.startswith((address, "blob:", "data:")), lambda request: request.abort())
        page.add_locator_handler(page.get_by_role("button", name="Skip"), lambda button: button.click())
        yield page
