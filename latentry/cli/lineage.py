"""`latentry show` and `latentry diff`: where a release came from, and how two releases differ."""

from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any

import typer

from latentry.cli.options import AsJson, ProjectFile, Ref, StoreUrl, store_opener
from latentry.cli.terminal import print_result
from latentry.support.messages import byte_size, format_facts, format_table, some

if TYPE_CHECKING:
    from latentry.schemas import ReleaseMetadata
    from latentry.schemas.checkpoint import AnyCheckpoint
    from latentry.store.layout import Store

Fact = tuple[str, object]

_VERDICTS = {
    True: "comparable",
    False: "not comparable",
    None: "cannot tell whether they are comparable, because their checkpoints cannot be compared",
}


def show(
    ref: Annotated[
        str, typer.Argument(metavar="REF", help="A release, or a checkpoint's NAME[@X.Y.Z].")
    ],
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Show the lineage of a release or a checkpoint.

    For a checkpoint, also list every release that was made with it.
    """
    from latentry.store.references import ancestry_warnings, is_path, resolve, retraction

    open_store = store_opener(store, project)
    name = ref.partition("@")[0]
    not_a_set = not is_path(ref) and name not in open_store().set_names()
    if ref.startswith("checkpoint:") or (not_a_set and _is_checkpoint(open_store(), name)):
        _show_checkpoint(open_store(), ref.removeprefix("checkpoint:"), as_json)
        return
    release = resolve(ref, open_store, include_retracted=True)
    metadata, retracted = release.metadata, retraction(release)
    extra = {"path": release.location.url, "retracted": retracted and retracted.reason}
    warnings = [("warning", warning) for warning in ancestry_warnings(release)]
    lines = format_facts(metadata.ref, chain(extra.items(), warnings, _release_facts(metadata)))
    print_result(as_json, metadata.model_dump(mode="json") | extra, lines)


def diff(
    old: Ref, new: Ref, store: StoreUrl = None, project: ProjectFile = None, as_json: AsJson = False
) -> None:
    """Show what changed between two releases.

    If different checkpoints encoded the same images, also compare their accuracy, size and speed.
    """
    from latentry.pipeline.release.changes import compare
    from latentry.pipeline.release.scores import Scores, score
    from latentry.store.references import resolve

    open_store = store_opener(store, project)
    first, second = (resolve(ref, open_store, include_retracted=True) for ref in (old, new))
    changes = compare(first, second)
    verdict = _VERDICTS[changes.comparable]
    if first.metadata.fingerprint == second.metadata.fingerprint:
        verdict = "the same content"
    lines = [f"{changes.old} -> {changes.new}: {verdict}"]
    lines += [
        f"  {ref} was derived from {' and '.join(of)}." for ref, of in changes.parents.items()
    ]
    examples = [f" {some(ids)}" for ids in changes.ids.values()]  # for the last sentences
    sentences = changes.sentences()
    for sentence, ids in zip(
        sentences, [""] * (len(sentences) - len(examples)) + examples, strict=True
    ):
        lines.append(f"  {sentence[:-1]}:{ids}" if ids else f"  {sentence}")
    fields = changes.model_dump(mode="json") | {"scores": None}
    if isinstance(scores := score(first, second), Scores):
        fields["scores"] = scores.model_dump(mode="json")
        table = format_table(["", changes.old, changes.new, "difference"], scores.table())
        lines += ["", *(f"  {line}" for line in (*table, *scores.sentences()))]
    elif scores:
        lines.append(f"  {scores}")
    print_result(as_json, fields, lines)


def _is_checkpoint(store: "Store", name: str) -> bool:
    return name in store.checkpoint_names() or name in store.external_checkpoint_names()


def _show_checkpoint(store: "Store", ref: str, as_json: bool) -> None:
    from latentry.store.references import find_any_checkpoint, releases_made_from

    checkpoint = find_any_checkpoint(store, ref)
    refs = [metadata.ref for metadata in releases_made_from(store, checkpoint)]
    fields = checkpoint.model_dump()
    recipe = "" if fields.get("max_tokens") else _format_dict(fields.get("recipe", {}))
    facts = [("recipe", recipe), ("releases", "\n".join(refs) or "none")]
    lines = format_facts(f"Checkpoint {checkpoint.ref}", [*_checkpoint_facts(checkpoint), *facts])
    print_result(as_json, checkpoint.model_dump(mode="json") | {"releases": refs}, lines)


def _release_facts(metadata: "ReleaseMetadata") -> Iterator[Fact]:
    from latentry.api.summary import describe_columns

    lineage = metadata.lineage
    yield "description", metadata.description
    yield "created", metadata.created.isoformat()
    yield "rows", f"{_format_dict(metadata.splits)} ({byte_size(metadata.size)})"
    yield "columns", describe_columns(metadata, limit=100)
    yield "derived from", "\n".join(parent.summary for parent in lineage.parents)
    if images := lineage.images:
        counts = f"{images.count:,}, of which {images.rejected:,} rejected"
        yield "images", f"{counts}; digest {images.digest}"
        yield "source", _format_dict(images.source)
        yield "pattern", "\n".join(images.patterns)
        yield "left out", _format_dict(images.left_out)
        yield "review", _format_dict(images.decisions)
    if key := lineage.key:
        yield "recipe", _format_dict(key.recipe.model_dump())
        own_line = ("checkpoint", "recipe", "buckets", "views", "text")
        yield "latent", _format_dict({n: key.settings.get(n) for n, _ in key if n not in own_line})
        yield from (("buckets", key.buckets), ("views", key.views), ("text", key.text))
    else:
        saved = lineage.saved_latents
        yield "normalised", ", ".join(name for name in saved if saved[name].normalized)
    for checkpoint in metadata.checkpoints:
        columns = [
            name
            for name, column in metadata.latent_columns.items()
            if column.checkpoint.digest == checkpoint.digest
        ]
        is_only = len(metadata.checkpoints) == 1
        role = "checkpoint" if is_only else f"checkpoint of {some(columns) or 'text'}"
        yield from _checkpoint_facts(checkpoint, role)
    yield "libraries", _format_dict(lineage.libraries)
    yield "device", ", ".join(lineage.devices)
    yield "runtime", ", ".join(lineage.runtimes)
    yield "dagster run", lineage.dagster_run
    yield from reversed(metadata.release_notes.items())


def _checkpoint_facts(checkpoint: "AnyCheckpoint", role: str = "checkpoint") -> Iterator[Fact]:
    from latentry.schemas import Checkpoint

    stored = checkpoint if isinstance(checkpoint, Checkpoint) else None
    commit = f" at {stored.commit}" if stored and stored.commit else ""
    lines = [f"{checkpoint.ref}, {checkpoint.origin}{commit}", f"digest {checkpoint.digest}"]
    if stored and stored.differences:
        lines.append(stored.differences)
    if stored and stored.vae:
        lines.append(str(stored.vae))
    if stored and stored.training:
        lines.append(_format_dict(stored.training.settings.model_dump()))
    yield role, "\n".join([*lines, checkpoint.notes]).strip()
    if stored and stored.parent:
        yield from _checkpoint_facts(stored.parent, "parent")


def _format_dict(values: dict[str, Any]) -> str:
    """Format a nested dict as "key value, key value", omitting None values."""
    return ", ".join(
        f"{key} {_format_dict(value) if isinstance(value, dict) else value}"
        for key, value in values.items()
        if value is not None
    )
