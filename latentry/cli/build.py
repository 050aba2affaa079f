"""`latentry demo` and `run`: build sets."""

from typing import TYPE_CHECKING, Annotated

import typer

from latentry.cli.options import Accept, AsJson, DryRun, ProjectFile, Scheduler, StoreUrl, Workers
from latentry.cli.terminal import (
    error_message,
    print_error,
    print_outcome,
    print_result,
    stdout_to_stderr,
)
from latentry.errors import LatentryError, SpecError
from latentry.support.messages import choices
from latentry.support.progress import log

if TYPE_CHECKING:
    from latentry.schemas import Project, Published
    from latentry.schemas.forecast import Forecast


def demo(store: StoreUrl = None, project: ProjectFile = None, as_json: AsJson = False) -> None:
    """Try Latentry on handwritten digits, offline.

    Trains a tiny masked autoencoder on the digits and releases their latents.
    """
    from latentry.api.encode import run_and_remember
    from latentry.api.job import run_job
    from latentry.cli.demo_project import DEMO
    from latentry.project.loading import declared_project

    declared = declared_project(project, store)
    with stdout_to_stderr():
        published = run_and_remember(declared, DEMO, "digits", run_job)
    print_outcome(declared.store, published, as_json)


def run(
    sets: Annotated[
        list[str] | None, typer.Argument(metavar="[SET]...", help="The sets to run. Default: all.")
    ] = None,
    dry_run: DryRun = False,
    accept: Accept = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Bring sets up to date.

    Runs the sets in the project file and the sets created by latentry encode. If one fails, the
    others still run.
    """
    from latentry.pipeline.run import followed_by
    from latentry.project.loading import damaged_sets, load_project
    from latentry.project.parsing import parse_spec
    from latentry.schemas.project import ComputeSpec

    loaded = load_project(project, store)
    if workers is not None or scheduler:
        compute = parse_spec(ComputeSpec, {"workers": workers, "scheduler": scheduler})
        loaded = loaded.model_copy(update={"compute": compute})
    damaged, status = damaged_sets(loaded), 0
    names = _select_sets(loaded, list(damaged), sets)
    for number, name in enumerate(names):
        later = [other for other in names[number + 1 :] if other not in damaged]
        try:
            if name in damaged:
                raise damaged[name]
            with stdout_to_stderr(), followed_by(loaded, later):
                outcome = _run_set(loaded, name, dry_run, accept)
            print_outcome(loaded.store, outcome, as_json)
        except LatentryError as error:
            is_clear = len(names) == 1 or str(error).startswith(f"{name} ")
            status = max(status, print_error(error, "" if is_clear else f"{name}: "))
            if dry_run and as_json:
                print_result(as_json, {"name": name, "error": error_message(error)}, "")
    raise typer.Exit(status)


def _run_set(project: "Project", name: str, dry_run: bool, accept: bool) -> "Published | Forecast":
    from latentry.api.run import forecast_set

    if dry_run:
        return forecast_set(project, name, accept)
    from latentry.api.job import run_job

    return run_job(project, name, accept)


def _select_sets(project: "Project", damaged: list[str], sets: list[str] | None) -> list[str]:
    """Return the sets to run: those named, or else all that the project can run by itself."""
    if not (known := [*project.latents, *damaged]):
        raise SpecError("No sets to run. Write a latentry.yaml, or use latentry encode.")
    for name in sets or ():
        if name not in known:
            raise SpecError(f"Unknown set {name!r}. {choices(name, known, 'sets')}")
    if sets or len(known) == 1:
        return sets or known
    encoders = {name: project.encoders[spec.encoder] for name, spec in project.latents.items()}
    skipped = [name for name, spec in encoders.items() if not spec.is_complete]
    for name in skipped:
        log.warning(f"Skipped {name}: its encoder is your own code, so give it to latentry update.")
    return [name for name in known if name not in skipped]
