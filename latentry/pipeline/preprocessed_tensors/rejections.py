"""Report images that cannot be decoded, and fail the run if there are too many."""

from collections.abc import Collection, Iterable

import pyarrow as pa

from latentry.errors import LatentryError
from latentry.schemas.manifests import ImageIndex, ImageNote, Rejections
from latentry.sources.entries import file_ids
from latentry.store.layout import Store
from latentry.support.arrow_ops import differs, having, left_join
from latentry.support.messages import counted, some
from latentry.support.progress import log

NOTES = pa.schema({"image": pa.string(), "note": pa.string()})


def notes_table(notes: dict[str, str | None]) -> pa.Table:
    return pa.table([list(notes), list(notes.values())], schema=NOTES)


def notes_by_id(table: pa.Table, notes: Iterable[pa.Table]) -> tuple[ImageNote, ...]:
    """Expand notes, which are keyed by image digest, to every id with that digest."""
    joined = pa.concat_tables([NOTES.empty_table(), *(t.select(NOTES.names) for t in notes)])
    noted = having(table.select(["id", "image"]), "image", joined["image"])
    rows = left_join(noted, joined, "image").sort_by("id").to_pylist()
    return tuple(ImageNote(id=row["id"], reason=row["note"]) for row in rows)


def warning_message(notes: Collection[ImageNote]) -> str:
    return f"Decoded {counted(len(notes), 'image')} with warnings: {_summarize(notes)}."


def _summarize(notes: Collection[ImageNote]) -> str:
    return some([f"{note.id} ({note.reason})" for note in notes], 3)


def too_many(index: ImageIndex, rejected: Collection[ImageNote]) -> str | None:
    """Return the error, if all images or more than `max_rejected` were rejected."""
    if len(rejected) == index.count:
        return f"Every image in {index.name} was rejected: {_summarize(rejected)}."
    counts = [(len(rejected), index.count, "images")]
    if index.files:  # a file that cannot be read has one row, in place of all its regions
        ids = pa.array([note.id for note in rejected], pa.string())
        counts.append((int((~differs(ids, file_ids(ids))).sum()), index.files, "files"))
    for count, total, noun in counts:
        if count / total > index.source.max_rejected:
            return (
                f"{count:,} of {total:,} {noun} were rejected, more than the allowed "
                f"fraction of {index.source.max_rejected:.4g}: {_summarize(rejected)}. "
                "Fix them, or raise max_rejected (--max-rejected)."
            )
    return None


def check_rejected(store: Store, index: ImageIndex, rejected: Collection[ImageNote]) -> None:
    """Warn about rejected images, or raise if there are too many.

    A run that stops here has no report, so the list is kept for `latentry flagged`.
    """
    if problem := too_many(index, rejected):
        store.rejections(index.name).write(Rejections(rejected=rejected).model_dump_json().encode())
        raise LatentryError(f"{problem} latentry flagged lists them all.")
    if rejected:
        log.warning(f"Rejected {counted(len(rejected), 'image')}: {_summarize(rejected)}.")
