"""Run the processes of the Dagster UI for a project: its code server, webserver and daemon."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from importlib.metadata import entry_points
from pathlib import Path
from socket import create_server
from tempfile import TemporaryDirectory

from latentry.api.history import dagster_home, record_releases
from latentry.errors import LatentryError, SpecError
from latentry.project.file import PROJECT_VARIABLE, STORE_VARIABLE
from latentry.project.loading import load_project
from latentry.schemas import Project
from latentry.store.layout import Store
from latentry.support.progress import log

_MODULE = "latentry.definitions"
_POLL_SECONDS = 2
_STOP_SECONDS = 20
_MAX_UNFOLDED = 6


def check_port(port: int) -> None:
    try:
        create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError) as error:
        reason = os.strerror(error.errno or 0) if isinstance(error, OSError) else error
        raise SpecError(
            f"Cannot listen on port {port} ({reason}). Choose another with --port."
        ) from None


def graph_url(project: Project, port: int) -> str:
    """Return the address of the graph with its sets unfolded, since a folded one looks synced."""
    groups = ",".join(f"global@global:{name}" for name in project.latents)
    query = f"?expanded={groups}" if 1 < len(project.latents) <= _MAX_UNFOLDED else ""
    return f"http://127.0.0.1:{port}/asset-groups{query}"


def run_ui(project: Project, file: Path | None, store_option: str | None, port: int) -> Project:
    """Serve the project, and reload it when it changes. Return it if its store or history moves."""
    store = Store.at(project.store)
    variables = os.environ | {"DAGSTER_HOME": str(dagster_home(store, project.history))}
    if store_option:
        variables[STORE_VARIABLE] = project.store
    if file:
        variables[PROJECT_VARIABLE] = str(file)

    def declarations() -> object:
        return dict(store.specs.walk(hidden=False)), file and file.is_file() and file.read_bytes()

    with TemporaryDirectory() as scratch, ExitStack() as stack:
        socket, workspace = Path(scratch, "socket"), Path(scratch, "workspace.yaml")
        server = {"grpc_server": {"socket": str(socket), "location_name": _MODULE}}
        workspace.write_text(json.dumps({"load_from": [server]}))
        loaded, children = declarations(), {}

        def start(script: str, *arguments: object) -> None:
            children[script] = stack.enter_context(_child(script, arguments, variables))

        # One code server for both, so that a reload in the UI reaches the sensors too.
        start("dagster", "code-server", "start", "-m", _MODULE, "--socket", socket)
        record_releases(project)
        while not socket.exists():
            _check(children)
            time.sleep(0.1)
        address = "--host", "127.0.0.1", "--port", port
        start("dagster-webserver", "-w", workspace, *address, "--dagster-log-level", "warning")
        start("dagster-daemon", "run", "-w", workspace)
        while True:
            time.sleep(_POLL_SECONDS)
            _check(children)
            with suppress(OSError, HTTPException, LatentryError):  # the next round tries again
                if (current := declarations()) == loaded:
                    continue
                if edited := _load_edited(file, store_option):
                    if (edited.store, edited.history) != (project.store, project.history):
                        return edited
                    record_releases(edited)
                    _reload(port)
                loaded = current


def _load_edited(file: Path | None, store_option: str | None) -> Project | None:
    try:
        return load_project(file, store_option)
    except SpecError as error:  # reloading would empty the graph
        log.warning(f"Runs will fail until this is fixed. {error}")
        return None


@contextmanager
def _child(
    script: str, arguments: Iterable[object], variables: dict[str, str]
) -> Iterator[subprocess.Popen[bytes]]:
    """Run one of Dagster's commands with this Python, whose scripts may not be on the path."""
    entry = entry_points(group="console_scripts")[script]
    code = f"from {entry.module} import {entry.attr}; {entry.attr}()"
    command = [sys.executable, "-c", code, *map(str, arguments), "--log-level", "warning"]
    process = subprocess.Popen(command, env=variables, stdout=sys.stderr)
    try:
        yield process
    finally:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()


def _check(children: dict[str, subprocess.Popen[bytes]]) -> None:
    for name, process in children.items():
        if process.poll() is not None:
            raise LatentryError(f"The {name} process has stopped. Its own error is above.")


def _reload(port: int) -> None:
    query = (
        f'mutation {{reloadRepositoryLocation(repositoryLocationName: "{_MODULE}") {{__typename}}}}'
    )
    with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        headers = {"Content-Type": "application/json"}
        connection.request("POST", "/graphql", json.dumps({"query": query}), headers)
        connection.getresponse().read()
