"""Keep the images that an MAE was trained on out of every held-out split."""

from contextlib import suppress
from typing import Any

import pyarrow as pa

from latentry.dataset.index import IndexedRows
from latentry.errors import DamagedError, SpecError
from latentry.schemas import Checkpoint
from latentry.sources.names import is_held_out
from latentry.store.documents import parse_table, table_bytes
from latentry.store.layout import Store
from latentry.store.references import releases_made_from
from latentry.support.arrow_ops import having, without
from latentry.support.messages import counted, some

TRAINING_IMAGES = "training_images.parquet"


def _held_out_rows(table: pa.Table) -> pa.Table:
    return having(table, "split", filter(is_held_out, table["split"].unique().to_pylist()))


def trainable_rows(table: pa.Table) -> pa.Table:
    """Return the train split, without any image that a held-out split has too."""
    return without(having(table, "split", ["train"]), "image", _held_out_rows(table)["image"])


def training_images_bytes(rows: pa.Table) -> bytes:
    return table_bytes("training_images", rows.select(["image"]))


def check_held_out(store: Store, checkpoint: Checkpoint | None, table: pa.Table) -> None:
    """Raise if the checkpoint, or one that it started from, was trained on a held-out image."""
    if not (checkpoint and checkpoint.training):
        return
    check_held_out(store, checkpoint.parent, table)
    if not len(rows := _held_out_rows(table.select(["id", "image", "split"]))):
        return
    if len(seen := having(rows, "image", _training_images(store, checkpoint))):
        version = store.checkpoints(checkpoint.name).next_version()
        raise SpecError(
            f"{checkpoint.ref} was trained on {counted(len(seen), 'image')} now in "
            f"{some(seen['split'].unique().to_pylist())}: {some(seen['id'], 3)}. To train it again "
            f"without them, set the encoder's version (--encoder-version) to {version}."
        )


def _training_images(store: Store, checkpoint: Checkpoint) -> Any:
    assert checkpoint.training
    if TRAINING_IMAGES in checkpoint.files:
        data = store.checkpoints(checkpoint.name).read(checkpoint, TRAINING_IMAGES)
        return parse_table("training_images", data, TRAINING_IMAGES)["image"]
    # A checkpoint from before that file: its first release shows what the train split was.
    for first in sorted(releases_made_from(store, checkpoint), key=lambda each: each.created):
        if (images := first.lineage.images) and images.name == checkpoint.training.images:
            with suppress(DamagedError):
                rows = IndexedRows(store.releases(first.name).get(first.version))
                return trainable_rows(rows.columns(["image", "split"]))["image"]
    return []
