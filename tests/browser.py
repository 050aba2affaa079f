"""A real browser that can reach nothing but this machine."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect, sync_playwright

from support import background, free_port, is_listening, wait_for

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",  # or a software one takes a core
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
RUN_SECONDS = 300


@contextmanager
def open_page(width=1500, height=1100, **options):
    names = (
        os.environ.get("LATENTRY_TEST_BROWSER", "chromium"),
        "chromium-browser",
        "google-chrome",
    )
    if not (executable := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("Chromium is not on PATH; see docs/development.md")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=FLAGS)
        page = browser.new_page(
            viewport={"width": width, "height": height}, reduced_motion="reduce", **options
        )
        page.set_default_timeout(45_000)
        try:
            yield page
        except Exception:
            page.screenshot(path="failure.png")  # in the test's own folder
            raise
        finally:
            browser.close()


class Ui:
    """The pages and buttons of a Dagster UI."""

    def __init__(self, page, url):
        self.page, self.url, self.path = page, url, ""

    def is_up(self):
        return is_listening(urlsplit(self.url).port)

    def open(self, path):
        self.path = path
        self.page.goto(f"{self.url}/{path}")

    def shows(self, path, text):
        """Wait for a text on a page. Parts of a page are read only when it loads."""

        def is_there():
            self.open(path)
            with suppress(PlaywrightTimeout):
                self.page.get_by_text(text).first.wait_for(timeout=10_000)
                return True

        wait_for(is_there, 180)

    def row(self, label):
        """The row of the metadata table with this label."""
        cell = self.page.get_by_role("cell", name=label, exact=True)
        return self.page.get_by_role("row").filter(has=cell).first

    def follow(self, link):
        """Click a link, and return the text of the tab that opens."""
        with self.page.expect_popup() as opened:
            link.click()
        text = opened.value.locator("body").inner_text()
        opened.value.close()
        return text

    def query(self, text):
        # The server closes a connection after five idle seconds, which can race with its reuse.
        response = self.page.request.post(
            f"{self.url}/graphql", data={"query": text}, headers={"Connection": "close"}
        )
        return response.json()["data"]

    def unsynced(self):
        nodes = self.query("{assetNodes {assetKey {path} staleStatus}}")["assetNodes"]
        stale = [node for node in nodes if node["staleStatus"] != "FRESH"]
        return sorted("/".join(node["assetKey"]["path"]) for node in stale)

    def menu(self, item):
        self.open(self.path)  # the menu stays open after an earlier choice
        self._button().locator("xpath=following::button[1]").click()
        self.page.get_by_role("menuitem", name=item).click()

    def launch(self, button, status="SUCCESS"):
        """Click a button, and wait for its run to end. Return the run's id."""
        # Dagster answers once it has stored an event for every asset and check in the run.
        with self.page.expect_response(
            lambda each: "LaunchPipelineExecution" in each.url, timeout=RUN_SECONDS * 1000
        ) as sent:
            button()
        run = sent.value.json()["data"]["launchPipelineExecution"]["run"]["id"]
        self.page.goto("about:blank")  # an open page keeps the server busy, which slows the run

        def ended():
            time.sleep(1)
            found = self.query(f'{{runOrError(runId: "{run}") {{... on Run {{status}}}}}}')
            return {found["runOrError"]["status"]} & {"SUCCESS", "FAILURE"}

        assert wait_for(ended, RUN_SECONDS) == {status}
        return run

    def materialize(self, path, status="SUCCESS"):
        self.open(path)
        return self.launch(self._button().click, status)

    def launch_with(self, path, edits):
        """Replace texts in the config that an asset's launchpad offers, and materialise it."""
        self.open(path)
        self.menu("Open launchpad")
        editor = self.page.locator(".CodeMirror").first
        for old in edits:
            expect(editor).to_contain_text(old)
        text = editor.evaluate("node => node.CodeMirror.getValue()")
        for old, new in edits.items():
            text = text.replace(old, new)
        editor.evaluate("(node, text) => node.CodeMirror.setValue(text)", text)
        self.launch(self.page.get_by_role("dialog").get_by_role("button", name="Materialize").click)

    def _button(self):
        return self.page.get_by_role("button", name="Materialize").first


@contextmanager
def dagster_ui(*command):
    """Serve the project in the current folder, by default with `latentry ui`."""
    port = free_port()
    arguments = "-m", *(command or ("latentry", "ui")), "--port", port
    variables = os.environ | {"LATENTRY_REPORTS_PORT": str(free_port())}
    options = {"stdout": subprocess.DEVNULL, "env": variables}
    # Tests that were started in the background ignore SIGINT, and `dagster dev` would inherit that.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with open_page() as page, background(*arguments, **options) as server:
        try:
            wait_for(lambda: is_listening(port))
            yield Ui(page, f"http://127.0.0.1:{port}")
        finally:
            server.send_signal(signal.SIGINT)  # so that it stops the processes that it started
            server.wait(90)
