"""`latentry.save`"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel

from latentry.dataset.latents import Latents
from latentry.errors import SpecError
from latentry.ingest.infer import from_annotation
from latentry.pipeline.release.saved_data import SaveOptions, as_splits, save_splits
from latentry.project.file import AnyPath, find_store
from latentry.project.parsing import parse_spec
from latentry.schemas.features import Schema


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
) -> Latents:
    """Writes any data as a release that comes back exactly, and opens it.

    `data` is a `tf.data.Dataset`, arrays or a dict or tuple of them, an iterable of rows (or of
    batches, with `batched=True`), an Arrow, pandas or Hugging Face table, or a table's path.
    It becomes the split `train`; `splits` takes several. `schema` is inferred unless given.
    """
    if (data is None) == (splits is None):
        raise SpecError('Give either the data, or splits={"train": ..., "test": ...}.')
    told = {"name": name, "version": version, "notes": notes, "description": description}
    how = {"batched": batched, "columns": columns, "compression": compression}
    options = parse_spec(SaveOptions, told | how)
    opened = find_store(store)
    splits = as_splits(data) if splits is None else splits
    published = save_splits(opened, splits, options, _declared(schema))
    return Latents(opened.releases(name).get(published.metadata.version))


def _declared(schema: Any) -> Schema | None:
    if schema is None or isinstance(schema, Schema):
        return schema
    is_class = isinstance(schema, type)
    return parse_spec(
        Schema, {"features": from_annotation(schema) if is_class else schema}, "schema"
    )
