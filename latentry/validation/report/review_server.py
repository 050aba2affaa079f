"""Serve one report to a browser on this machine, and save the decisions that are made on it."""

import re
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from jinja2.utils import htmlsafe_json_dumps
from pydantic import TypeAdapter, ValidationError

from latentry.errors import LatentryError, SpecError
from latentry.schemas.decisions import COLUMNS, Decision
from latentry.sources.review_file import checked, merged, read_decisions, write_decisions
from latentry.store.fs import Location
from latentry.validation.report import page
from latentry.validation.report.server import LOCAL_HOST

_MAX_BODY = 16 << 20
_IMAGE = re.compile("image/([0-9a-f]{32})/(256|1600)")
_OWN_POLICY = re.compile(rb'<meta http-equiv="Content-Security-Policy"[^>]*>')
_CHANGES = TypeAdapter(list[Decision])


@dataclass
class Session:
    """A report under review. Only a page that was given the token can reach it."""

    html: bytes
    file: Location
    encoding: str | None
    folder: str
    picture: Callable[[str, int], bytes | None]  # by digest and size
    token: str = field(default_factory=lambda: secrets.token_urlsafe(16))
    lock: threading.Lock = field(default_factory=threading.Lock)

    def page(self) -> bytes:
        """Return the report with this version's script, since a store may come from anyone."""
        rows = read_decisions(self.file, self.encoding)
        live = htmlsafe_json_dumps(
            {"decisions": rows, "file": self.file.name, "folder": self.folder}
        )
        scripts = (
            f'<script type="application/json" id="live">{live}</script><script>{page.script()}'
        )
        body = _OWN_POLICY.sub(b"", self.html[: self.html.rindex(b"<script>")], count=1)
        return body + f"{scripts}</script></body></html>".encode()

    def save(self, changes: list[Decision]) -> None:
        """Read the file again first, since it may have been edited by hand."""
        changes = [{name: row.get(name, "") for name in COLUMNS} | row for row in changes]
        changes = [checked(row, self.file) if row["action"] else row for row in changes]
        with self.lock:
            write_decisions(self.file, merged(read_decisions(self.file, self.encoding), changes))


def review_server(session: Session, port: int) -> tuple[ThreadingHTTPServer, str]:
    """Return a server that is listening, and its page's address."""
    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), partial(_Handler, session))
    except (OSError, OverflowError) as error:
        raise SpecError(f"Cannot listen on the port {port} ({error}). Choose another.") from None
    return server, f"http://127.0.0.1:{server.server_port}/{session.token}/"


class _Handler(BaseHTTPRequestHandler):
    timeout = 60

    def __init__(self, session: Session, *arguments: Any) -> None:
        self._session = session
        super().__init__(*arguments)

    def do_GET(self) -> None:
        self._answer(self._get)

    def do_POST(self) -> None:
        self._answer(self._post)

    def _answer(self, respond: Callable[[str], None]) -> None:
        token, _, path = self.path[1:].partition("/")
        host = self.headers.get("Host", "")
        is_own = self.headers.get("Origin", f"http://{host}") == f"http://{host}"
        is_known = secrets.compare_digest(token.encode(), self._session.token.encode())
        if not (LOCAL_HOST.fullmatch(host) and is_own and is_known):
            return self._send(
                HTTPStatus.FORBIDDEN, b"Use the address that latentry review printed."
            )
        try:
            return respond(path)
        except ConnectionError:  # the browser no longer wants it
            return None
        except (LatentryError, OSError, UnicodeError) as error:
            return self._send(HTTPStatus.CONFLICT, str(error).encode(errors="replace"))

    def _get(self, path: str) -> None:
        if not path:
            return self._send(HTTPStatus.OK, self._session.page(), "text/html; charset=utf-8")
        if (match := _IMAGE.fullmatch(path)) and (
            data := self._session.picture(match[1], int(match[2]))
        ):
            return self._send(HTTPStatus.OK, data, "image/jpeg")
        return self._send(HTTPStatus.NOT_FOUND, b"There is no such image.")

    def _post(self, path: str) -> None:
        length = self.headers.get("Content-Length", "")
        if path != "decisions" or self.headers.get_content_type() != "application/json":
            return self._send(HTTPStatus.FORBIDDEN, b"Only the page's decisions can be saved.")
        if not length.isdecimal() or int(length) > _MAX_BODY:
            return self._send(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, b"The limit is 16 MiB.")
        try:
            changes = _CHANGES.validate_json(self.rfile.read(int(length)))
        except ValidationError:
            return self._send(HTTPStatus.BAD_REQUEST, b"These are not rows of a review file.")
        self._session.save(changes)
        return self._send(HTTPStatus.OK, b"Saved.")

    def _send(self, status: int, body: bytes, kind: str = "text/plain; charset=utf-8") -> None:
        policy = (
            f"default-src 'none'; script-src 'sha256-{page.script_hash()}'; connect-src 'self'; "
            "img-src data: 'self'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'; "
            "frame-ancestors 'none'"
        )
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", policy)
        self.send_header("Referrer-Policy", "same-origin")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "private" if kind == "image/jpeg" else "no-store")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments: Any) -> None:
        """Keep requests out of the terminal."""
