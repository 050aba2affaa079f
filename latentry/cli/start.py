"""`latentry init` and `ui`: start a project, and open it in Dagster."""

import os
import signal
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from latentry.cli.options import AsJson, ProjectFile, StoreUrl, option
from latentry.cli.terminal import print_result
from latentry.errors import SpecError
from latentry.support.messages import format_facts
from latentry.support.progress import log


def init(
    source: Annotated[
        str | None, typer.Argument(metavar="[SOURCE]", help="Your images. Default: ./images.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Start a project in this folder.

    Writes a commented latentry.yaml, and the files that dagster dev and dagster job execute read.
    A file that exists is kept.
    """
    from latentry.api.history import history_folder
    from latentry.project.file import PROJECT_FILE
    from latentry.project.loading import load_project
    from latentry.project.starter import dagster_texts, project_text
    from latentry.schemas.project import ImagesSpec
    from latentry.sources.listing import list_source
    from latentry.store.fs import locate
    from latentry.store.layout import Store

    folder = Path.cwd()
    if source and os.path.exists(PROJECT_FILE):
        raise SpecError(f"{PROJECT_FILE} exists. Add {source} to its images, or leave out SOURCE.")
    if source and not locate(source).is_dir():
        list_source(Store.at(folder), ImagesSpec(path=source))  # raises if nothing is there
    written = {PROJECT_FILE: _write_new(PROJECT_FILE, project_text(source, folder))}
    project = load_project(PROJECT_FILE)
    history = history_folder(Store.at(project.store), project.history)
    for name, text in dagster_texts(history.url, folder).items():
        written[name] = _write_new(name, text)
    files = {
        "written": [name for name, is_new in written.items() if is_new],
        "kept": [name for name, is_new in written.items() if not is_new],
    }
    job = f"dagster job execute -m latentry.definitions -j {next(iter(project.latents), 'SET')}"
    steps = (
        [f"Check the images and the encoder in {PROJECT_FILE}."] if written[PROJECT_FILE] else []
    )
    steps += ["latentry run, or latentry ui", f"In CI: {job}"]
    if not history.path.is_relative_to(folder):
        steps.append(f"To share their history with dagster dev, set DAGSTER_HOME={history}")
    facts = [*((key, ", ".join(names)) for key, names in files.items()), ("next", "\n".join(steps))]
    print_result(
        as_json,
        files | {"sets": list(project.latents)},
        format_facts(f"A project in {folder}", facts),
    )


def _write_new(name: str, text: str) -> bool:
    if is_new := not os.path.lexists(name):
        Path(name).write_text(text, encoding="utf-8")
    return is_new


def ui(
    port: Annotated[
        int, typer.Option(metavar="N", help="The port to listen on, at 127.0.0.1.")
    ] = 3000,
    reports_only: Annotated[
        bool,
        option("Serve only the reports, for the links in dagster dev.", None, "--reports-only"),
    ] = False,
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Serve the Dagster UI, and the validation reports that it links to."""
    from latentry.api.ui import check_port, graph_url, run_ui
    from latentry.project.file import project_file
    from latentry.project.loading import load_project
    from latentry.store.layout import Store
    from latentry.validation.report.server import reports_url, serving_reports

    loaded, url = load_project(project, store), f"http://127.0.0.1:{port}"
    # A script starts `latentry ui &` with SIGINT ignored, which its children would inherit.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    if reports_only:
        with serving_reports(opened := Store.at(loaded.store)), suppress(KeyboardInterrupt):
            text = f"Serving the reports at {reports_url(opened)}. Press Ctrl-C to stop."
            print_result(as_json, {"reports": reports_url(opened)}, text)
            threading.Event().wait()
        return
    check_port(port)
    with suppress(KeyboardInterrupt):
        while True:  # once more each time that the project file names another store or history
            with ExitStack() as stack:
                opened = Store.at(loaded.store)
                try:
                    stack.enter_context(serving_reports(opened))
                except SpecError as error:
                    log.warning(str(error))
                facts = {"graph": graph_url(loaded, port), "reports": reports_url(opened)}
                title = f"Starting the UI at {url}. Press Ctrl-C to stop it."
                print_result(as_json, {"url": url, **facts}, format_facts(title, facts.items()))
                loaded = run_ui(loaded, project_file(project), store, port)
