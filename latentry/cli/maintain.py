"""`latentry verify`, `retract`, `rm`, `gc` and `pull`: check, withdraw, clean up and copy."""

from pathlib import Path
from typing import Annotated

import typer

from latentry.cli.options import AsJson, DryRun, ProjectFile, Ref, StoreUrl, option, store_opener
from latentry.cli.terminal import print_result, stdout_to_stderr
from latentry.errors import DamagedError, SpecError
from latentry.support.messages import byte_size, counted, format_facts, some


def verify(
    ref: Ref, store: StoreUrl = None, project: ProjectFile = None, as_json: AsJson = False
) -> None:
    """Check every file of a release against its digest."""
    from latentry.store import references, verification

    release = references.resolve(ref, store_opener(store, project), include_retracted=True)
    metadata, problems = release.metadata, verification.verify(release)
    if as_json or not problems:
        identity = {"name": metadata.name, "version": metadata.version}
        contents = f"{counted(len(metadata.shards), 'shard')}, {byte_size(metadata.size)}"
        fields = {**identity, "ok": not problems, "problems": problems}
        print_result(as_json, fields, f"{metadata.ref} is intact: {contents}.")
    if problems:
        lines = "".join(f"\n  {name} {problem}" for name, problem in problems.items())
        advice = "Copy it again, or retract it and rebuild the set."
        for home in references.enclosing_stores(release.location)[:1]:
            advice += verification.shared_damage(home, release, problems)
        raise DamagedError(f"{metadata.ref} is damaged. {advice}{lines}")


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
