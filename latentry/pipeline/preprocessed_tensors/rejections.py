"""Report images that cannot be decoded, and fail the run if there are too many."""

from collections.abc import Collection, Iterable

import pyarrow as pa

from latentry.errors import LatentryError
from latentry.schemas.manifests import ImageIndex, ImageNote
from latentry.support.arrow_ops import having, left_join
from latentry.support.messages import counted, some
from latentry.support.progress import log

NOTES = pa.schema({"image": pa.string(), "note": pa.string()})


def notes_table(notes: dict[str, str | None]) -> pa.Table:
    return pa.table([list(notes), list(notes.values())], schema=NOTES)


def notes_by_id(table: pa.Table, notes: Iterable[pa.Table]) -> tuple[ImageNote, ...]:
    """Expand notes, which are keyed by image digest, to every id with that digest."""
    joined = pa.concat_tables([NOTES.empty_table(), *notes])
    noted = having(table.select(["id", "image"]), "image", joined["image"])
    rows = left_join(noted, joined, "image").sort_by("id").to_pylist()
    return tuple(ImageNote(id=row["id"], reason=row["note"]) for row in rows)


def warning_message(notes: Collection[ImageNote]) -> str:
    return f"Decoded {counted(len(notes), 'image')} with warnings: {_summarize(notes)}."


def _summarize(notes: Collection[ImageNote]) -> str:
    return some([f"{note.id} ({note.reason})" for note in notes], 3)


def check_rejected(index: ImageIndex, rejected: Collection[ImageNote]) -> None:
    """Warn about rejected images, or raise if all or more than `max_rejected` were rejected."""
    if len(rejected) == index.count:
        raise LatentryError(f"No image in {index.name} can be decoded: {_summarize(rejected)}.")
    if len(rejected) / index.count > index.source.max_rejected:
        raise LatentryError(
            f"{len(rejected):,} of {index.count:,} images cannot be decoded, more than the allowed "
            f"fraction of {index.source.max_rejected:.4g}: {_summarize(rejected)}. "
            "Fix them, or raise max_rejected (--max-rejected)."
        )
    if rejected:
        log.warning(f"Rejected {counted(len(rejected), 'image')}: {_summarize(rejected)}.")
