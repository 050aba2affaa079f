"""`latentry verify`, `retract`, `rm`, `gc` and `pull`: check, withdraw, clean up and copy."""

from pathlib import Path
from typing import Annotated

import typer

from latentry.cli.options import (
    AsJson,
    DryRun,
    ProjectFile,
    Ref,
    StoreUrl,
    option,
    optional,
    store_opener,
)
from latentry.cli.terminal import print_result, stdout_to_stderr
from latentry.errors import DamagedError, LatentryError, SpecError
from latentry.support.messages import byte_size, counted, format_facts, some


def verify(
    context: typer.Context,
    ref: Ref,
    images: str | None = optional("Also encode a sample of these images again.", "SOURCE"),
    encoder: str | None = optional("Your own code, if it made the set.", "py:MODULE:FUNCTION"),
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Check every file of a release against its digest, and its latents against their images.

    The images are read as the release's were. The flags for the source change that.
    """
    from latentry.store import references, verification

    if not images and (encoder or context.obj):
        raise SpecError("Those flags are for checking the images. Name them with --images.")
    open_store = store_opener(store, project)
    release = references.resolve(ref, open_store, include_retracted=True)
    metadata, problems, check = release.metadata, verification.verify(release), None
    if images and not problems:
        from latentry.api.verify import check_images

        with stdout_to_stderr():
            named = open_store().root.url if store or project else None
            check = check_images(release, named, images, context.obj, encoder)
    is_ok = not (problems or (check and check.problem))
    if as_json or not problems:
        fields = {"name": metadata.name, "version": metadata.version, "ok": is_ok}
        fields |= {"problems": problems, "images": check and check.model_dump()}
        contents = f"{counted(len(metadata.shards), 'shard')}, {byte_size(metadata.size)}"
        lines = [f"{metadata.ref} is intact: {contents}.", *([str(check)] if check else [])]
        print_result(as_json, fields, lines)
    if problems:
        listed = "".join(f"\n  {name} {problem}" for name, problem in problems.items())
        advice = "Copy it again, or retract it and rebuild the set."
        for home in references.enclosing_stores(release.location)[:1]:
            advice += verification.shared_damage(home, release, problems)
        raise DamagedError(f"{metadata.ref} is damaged. {advice}{listed}")
    if check and check.problem:
        raise LatentryError(f"{metadata.ref} does not agree with {images}. {check.problem}")


def retract(
    ref: Ref,
    reason: Annotated[str, option("The reason, shown to anyone who loads this version.", "TEXT")],
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Mark a release as bad.

    latentry.load then skips it, and its set never gets the same rows from another.
    """
    from latentry.pipeline.release.retraction import other_holders
    from latentry.store.layout import Store
    from latentry.store.references import find_in_store

    releases, version = find_in_store(ref, store_opener(store, project))
    releases.retract(version, reason)
    lines = [f"Retracted {releases.name}@{version}."]
    if others := list(other_holders(Store(releases.root), releases.name, version)):
        lines.append(f"Some of its latents are also in {some(others, 50)}.")
        lines.append("Each set still reuses its own releases, so retract those that are faulty.")
    fields = {"name": releases.name, "version": version, "retracted": reason, "also_in": others}
    print_result(as_json, fields, lines)


def rm(
    ref: Ref,
    yes: Annotated[bool, option("Do not ask for confirmation.", None, "--yes", "-y")] = False,
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Delete a release. Its version is never reused."""
    from latentry.store.cleanup import remove_release
    from latentry.store.references import find_in_store, is_path

    releases, version = find_in_store(ref, store_opener(store, project))
    if "@" not in ref and not is_path(ref) and len(releases.versions()) > 1:
        raise SpecError(f"{ref} has several releases. Specify one, such as {ref}@{version}.")
    if not yes:
        with stdout_to_stderr():
            typer.confirm(f"Permanently delete {releases.name}@{version}?", abort=True, err=True)
    is_freed = remove_release(releases, version)
    later = "" if is_freed else " After the current run, gc frees its space."
    fields = {"name": releases.name, "version": version, "removed": True}
    print_result(as_json, fields, f"Removed {releases.name}@{version}.{later}")


def gc(
    dry_run: DryRun = False,
    runs_older_than: Annotated[
        float | None,
        typer.Option(min=0, metavar="DAYS", help="Also delete older runs from Dagster's history."),
    ] = None,
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Delete caches and abandoned work.

    Releases and checkpoints are kept.
    """
    from latentry.store.cleanup import collect_garbage

    opened = store_opener(store, project)()
    sizes, busy = collect_garbage(opened, dry_run)
    runs = 0
    if runs_older_than is not None and not busy:
        from latentry.api.history import prune_history
        from latentry.project.file import find_history

        runs, size = prune_history(opened, find_history(project), runs_older_than, dry_run)
        sizes["run history"] = size
    total = sum(sizes.values())
    fields = {"bytes": total, "by_kind": sizes, "dry_run": dry_run, "run_in_progress": busy}
    fields["runs"] = runs
    title = f"{'Would free' if dry_run else 'Freed'} {byte_size(total)}"
    if busy:
        title = "A run is in progress, so nothing was freed. Try again when it has finished."
    facts = [(kind, byte_size(size)) for kind, size in sizes.items()]
    print_result(as_json, fields, format_facts(title, [*facts, ("runs", runs and f"{runs:,}")]))


def pull(
    ref: Ref,
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The TFDS directory to create.")],
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Copy a release to a local folder and verify it.

    Run it again to resume an interrupted copy.
    """
    from latentry.store.pull import pull as pull_release
    from latentry.store.references import resolve

    copy, metadata = pull_release(resolve(ref, store_opener(store, project)), directory)
    fields = {"name": metadata.name, "version": metadata.version, "path": copy.url}
    size = byte_size(metadata.size)
    print_result(as_json, fields, f"Pulled {metadata.ref} to {copy}: {size}, verified.")
