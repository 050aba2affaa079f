"""Serve a store's HTML reports, and nothing else, to a browser on this machine.

A page from Dagster cannot link to a file, so its events link to this server.
"""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from html import escape
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from latentry.errors import LatentryError, SpecError
from latentry.store.layout import Store
from latentry.store.references import find_page
from latentry.support.digests import digest_values
from latentry.support.messages import printable

PORT_VARIABLE = "LATENTRY_REPORTS_PORT"

_PORTS = range(20000, 30000)
_PAGE = re.compile(r"/([a-z][a-z0-9_]*)/([0-9]+\.[0-9]+\.[0-9]+|[0-9a-f]{32})")
# Another name means that a remote site has pointed its own at this machine.
LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]+)?")
# A store may come from anyone, so its pages' scripts run with no origin and no network.
_POLICY = (
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'; "
    "sandbox allow-scripts allow-downloads"
)


def reports_port(store: Store) -> int:
    """Return a port that depends only on the store, so that links outlive the server."""
    if not (chosen := os.environ.get(PORT_VARIABLE)):
        return _PORTS[int(digest_values(store.root.url), 16) % len(_PORTS)]
    if not (chosen.isdecimal() and 0 < int(chosen) < 65536):
        raise SpecError(f"{PORT_VARIABLE} is {chosen!r}. Set it to a port, such as 3001.")
    return int(chosen)


def reports_url(store: Store) -> str:
    return f"http://127.0.0.1:{reports_port(store)}"


def report_url(store: Store, name: str, key: str) -> str:
    """Return the address of a set's report. `key` is a version, or a report's digest."""
    return f"{reports_url(store)}/{name}/{key}"


@contextmanager
def serving_reports(store: Store) -> Iterator[None]:
    """Serve in the background."""
    try:
        server = ThreadingHTTPServer(("127.0.0.1", reports_port(store)), partial(_Handler, store))
    except OSError as error:
        raise SpecError(
            f"Cannot serve the reports at {reports_url(store)} ({error.strerror}). Unless another "
            f"latentry ui serves them, set {PORT_VARIABLE} to a free port."
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _page(store: Store, name: str, key: str) -> bytes | None:
    """Return a report, under a notice if its release was retracted after it was written."""
    if not (page := find_page(store, name, key)):
        return None
    if not (fate := store.releases(name).withdrawn().get(key)):
        return page.read()
    return with_notice(page.read(), f"{name}@{key} was {fate}")


def with_notice(page: bytes, text: str) -> bytes:
    notice = f'<main><h2 style="color: var(--block)">{escape(printable(text))}</h2>'
    return page.replace(b"<main>", notice.encode(), 1)


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, store: Store, *arguments: Any) -> None:
        self._store = store
        super().__init__(*arguments)

    def do_GET(self) -> None:
        if not LOCAL_HOST.fullmatch(self.headers.get("Host", "")):
            return self.send_error(HTTPStatus.FORBIDDEN, explain="Use the address 127.0.0.1")
        try:
            match = _PAGE.fullmatch(self.path)
            html = _page(self._store, match[1], match[2]) if match else None
        except (LatentryError, OSError) as error:
            return self.send_error(HTTPStatus.INTERNAL_SERVER_ERROR, explain=str(error))
        if html is None:
            reason = "The store has no such report. latentry rm or latentry gc may have deleted it"
            return self.send_error(HTTPStatus.NOT_FOUND, explain=reason)
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Length", str(len(html)))
        self.send_header("Content-Security-Policy", _POLICY)
        self.end_headers()
        self.wfile.write(html)
        return None

    def log_message(self, *arguments: Any) -> None:
        """Keep requests out of the terminal."""
