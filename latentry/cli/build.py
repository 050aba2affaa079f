"""The commands that make sets."""

import os
import signal
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from latentry.cli.options import AsJson, DryRun, ProjectFile, Scheduler, StoreUrl, Workers
from latentry.cli.terminal import say, say_facts, say_json, stdout_kept_clean
from latentry.errors import SpecError
from latentry.support.messages import byte_size, choices
from latentry.support.progress import log

if TYPE_CHECKING:
    from latentry.schemas import Project


def demo(store: StoreUrl = None, project: ProjectFile = None, as_json: AsJson = False) -> None:
    """Train a tiny autoencoder on handwritten digits and release their latents. No network."""
    from latentry.api.encode import run_and_remember
    from latentry.cli.demo_project import DEMO
    from latentry.cli.summary import summarise
    from latentry.project.loading import declared_project
    from latentry.store.layout import Store

    declared = declared_project(project, store)
    with stdout_kept_clean():
        published = run_and_remember(declared, DEMO, "digits")
    summarise(Store.at(declared.store), published, as_json)


def run(
    sets: Annotated[
        list[str] | None, typer.Argument(metavar="[SET]...", help="Default: all.")
    ] = None,
    dry_run: DryRun = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Bring the sets of the project file, and those made by encode, up to date."""
    from latentry.cli.summary import summarise
    from latentry.project.loading import load_project
    from latentry.project.parsing import parse_spec
    from latentry.schemas.project import ComputeSpec
    from latentry.store.layout import Store

    loaded = load_project(project, store)
    if workers is not None or scheduler:
        compute = parse_spec(ComputeSpec, {"workers": workers, "scheduler": scheduler})
        loaded = loaded.model_copy(update={"compute": compute})
    for name in _chosen(loaded, sets):
        if dry_run:
            _tell_forecast(loaded, name, as_json)
            continue
        from latentry.api.run import run_set

        with stdout_kept_clean():
            published = run_set(loaded, name)
        summarise(Store.at(loaded.store), published, as_json)


def _chosen(project: "Project", sets: list[str] | None) -> list[str]:
    if not project.latents:
        raise SpecError(
            "There is no set to run. Write a latentry.yaml, or start with latentry encode."
        )
    for name in sets or ():
        if name not in project.latents:
            raise SpecError(f"Unknown set {name!r}. {choices(name, project.latents, 'sets')}")
    if sets or len(project.latents) == 1:
        return sets or list(project.latents)
    encoders = {name: project.encoders[spec.encoder] for name, spec in project.latents.items()}
    skipped = [name for name, spec in encoders.items() if not spec.is_complete]
    for name in skipped:
        log.warning(f"Skipped {name}: its encoder is your own code, so repeat its encode command.")
    return [name for name in project.latents if name not in skipped]


def _tell_forecast(project: "Project", name: str, as_json: bool) -> None:
    from latentry.pipeline.dry_run import forecast

    with stdout_kept_clean():
        ahead = forecast(project, name)
    if as_json:
        say_json(ahead._asdict())
        return
    ref = f"{name}@{ahead.version}"
    sizes = [f"{byte_size(size)} {what}" for what, size in ahead.bytes.items() if size]
    facts = {
        "because": "\n".join(ahead.reasons),
        "images": f"{ahead.images:,}: {ahead.decode:,} to decode, {ahead.encode:,} to encode",
        "disk": sizes and f"about {', '.join(sizes)}",
    }
    say_facts(f"{ref} is up to date" if ahead.up_to_date else f"Would release {ref}", facts.items())


def ui(
    port: Annotated[int, typer.Option(metavar="N", help="The port on 127.0.0.1.")] = 3000,
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Serve the Dagster UI, with the history of every run on this store."""
    from latentry.api.run import dagster_home
    from latentry.project.file import PROJECT_VARIABLE, STORE_VARIABLE, project_file
    from latentry.project.loading import load_project
    from latentry.store.layout import Store

    loaded = load_project(project, store)
    variables = {
        STORE_VARIABLE: loaded.store,
        "DAGSTER_HOME": str(dagster_home(Store.at(loaded.store))),
    }
    if file := project_file(project):
        variables[PROJECT_VARIABLE] = str(file)
    url = f"http://127.0.0.1:{port}"
    say_json({"url": url}) if as_json else say(f"Starting the UI at {url}. Ctrl-C stops it.")
    os.dup2(2, 1)
    command = [
        "-W",
        "ignore:Function `dev_command` is superseded",
        "-m",
        "dagster",
        "dev",
        "-m",
        "latentry.definitions",
        "--log-level",
        "warning",
    ]
    address = ["--host", "127.0.0.1", "--port", str(port)]
    # A script starts `latentry ui &` with SIGINT ignored. Dagster would then ignore SIGTERM too.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.execve(sys.executable, [sys.executable, *command, *address], os.environ | variables)
