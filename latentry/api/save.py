"""`latentry.save`: publish any data as a release."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel

from latentry.api.summary import report_release
from latentry.dataset.latents import Latents
from latentry.errors import LatentryError, SpecError, is_full_disk
from latentry.ingest.infer import from_annotation
from latentry.pipeline.release.described import Description, GivenCheckpoint
from latentry.pipeline.release.saved_data import SaveOptions, as_splits, save_splits
from latentry.project.file import AnyPath, find_store
from latentry.project.parsing import parse_spec
from latentry.schemas.checkpoint import AnyCheckpoint
from latentry.schemas.features import Schema
from latentry.support.process_state import restoring_settings
from latentry.support.progress import silenced


@restoring_settings()
def save(
    data: Any = None,
    *,
    name: str,
    splits: Mapping[str, Any] | None = None,
    store: AnyPath | None = None,
    schema: Schema | type[BaseModel] | Mapping[str, Any] | None = None,
    batched: bool | None = None,
    columns: Sequence[str] | None = None,
    compression: Literal["none", "zlib"] | None = None,
    version: str | None = None,
    notes: str = "",
    description: str = "",
    checkpoint: str | Mapping[str, Any] | AnyCheckpoint | None = None,
    quiet: bool = False,
) -> Latents:
    """Write data as TFRecords that keep its types and values exactly, and open the release.

    Args:
        data: The `train` split: an array, a dict or tuple of arrays, an iterable of rows, a
            `tf.data.Dataset`, an Arrow, pandas or Hugging Face table, or the path of a Parquet,
            JSON Lines, CSV or .npz file. A `Split`, or a view of one, keeps its checkpoint and
            class names, and records its parent. A `DatasetDict`, a `Latents` or a dict of views
            gives several splits.
        name: The set's name, in lower snake_case.
        splits: Data by split name. Pass either this or `data`.
        store: A folder or URL. Defaults to `LATENTRY_STORE`, then the project file's `store`,
            then `./.latentry`.
        schema: A `Schema`, a dict of features, or a pydantic class. By default it is inferred
            from the data's own types, or else from its first 1,000 rows.
        batched: Whether each item of an iterable is a batch of rows. Required for a
            `tf.data.Dataset` whose first axis is unknown.
        columns: The columns to keep. Defaults to all.
        compression: `"zlib"` compresses arrays. By default nothing is compressed.
        version: The release's x.y.z. By default it follows from what changed.
        notes: Release notes for this version.
        description: What the set is. TFDS shows it.
        checkpoint: What made the latents, if they were computed elsewhere: a dict with a `name`,
            the `weights` to digest (a file, a folder, a model or its arrays), and optionally a
            `version` and `notes`. Or a checkpoint of the store, as `"NAME@X.Y.Z"` or as another
            set's `lineage.checkpoint`.
        quiet: Print nothing. By default, warnings and a summary go to standard error.

    Returns:
        The release, as a mapping from split name to `Split`.

    Raises:
        SpecError: An argument is invalid, or `version` exists with different content.
        DataError: A value cannot be stored exactly. Nothing is published.
        LatentryError: The disk is full.

    Example:
        >>> saved = latentry.save({"id": ["a", "b"], "x": np.ones((2, 3))}, name="things")
        >>> saved["train"].get("b")["x"]
    """
    if (data is None) == (splits is None):
        raise SpecError('Pass either data or splits={"train": ..., "test": ...}.')
    release = {"name": name, "version": version, "notes": notes, "description": description}
    reading = {"batched": batched, "columns": columns, "compression": compression}
    options = parse_spec(SaveOptions, release | reading)
    target = find_store(store)
    splits = as_splits(data) if splits is None else splits
    try:
        with silenced(quiet):
            declared, made_by = _declared_schema(schema), _given_checkpoint(checkpoint)
            published = save_splits(target, splits, options, declared, checkpoint=made_by)
            return report_release(target, published)
    except OSError as error:
        if is_full_disk(error):
            raise LatentryError(
                f"The disk of {target.root} is full, so nothing was saved. "
                "Free some space, for example with latentry gc."
            ) from error
        raise


def _declared_schema(schema: Any) -> Schema | None:
    if schema is None or isinstance(schema, Schema):
        return schema
    features = from_annotation(schema) if isinstance(schema, type) else schema
    return parse_spec(Schema, {"features": features}, "schema")


def _given_checkpoint(checkpoint: Any) -> GivenCheckpoint | None:
    if isinstance(checkpoint, GivenCheckpoint | None):
        return checkpoint
    if not isinstance(checkpoint, Mapping):
        raise SpecError(
            f"checkpoint cannot be a {type(checkpoint).__name__}. Describe it, as in "
            'checkpoint={"name": "my_model", "weights": model}.'
        )
    return parse_spec(Description, dict(checkpoint), "checkpoint")
