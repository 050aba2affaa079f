"""The commands that tell where a release came from."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from latentry.cli.options import AsJson, ProjectFile, Ref, StoreUrl
from latentry.cli.terminal import say, say_facts, say_json
from latentry.errors import LatentryError
from latentry.support.messages import byte_size, some

if TYPE_CHECKING:
    from latentry.schemas import Checkpoint, ReleaseMetadata
    from latentry.store.layout import Store

Fact = tuple[str, object]


def show(
    ref: Annotated[
        str, typer.Argument(metavar="REF", help="A release, or a checkpoint's NAME[@X.Y.Z].")
    ],
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Tell a release's whole lineage, or a checkpoint's and every release made from it."""
    from latentry.project.file import find_store
    from latentry.store.references import is_path, resolve, retraction

    opened = partial(find_store, store, project)
    name = ref.partition("@")[0]
    is_no_set = not is_path(ref) and name not in opened().set_names()
    if ref.startswith("checkpoint:") or (is_no_set and name in opened().checkpoint_names()):
        _show_checkpoint(opened(), ref.removeprefix("checkpoint:"), as_json)
        return
    release = resolve(ref, opened, retracted_too=True)
    mark = retraction(release)
    extra = {"path": release.location.url, "retracted": mark and mark.reason}
    if as_json:
        say_json(release.metadata.model_dump(mode="json") | extra)
    else:
        say_facts(release.metadata.ref, [*extra.items(), *_release_facts(release.metadata)])


def diff(
    old: Ref, new: Ref, store: StoreUrl = None, project: ProjectFile = None, as_json: AsJson = False
) -> None:
    """Tell what changed between two releases."""
    from latentry.pipeline.release.changes import compare
    from latentry.project.file import find_store
    from latentry.store.references import resolve

    first, second = (
        resolve(each, partial(find_store, store, project), True) for each in (old, new)
    )
    changes = compare(first, second)
    if as_json:
        say_json(changes.model_dump(mode="json"))
        return
    same = first.metadata.fingerprint == second.metadata.fingerprint
    verdict = (
        "the same content" if same else "comparable" if changes.comparable else "not comparable"
    )
    say(f"{changes.old} -> {changes.new}: {verdict}")
    examples = [""] * len(changes.settings) + [f" {some(ids)}" for ids in changes.ids.values()]
    for sentence, ids in zip(changes.sentences(), examples, strict=True):
        say(f"  {sentence[:-1]}:{ids}" if ids else f"  {sentence}")


def _show_checkpoint(store: "Store", ref: str, as_json: bool) -> None:
    from latentry.store.versions import split_ref

    name, version = split_ref(ref)
    checkpoint = store.checkpoints(name).get(version)
    made = []
    for releases in map(store.releases, store.set_names()):
        for each in releases.versions():
            with suppress(LatentryError):  # ls reports the unreadable ones
                metadata = releases.get(each).metadata
                if (maker := metadata.lineage.checkpoint) and maker.digest == checkpoint.digest:
                    made.append(metadata.ref)
    if as_json:
        say_json(checkpoint.model_dump(mode="json") | {"releases": made})
    else:
        facts = [*_checkpoint_facts(checkpoint), ("recipe", _pairs(checkpoint.recipe.model_dump()))]
        say_facts(f"Checkpoint {checkpoint.ref}", [*facts, ("releases", "\n".join(made) or "none")])


def _release_facts(metadata: "ReleaseMetadata") -> Iterator[Fact]:
    from latentry.cli.summary import columns_of

    lineage = metadata.lineage
    yield "description", metadata.description
    yield "created", metadata.created.isoformat()
    yield "rows", f"{_pairs(metadata.splits)} ({byte_size(metadata.size)})"
    yield "columns", columns_of(metadata, limit=100)
    if (images := lineage.images) and (key := lineage.key):
        yield (
            "images",
            f"{images.count:,}, of which {images.rejected:,} rejected; digest {images.digest}",
        )
        yield "source", _pairs(images.source)
        yield "recipe", _pairs(key.recipe.model_dump())
        yield (
            "latent",
            _pairs({n: key.settings[n] for n, _ in key if n not in ("checkpoint", "recipe")}),
        )
        yield from _checkpoint_facts(key.checkpoint)
    yield "libraries", _pairs(lineage.libraries)
    yield "dagster run", lineage.dagster_run
    yield from reversed(metadata.release_notes.items())


def _checkpoint_facts(checkpoint: "Checkpoint", role: str = "checkpoint") -> Iterator[Fact]:
    commit = f" at {checkpoint.commit}" if checkpoint.commit else ""
    lines = [f"{checkpoint.ref}, {checkpoint.origin}{commit}", f"digest {checkpoint.digest}"]
    lines += [_pairs(checkpoint.training.settings.model_dump())] if checkpoint.training else []
    yield role, "\n".join([*lines, checkpoint.notes]).strip()
    if checkpoint.parent:
        yield from _checkpoint_facts(checkpoint.parent, "parent")


def _pairs(values: dict[str, Any]) -> str:
    return ", ".join(
        f"{key} {_pairs(value) if isinstance(value, dict) else value}"
        for key, value in values.items()
        if value is not None
    )
