"""`latentry review`: decide on a set's flagged images in the browser."""

import signal
import sys
import webbrowser
from collections import Counter
from contextlib import suppress
from typing import Annotated

import typer

from latentry.cli.options import ProjectFile, StoreUrl, option, optional
from latentry.support.progress import log


def review(
    name: Annotated[str, typer.Argument(metavar="SET", help="A set that has been run.")],
    file: str | None = optional(
        "Where to keep decisions. Default: SET.review.csv.", "FILE", "--review"
    ),
    port: Annotated[int, option("The port on 127.0.0.1. Default: a free one.", "N")] = 0,
    browser: Annotated[bool, typer.Option("--open/--no-open", help="Open it in a browser.")] = True,
    store: StoreUrl = None,
    project: ProjectFile = None,
) -> None:
    """Look through a set's findings, and keep, drop or relabel its images.

    Each decision is saved at once, and the next update or run applies it. Stop with Ctrl-C.
    """
    from latentry.api.review import reviewing
    from latentry.schemas.decisions import describe_decisions
    from latentry.sources.review_file import read_decisions
    from latentry.support.helpers import keeping_helpers
    from latentry.validation.report.review_server import review_server

    with reviewing(name, file, project, store) as session, keeping_helpers():
        server, url = review_server(session, port)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with server, suppress(KeyboardInterrupt):
            log.info(f"Decisions are saved in {session.file}. Stop with Ctrl-C.")
            print(url, flush=True)
            if browser and sys.stdout.isatty():
                webbrowser.open(url)
            server.serve_forever()
        with session.lock:
            actions = Counter(
                row["action"] for row in read_decisions(session.file, session.encoding)
            )
    if actions:
        log.info(f"{describe_decisions(actions)}. To release that, update or run {name}.")
