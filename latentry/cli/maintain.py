"""The commands that check, withdraw and clean up."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from latentry.cli.options import AsJson, DryRun, ProjectFile, Ref, StoreUrl, option
from latentry.cli.terminal import say, say_facts, say_json, stdout_kept_clean
from latentry.errors import DamagedError, SpecError
from latentry.support.messages import byte_size, counted, some


def verify(
    ref: Ref, store: StoreUrl = None, project: ProjectFile = None, as_json: AsJson = False
) -> None:
    """Check every shard and file of a release against its digest."""
    from latentry.project.file import find_store
    from latentry.store import verification
    from latentry.store.references import resolve

    release = resolve(ref, partial(find_store, store, project), retracted_too=True)
    metadata, problems = release.metadata, verification.verify(release)
    if as_json:
        say_json(
            {
                "name": metadata.name,
                "version": metadata.version,
                "ok": not problems,
                "problems": problems,
            }
        )
    if problems:
        lines = "".join(f"\n  {name} {problem}" for name, problem in problems.items())
        raise DamagedError(
            f"{metadata.ref} is damaged. Copy it again, or retract it and run.{lines}"
        )
    if not as_json:
        say(
            f"{metadata.ref} is whole: {counted(len(metadata.shards), 'shard')}, "
            f"{byte_size(metadata.size)}."
        )


def retract(
    ref: Ref,
    reason: Annotated[str, option("Why. Whoever asks for this version will read it.", "TEXT")],
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Mark a release as bad. load passes over it, and no row is taken from it again."""
    from latentry.project.file import find_store
    from latentry.store.references import in_store

    releases, version = in_store(ref, partial(find_store, store, project))
    releases.retract(version, reason)
    if as_json:
        say_json({"name": releases.name, "version": version, "retracted": reason})
    else:
        say(f"Retracted {releases.name}@{version}.")
        if others := releases.usable():
            say(f"Rows of {some(others[::-1])} are still reused. Retract any that are faulty.")


def rm(
    ref: Ref,
    yes: Annotated[bool, option("Do not ask.", None, "--yes", "-y")] = False,
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Delete one release. Its version is never used again."""
    from latentry.project.file import find_store
    from latentry.store.references import in_store, is_path

    releases, version = in_store(ref, partial(find_store, store, project))
    if "@" not in ref and not is_path(ref) and len(releases.versions()) > 1:
        raise SpecError(f"{ref} has several releases. Name one, such as {ref}@{version}.")
    if not yes:
        with stdout_kept_clean():
            typer.confirm(f"Delete {releases.name}@{version} for good?", abort=True, err=True)
    releases.remove(version)
    if as_json:
        say_json({"name": releases.name, "version": version, "removed": True})
    else:
        say(f"Removed {releases.name}@{version}.")


def gc(
    dry_run: DryRun = False,
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Free caches and abandoned work. Releases and checkpoints stay."""
    from latentry.project.file import find_store
    from latentry.store.cleanup import collect_garbage

    sizes, busy = collect_garbage(find_store(store, project), dry_run)
    total = sum(sizes.values())
    if as_json:
        say_json({"bytes": total, "by_kind": sizes, "dry_run": dry_run, "run_in_progress": busy})
    elif busy:
        say("A run is in progress, so nothing was freed. Try again when it has ended.")
    else:
        title = f"{'Would free' if dry_run else 'Freed'} {byte_size(total)}"
        say_facts(title, [(kind, byte_size(size)) for kind, size in sizes.items()])


def pull(
    ref: Ref,
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="It becomes the TFDS directory.")
    ],
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Copy a release to this machine, verified. Run it again to resume."""
    from latentry.project.file import find_store
    from latentry.store import pull as copying
    from latentry.store.references import resolve

    copy, metadata = copying.pull(resolve(ref, partial(find_store, store, project)), directory)
    if as_json:
        say_json({"name": metadata.name, "version": metadata.version, "path": copy.url})
    else:
        say(f"Pulled {metadata.ref} to {copy}: {byte_size(metadata.size)}, verified.")
