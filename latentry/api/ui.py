"""Run the processes of the Dagster UI for a project: its code server, webserver and daemon."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

from latentry.api.history import dagster_home
from latentry.assets.graph import Graph
from latentry.errors import LatentryError
from latentry.project.file import PROJECT_VARIABLE, STORE_VARIABLE
from latentry.schemas import Project
from latentry.store.layout import Store

_MODULE = "latentry.definitions"
_POLL_SECONDS = 2
_STOP_SECONDS = 20


def graph_url(project: Project, port: int) -> str:
    """Return the address of the whole graph, with its groups unfolded."""
    groups = sorted({str(spec.group_name) for spec in Graph(project).specs.values()})
    query = f"?{urlencode({'expanded': ','.join(groups)}, safe=',')}" if len(groups) > 1 else ""
    return f"http://127.0.0.1:{port}/asset-groups{query}"


def run_ui(project: Project, file: Path | None, port: int) -> None:
    """Serve until interrupted, and reload the definitions whenever the project changes."""
    store = Store.at(project.store)
    home = dagster_home(store, project.history)
    variables = os.environ | {STORE_VARIABLE: project.store, "DAGSTER_HOME": str(home)}
    if file:
        variables[PROJECT_VARIABLE] = str(file)

    def declarations() -> object:
        specs = dict(store.specs.walk(hidden=False))
        return specs, file and file.is_file() and file.read_bytes()

    with TemporaryDirectory() as scratch, ExitStack() as stack:
        socket, workspace = Path(scratch, "socket"), Path(scratch, "workspace.yaml")
        server = {"grpc_server": {"socket": str(socket), "location_name": _MODULE}}
        workspace.write_text(json.dumps({"load_from": [server]}))
        loaded, children = declarations(), {}

        def start(name: str, *arguments: object) -> None:
            children[name] = stack.enter_context(_child(variables, *arguments))

        start("code server", "dagster", "code-server", "start", "-m", _MODULE, "--socket", socket)
        while not socket.exists():
            _check(children)
            time.sleep(0.1)
        start(
            "webserver",
            "dagster_webserver",
            "-w",
            workspace,
            "-h",
            "127.0.0.1",
            "-p",
            port,
            "--dagster-log-level",
            "warning",
        )
        start("daemon", "dagster.daemon", "run", "-w", workspace)
        while True:
            time.sleep(_POLL_SECONDS)
            _check(children)
            with suppress(OSError, HTTPException, LatentryError):  # the next round tries again
                if (current := declarations()) != loaded:
                    _reload(port)
                    loaded = current


@contextmanager
def _child(variables: dict[str, str], *arguments: object) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-m", *map(str, arguments), "--log-level", "warning"]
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
            raise LatentryError(f"Dagster's {name} has stopped. Its own error is above.")


def _reload(port: int) -> None:
    query = (
        f'mutation {{reloadRepositoryLocation(repositoryLocationName: "{_MODULE}") {{__typename}}}}'
    )
    with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        headers = {"Content-Type": "application/json"}
        connection.request("POST", "/graphql", json.dumps({"query": query}), headers)
        connection.getresponse().read()
