"""Images that cannot be decoded: each is named, and too many fail the run."""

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
    """Notes are made once for each content, and hold for every id that has it."""
    joined = pa.concat_tables([NOTES.empty_table(), *notes])
    noted = having(table.select(["id", "image"]), "image", joined["image"])
    rows = left_join(noted, joined, "image").sort_by("id").to_pylist()
    return tuple(ImageNote(id=row["id"], reason=row["note"]) for row in rows)


def listed(notes: Collection[ImageNote]) -> str:
    return some([f"{note.id} ({note.reason})" for note in notes], 3)


def check_rejected(index: ImageIndex, rejected: Collection[ImageNote]) -> None:
    if len(rejected) == index.count:
        raise LatentryError(f"No image of {index.name} can be decoded: {listed(rejected)}.")
    if len(rejected) / index.count > index.source.max_rejected:
        raise LatentryError(
            f"{len(rejected):,} of {index.count:,} images cannot be decoded, which is more than "
            f"{index.source.max_rejected:.4g} of them: {listed(rejected)}. "
            "Mend them, or raise max_rejected (--max-rejected)."
        )
    if rejected:
        log.warning(f"Set aside {counted(len(rejected), 'image')}: {listed(rejected)}.")
