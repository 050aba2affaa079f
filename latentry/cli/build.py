"""`latentry demo` and `run`: build sets."""

from typing import TYPE_CHECKING, Annotated

import typer

from latentry.cli.options import AsJson, DryRun, ProjectFile, Scheduler, StoreUrl, Workers
from latentry.cli.terminal import print_result, print_summary, stdout_to_stderr
from latentry.errors import SpecError
from latentry.support.messages import byte_size, choices, format_facts
from latentry.support.progress import log

if TYPE_CHECKING:
    from latentry.schemas import Project


def demo(store: StoreUrl = None, project: ProjectFile = None, as_json: AsJson = False) -> None:
    """Try Latentry on handwritten digits, offline.

    Trains a tiny masked autoencoder on the digits and releases their latents.
    """
    from latentry.api.encode import run_and_remember
    from latentry.cli.demo_project import DEMO
    from latentry.project.loading import declared_project

    declared = declared_project(project, store)
    with stdout_to_stderr():
        published = run_and_remember(declared, DEMO, "digits", may_end_early=True)
    print_summary(declared.store, published, as_json)


def run(
    sets: Annotated[
        list[str] | None, typer.Argument(metavar="[SET]...", help="The sets to run. Default: all.")
    ] = None,
    dry_run: DryRun = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Bring sets up to date.

    Runs the sets in the project file and the sets created by latentry encode.
    """
    from latentry.project.loading import load_project
    from latentry.project.parsing import parse_spec
    from latentry.schemas.project import ComputeSpec

    loaded = load_project(project, store)
    if workers is not None or scheduler:
        compute = parse_spec(ComputeSpec, {"workers": workers, "scheduler": scheduler})
        loaded = loaded.model_copy(update={"compute": compute})
    for name in _select_sets(loaded, sets):
        if dry_run:
            _print_forecast(loaded, name, as_json)
            continue
        from latentry.api.run import run_set

        with stdout_to_stderr():
            published = run_set(loaded, name, may_end_early=True)
        print_summary(loaded.store, published, as_json)


def _select_sets(project: "Project", sets: list[str] | None) -> list[str]:
    """Return the sets to run: those named, or else all that the project can run by itself."""
    if not project.latents:
        raise SpecError("No sets to run. Write a latentry.yaml, or use latentry encode.")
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


def _print_forecast(project: "Project", name: str, as_json: bool) -> None:
    from latentry.pipeline.dry_run import plan_run

    with stdout_to_stderr():
        plan = plan_run(project, name)
    sizes = [f"{byte_size(size)} {kind}" for kind, size in plan.bytes.items() if size]
    facts = {
        "because": "\n".join(plan.reasons),
        "images": f"{plan.images:,}: {plan.decode:,} to decode, {plan.encode:,} to encode",
        "captions": plan.encode_texts and f"{plan.encode_texts:,} to encode",
        "disk": sizes and f"about {', '.join(sizes)}",
    }
    print_result(as_json, plan._asdict(), format_facts(plan.title, facts.items()))
