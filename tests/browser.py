"""A real browser that can reach nothing but this machine."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

from support import background, free_port, is_listening, wait_for

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def open_page(width=1500, height=1100):
    names = (
        os.environ.get("LATENTRY_TEST_BROWSER", "chromium"),
        "chromium-browser",
        "google-chrome",
    )
    if not (executable := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("Chromium is not on PATH; see docs/development.md")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=FLAGS)
        page = browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(45_000)
        try:
            yield page
        except Exception:
            page.screenshot(path="failure.png")  # in the test's own folder
            raise
        finally:
            browser.close()


@contextmanager
def dagster_ui():
    """`latentry ui` for the current folder. Yields a page and the server's address."""
    port = free_port()
    command = ("-m", "latentry", "ui", "--port", port)
    with open_page() as page, background(*command, stdout=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: is_listening(port))
            page.add_locator_handler(
                page.get_by_role("button", name="Skip"), lambda skip: skip.click()
            )
            yield page, f"http://127.0.0.1:{port}"
        finally:
            server.send_signal(signal.SIGINT)  # so that it stops the processes that it started
            server.wait(60)
