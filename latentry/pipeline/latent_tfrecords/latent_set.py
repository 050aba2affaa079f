"""A set's key, schema, rows and fingerprint, which are all known before any latent is read."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.dataset.index_files import COLUMNS, HASH, TEXT
from latentry.encoders.backends import backend_for
from latentry.encoders.batching import Encoder, Outputs
from latentry.encoders.casting import output_tensors, text_tensors
from latentry.encoders.openvino.quantization import find_quantized
from latentry.encoders.probe import tolerance_of
from latentry.encoders.runtimes import load_encoder
from latentry.errors import SpecError
from latentry.images.views import Frame, Geometry
from latentry.pipeline.latent_tfrecords.items import Items, text_item
from latentry.pipeline.raw_images import columns_digest, content_digest, metadata_features
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.features import ClassLabel, DictOf, Feature, Nullable, Tensor, Text
from latentry.schemas.latent_key import CROP_OFFSET, TEXT_MASK, LatentKey, TextKey
from latentry.schemas.manifests import ImageIndex, ImageNote
from latentry.schemas.project import EncoderSpec, LatentsSpec
from latentry.schemas.release import Fingerprint
from latentry.sources.entries import METADATA_PREFIX
from latentry.store.layout import Store
from latentry.support.arrow_ops import slices, take_rows, to_numpy, without
from latentry.support.digests import column_hashes, digest_values
from latentry.support.messages import choices
from latentry.tfrecord.leaves import numpy_dtype

T = TypeVar("T")

_PAIR = Tensor(dtype="int32", shape=(2,))
_TYPICAL_TOKENS = 64
_MAX_PROMPT_TOKENS = 4096


@dataclass(frozen=True)
class LatentSet:
    store: Store
    name: str
    spec: LatentsSpec
    key: LatentKey
    encoder: EncoderSpec

    @classmethod
    def of(
        cls,
        store: Store,
        name: str,
        spec: LatentsSpec,
        checkpoint: Checkpoint,
        encoder: EncoderSpec,
        text: Checkpoint | None = None,
    ) -> Self:
        """Resolve the set's key, and refuse options that its encoders do not support."""
        backend = backend_for(checkpoint.kind)
        if checkpoint.max_tokens:
            raise SpecError(f"{checkpoint.ref} is a text encoder, so it cannot encode images.")
        text_key = _text_key(spec, text) if text else None
        key = LatentKey.of(spec, checkpoint, backend.default_outputs(checkpoint), text_key)
        for output in key.output:
            if output not in checkpoint.outputs:
                raise SpecError(
                    f"The encoder {checkpoint.name} has no output {output!r}. "
                    + choices(output, checkpoint.outputs, "outputs")
                )
        if spec.needs_openvino and not backend.can_convert(checkpoint):
            raise SpecError(
                f"OpenVINO, which also runs int8, cannot run {checkpoint.origin}. It takes no py "
                "encoder, VAE or dynamically quantised model. "
                f"Remove {'precision' if spec.precision == 'int8' else 'runtime'}."
            )
        if spec.precision == "int8":
            key = key.model_copy(update={"quantized": find_quantized(store, key)})
        elif spec.precision not in backend.precisions(checkpoint):
            raise SpecError(
                f"The encoder {checkpoint.name} cannot compute in {spec.precision}, which needs an "
                "hf or mae encoder, or a PyTorch module. Remove precision."
            )
        if key.views and key.views.crops and key.recipe.fit != "crop":
            raise SpecError(
                f"Random crops need fit: crop (--fit crop), but the fit of {checkpoint.name} is "
                f"{key.recipe.fit}."
            )
        return cls(store, name, spec, key, encoder)

    @property
    def needs_calibration(self) -> bool:
        """Whether the key still lacks its int8 model, and so is not final."""
        return self.key.precision == "int8" and not self.key.quantized

    @property
    def views(self) -> Items:
        tensors = {self.key.record_keys[n]: t for n, t in output_tensors(self.key).items()}
        geometry = dict.fromkeys(Geometry._fields if self.key.buckets else (), _PAIR)
        return Items(self.store, self.key.view_digest, tensors | geometry)

    @property
    def texts(self) -> Items | None:
        text = self.key.text
        return Items(self.store, text.digest, text_tensors(text)) if text else None

    @property
    def items(self) -> list[Items]:
        return [self.views, self.texts] if self.texts else [self.views]

    @property
    def keys_by_view(self) -> list[str]:
        """The keys of a record that have a leading axis of views."""
        keys = [*self.key.record_keys.values(), CROP_OFFSET] if self.key.views else []
        return [key for key in keys if key in self.views.tensors]

    @property
    def features(self) -> dict[str, Feature]:
        """The columns that the encoders make."""
        tensors = {key: tensor for items in self.items for key, tensor in items.tensors.items()}
        for key in self.keys_by_view:
            shape = (len(self.key.view_names), *tensors[key].shape)
            tensors[key] = Tensor(dtype=tensors[key].dtype, shape=shape)
        return self.nested(tensors, lambda fields: DictOf(fields=fields))

    def nested(self, by_key: dict[str, Any], group: Callable[[Any], Any]) -> dict[str, Any]:
        """Turn values by record key into columns. `group` nests several outputs in `latent`."""
        keys = self.key.record_keys
        outputs = {name: by_key[key] for name, key in keys.items()}
        others = {key: value for key, value in by_key.items() if key not in keys.values()}
        return {"latent": group(outputs) if self.key.is_nested else by_key["latent"], **others}

    @property
    def tolerance(self) -> float:
        return self.spec.validation.tolerance or tolerance_of(self.key)

    def load_encoder(self) -> Encoder:
        spec = self.spec
        return load_encoder(self.store, self.key, self.encoder, spec.batch_size, spec.runtime)

    def encode(
        self, encoder: Encoder, frames: Iterable[tuple[T, Frame]]
    ) -> Iterator[tuple[list[T], Outputs]]:
        """Encode tagged views. Yield batches of one size: their tags, and values by record key."""
        keys, tagged = self.key.record_keys, (((tag, f.geometry), f.pixels) for tag, f in frames)
        for tags, outputs in encoder.stream_by_size(tagged):
            values = {keys[name]: array for name, array in outputs.items() if name in keys}
            if self.key.buckets:
                geometry = np.array([geometry for _, geometry in tags], np.int32)
                values |= dict(zip(Geometry._fields, geometry.swapaxes(0, 1), strict=True))
            yield [tag for tag, _ in tags], values


def _text_key(spec: LatentsSpec, checkpoint: Checkpoint) -> TextKey:
    if not checkpoint.max_tokens:
        raise SpecError(f"{checkpoint.ref} was not imported as a text encoder. Use hf:REPO.")
    key, prompts = TextKey.of(spec, checkpoint), checkpoint.prompts
    if prompts and not prompts.takes_length and key.max_length != checkpoint.max_tokens:
        raise SpecError(
            f"{prompts.pipeline} always takes {checkpoint.max_tokens} tokens. Remove max_length "
            "(--text-max-length)."
        )
    if key.max_length > (_MAX_PROMPT_TOKENS if prompts else checkpoint.max_tokens):
        raise SpecError(
            f"max_length is {key.max_length}, but {checkpoint.origin} takes up to "
            f"{_MAX_PROMPT_TOKENS if prompts else checkpoint.max_tokens} tokens."
        )
    return key


def latent_bytes(latents: LatentSet) -> int:
    """Return the bytes that are encoded for one row. With buckets or text, it is an estimate."""
    return image_bytes(latents) + text_bytes(latents)


def image_bytes(latents: LatentSet) -> int:
    key, size = latents.key, 0
    growth = math.prod(key.recipe.size) / math.prod(key.checkpoint.recipe.size)
    for name, tensor in output_tensors(key).items():
        values = math.prod(filter(None, key.checkpoint.outputs[name].shape))
        values = math.ceil(values * growth) if None in tensor.shape else values
        size += values * numpy_dtype(tensor.dtype).itemsize * len(key.view_names)
    return size


def text_bytes(latents: LatentSet, tokens: int = _TYPICAL_TOKENS) -> int:
    """Return the bytes of one caption's columns, for so many tokens if it is not padded."""
    return sum(
        math.prod(side or tokens for side in tensor.shape) * numpy_dtype(tensor.dtype).itemsize
        for tensor in (latents.texts.tensors.values() if latents.texts else ())
    )


@dataclass(frozen=True)
class Contents:
    rows: pa.Table  # what the index says of each record, sorted by split and then by `HASH`
    columns: dict[str, Feature]  # the label and the metadata
    fingerprint: Fingerprint


def plan_contents(
    latents: LatentSet, index: ImageIndex, table: pa.Table, rejected: tuple[ImageNote, ...]
) -> Contents:
    """Order the set's rows, without the rejected images, and compute its fingerprint."""
    rejected_ids = [note.id for note in rejected]
    in_records = [n for n in table.column_names if n in COLUMNS or n.startswith(METADATA_PREFIX)]
    rows = without(table.select(in_records), "id", rejected_ids)
    rows = rows.append_column(HASH, [column_hashes(rows["id"])])
    splits = to_numpy(pc.index_in(rows["split"], pa.array(list(index.splits))))
    # Sorting by a hash of the id shuffles the classes, in an order that earlier runs cannot affect.
    rows = take_rows(rows, np.lexsort((to_numpy(rows[HASH]), splits)))
    labels: dict[str, Feature] = {"label": ClassLabel(names=index.labels)} if index.labels else {}
    _check_columns(latents, metadata := metadata_features(table))
    key, checkpoint = latents.key.digest, latents.key.checkpoint.ref
    inputs, axes = ["id", "image"], latents.key.channel_axes.items()
    described: list[object] = [content_digest(rows), index.labels, rejected_ids, *axes]
    described += [{"group": group}] if (group := index.source.group) else []
    described += [index.review] if index.review else []
    if text := latents.key.text:
        names = map(text_item, captions(rows, text))
        rows = rows.append_column(TEXT, pa.array(names, pa.string()))
        inputs.append(TEXT)
        described += [text.checkpoint.ref, text.column]
    if latents.spec.shards == "append":  # so that a change of order is released
        described.append(latents.spec.shards)
    fingerprint = Fingerprint(
        key=key,
        rows=columns_digest(rows, *inputs, by_id=True),
        content=digest_values(key, checkpoint, *described),
    )
    return Contents(rows, {**labels, **metadata}, fingerprint)


def captions(rows: pa.Table, text: TextKey) -> Iterator[str]:
    """Yield the caption of each row of the image index. A missing one is empty."""
    for block in slices(rows.select([METADATA_PREFIX + text.column]), 65536):
        yield from (caption or "" for caption in block.column(0).to_pylist())


def _check_columns(latents: LatentSet, metadata: dict[str, Feature]) -> None:
    text = latents.key.text
    own = [*latents.features, *([TEXT_MASK] if text else [])]
    if taken := [name for name in own if name in metadata]:
        raise SpecError(
            f"The source has a column {taken[0]}, which this set makes itself. Give it another "
            f"name with rename (--rename {taken[0]}=NAME)."
        )
    texts = [name for name, kind in metadata.items() if kind in (Text(), Nullable(item=Text()))]
    if text and text.column not in texts:
        raise SpecError(
            f"The source has no column {text.column!r} with one text for each image. Put a.txt "
            "beside a.jpg, or name the column (--text-column). "
            + choices(text.column, texts, "columns of text")
        )


def record_features(latents: LatentSet, contents: Contents) -> dict[str, Feature]:
    return {"id": Text(), **latents.features, **contents.columns}
