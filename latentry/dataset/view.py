"""What a `Split` shows: chosen rows and columns of one release, or of several that were joined."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.dataset.index import IndexedRows
from latentry.dataset.order import Groups
from latentry.dataset.sampling import Sampler
from latentry.errors import DamagedError, SpecError
from latentry.schemas.features import (
    DictOf,
    Feature,
    ListOf,
    Nullable,
    Schema,
    Tensor,
    TupleOf,
    children,
    tensors_in,
)
from latentry.schemas.latent_key import BUCKET, CROP_OFFSET
from latentry.schemas.release import ReleaseMetadata
from latentry.support.arrow_ops import earlier_repeats, positions_in
from latentry.support.messages import choices, some
from latentry.support.progress import log
from latentry.support.threads import thread_map
from latentry.tfrecord.leaves import MAX_CHANNELS, Column, Leaf, leaves_of, numpy_dtype, root_key
from latentry.tfrecord.shards import block_rows
from latentry.tfrecord.shred import unshred, unshred_column
from latentry.tfrecord.spans import Ints, MalformedError
from latentry.tfrecord.values import is_float

T = TypeVar("T")
Scales = Mapping[str, tuple[Any, Any]]  # the mean and standard deviation, by leaf key

_PREFETCH_BYTES = 128 << 20
_PREFETCH_BLOCKS = 4


@dataclass(frozen=True, eq=False)
class Part:
    """The rows and columns that one release gives to a view."""

    source: IndexedRows
    split: str
    rows: range | Ints  # in the numbering of `source`
    columns: Mapping[str, str]  # from a column's name in the view to its stored name

    @property
    def metadata(self) -> ReleaseMetadata:
        return self.source.release.metadata

    @property
    def leaves(self) -> dict[str, Leaf]:
        """The stored leaves, by their key in the view."""
        return {
            name + leaf.key.removeprefix(stored): leaf
            for name, stored in self.columns.items()
            for leaf in self.source.codec.leaves_by_column[stored]
        }

    @property
    def has_buckets(self) -> bool:
        is_bucketed = self.metadata.lineage.buckets or self.metadata.bucketed_columns
        return bool(is_bucketed) and BUCKET in self.source.table.column_names

    def names_of(self, *stored: str) -> list[str]:
        """Return the names that these stored columns have in the view, if it has them."""
        return [name for name, column in self.columns.items() if column in stored]

    def at(self, positions: Ints) -> Ints:
        """Convert positions in the view to rows of the release."""
        return positions + self.rows.start if isinstance(self.rows, range) else self.rows[positions]

    def index(self, column: str) -> pa.ChunkedArray:
        """Return a column of the release's index, for these rows."""
        values = self.source.table[column]
        if isinstance(self.rows, range):
            return values.slice(self.rows.start, len(self.rows))
        return values.take(self.rows)


@dataclass(frozen=True, eq=False)
class View:
    """Parts with equally many rows, side by side. Rows are addressed by position in the view."""

    parts: tuple[Part, ...]
    schema: Schema
    scales: Scales = field(default_factory=dict)
    samplers: tuple[Sampler, ...] = ()
    epoch: int = 0  # for the samplers

    @classmethod
    def of(cls, source: IndexedRows, split: str, rows: range) -> Self:
        schema = source.release.metadata.record_schema
        return cls((Part(source, split, rows, {name: name for name in schema.columns}),), schema)

    def __len__(self) -> int:
        return len(self.parts[0].rows)

    @property
    def ids(self) -> pa.ChunkedArray:
        """Each row's id as text, or null if the release has none."""
        return self.parts[0].index("id")

    @property
    def buckets(self) -> pa.ChunkedArray | None:
        """The name of each row's bucket, if any part has buckets."""
        names = [part.index(BUCKET) for part in self.parts if part.has_buckets]
        return pc.binary_join_element_wise(*names, " ") if names else None

    @cached_property
    def groups(self) -> Groups:
        """The positions of the rows that may share a batch, by bucket."""
        if (buckets := self.buckets) is None:
            return {"": range(len(self))}
        numbers = positions_in(buckets, names := buckets.unique().sort())
        return {name: np.flatnonzero(numbers == n) for n, name in enumerate(names.to_pylist())}

    @cached_property
    def bucketed_columns(self) -> list[str]:
        """The columns whose shape is the same only within a bucket."""
        parts = (part for part in self.parts if part.has_buckets)
        return [name for part in parts for name in part.names_of(*part.metadata.bucketed_columns)]

    @property
    def text_columns(self) -> list[str]:
        """The columns of token embeddings, which batches pad."""
        return [name for part in self.parts for name in part.names_of(*part.metadata.token_columns)]

    @cached_property
    def repeats(self) -> Ints:
        """For each position, the number of earlier ones that have the same row."""
        return earlier_repeats(self.parts[0].at(np.arange(len(self))))

    @property
    def read_parts(self) -> list[Part]:
        """The parts that have to be read: a selection may keep no column of one."""
        return [part for part in self.parts if part.columns]

    @property
    def row_bytes(self) -> float:
        """The average number of bytes that are read for a row."""
        return sum(part.metadata.size / part.metadata.rows for part in self.read_parts)

    @property
    def read_schema(self) -> Schema:
        """The schema of the values as they are read, which normalising may have widened."""
        dtypes = {key: mean.dtype.name for key, (mean, _) in self.scales.items()}
        features = _with_dtypes(self.schema.features, root_key(self.schema.features), dtypes)
        return self.schema.model_copy(update={"features": features})

    def take(self, positions: slice | Ints) -> Self:
        def chosen(part: Part) -> range | Ints:
            return part.rows[positions] if isinstance(positions, slice) else part.at(positions)

        return replace(self, parts=tuple(replace(part, rows=chosen(part)) for part in self.parts))

    def select(self, columns: Sequence[str]) -> Self:
        available = self.schema.columns
        if not columns:
            raise SpecError(f"Select at least one column. {choices('', available, 'columns')}")
        for name in columns:
            if name not in available:
                raise SpecError(f"Unknown column {name!r}. {choices(name, available, 'columns')}")
        features = DictOf(fields={name: available[name] for name in columns})
        parts = tuple(
            replace(part, columns={n: part.columns[n] for n in columns if n in part.columns})
            for part in self.parts
        )
        scales = {key: self.scales[key] for p in parts for key in p.leaves if key in self.scales}
        schema = Schema(features=features, compression=self.schema.compression)
        samplers = tuple(sampler for sampler in self.samplers if sampler.name in columns)
        return replace(self, parts=parts, schema=schema, scales=scales, samplers=samplers)

    def sampled(self, seed: int) -> Self:
        samplers = tuple(sampler for part in self.parts for sampler in _samplers(part, seed))
        if not samplers:
            refs = " and ".join(part.metadata.ref for part in self.parts)
            raise SpecError(
                f"There is nothing to sample in these columns of {refs}. That needs the latents of "
                "a VAE, with its mean, or of a set with views."
            )
        _check_same_views(self.parts)
        columns = self.schema.columns | {sampler.name: sampler.feature for sampler in samplers}
        schema = Schema(features=columns, compression=self.schema.compression)
        return replace(self, schema=schema, samplers=samplers)._scaled_once()

    def _scaled_once(self) -> Self:
        scaled = {key.partition("/")[0] for key in self.scales}
        if any(sampler.vae and sampler.name in scaled for sampler in self.samplers):
            raise SpecError("sampled applies the VAE's own scaling, so leave normalized out.")
        return self

    def normalized(self) -> Self:
        parts = [part for part in self.parts if part.metadata.latent_columns] or self.parts
        if not any(_scaled_leaves(part.source) for part in parts):
            refs = " and ".join(part.metadata.ref for part in parts)
            raise SpecError(f"There is no floating-point column to normalise in {refs}.")
        scales = {
            key: _scale(leaf, part.metadata)
            for part in parts
            for key, leaf in part.leaves.items()
            if leaf in _scaled_leaves(part.source)
        }
        return replace(self, scales={**self.scales, **scales})._scaled_once()

    def read(self, positions: Ints, sources: list[IndexedRows] | None = None) -> dict[str, Column]:
        """Read and decode these rows, to one column for each leaf. `prefetch` passes `sources`."""
        sources = sources or [part.source for part in self.read_parts]
        columns: dict[str, Column] = {}
        for part, source in zip(self.read_parts, sources, strict=True):
            leaves = part.leaves
            stored = source.read(part.at(positions), list(leaves.values()))
            columns |= {key: stored[leaf.key] for key, leaf in leaves.items()}
        for sampler in self.samplers:
            rows, repeats = self.parts[0].at(positions), self.repeats[positions]
            columns = sampler.apply(columns, rows, repeats, self.epoch)
        return columns | {key: self._scaled(key, columns) for key in self.scales}

    def batch(self, columns: Mapping[str, Column]) -> Any:
        """Give the columns the structure of the schema, as `Columns` or an array."""
        try:
            return unshred(self.schema, columns)
        except MalformedError as error:
            folders = " or ".join(str(part.source.release.directory) for part in self.read_parts)
            raise DamagedError(f"{folders} is damaged: {error}.") from None

    def blocks(self, positions: Ints) -> Iterator[dict[str, Column]]:
        """Read these rows in blocks, ahead of their use."""
        return self.prefetch(self.read, positions)

    def prefetch(
        self,
        read: Callable[[Ints, list[IndexedRows]], T],
        *runs: Ints,
        multiple: int = 1,
        wanted: Ints | None = None,
    ) -> Iterator[T]:
        """Call `read` on blocks of positions in other threads, and yield the results in order.

        Each run of positions is cut into blocks of a multiple of `multiple` rows. `wanted` is all
        that this rank reads in the epoch, if the runs are one worker's share.
        """
        wanted = np.concatenate(runs) if wanted is None else wanted
        sources = [part.source.for_pass(part.at(wanted)) for part in self.read_parts]
        step = max(block_rows(self.row_bytes) // multiple, 1) * multiple
        ahead = int(np.clip(_PREFETCH_BYTES // (step * self.row_bytes), 1, _PREFETCH_BLOCKS))
        threads = max(source.threads for source in sources)
        blocks = (run[start : start + step] for run in runs for start in range(0, len(run), step))
        yield from thread_map(lambda block: read(block, sources), blocks, threads, ahead)

    def _scaled(self, leaf: str, columns: Mapping[str, Column]) -> Column:
        (mean, std), (values, lengths) = self.scales[leaf], columns[leaf]
        for name in self.bucketed_columns if len(values) else ():
            for key, tensor in tensors_in(self.schema.columns[name], name).items():
                if None in tensor.shape and leaves_of(tensor, key, 0)[0].key == leaf:
                    # Stored flat, so only the rows' own shapes say where the channels are.
                    rows = unshred_column(tensor, key, columns)
                    flat = [((row.astype(mean.dtype) - mean) / std).ravel() for row in rows]
                    return Column(np.concatenate(flat).reshape(values.shape), lengths)
        scaled = values.astype(mean.dtype)
        return Column((scaled - mean) / std if len(values) else scaled, lengths)


def _samplers(part: Part, seed: int) -> Iterator[Sampler]:
    if not (key := part.metadata.lineage.key):
        return
    stored = part.metadata.record_schema.columns
    vae = key.checkpoint.vae if "mean" in key.output else None
    for name in part.names_of("latent") if vae or key.views else ():
        yield Sampler(name, stored["latent"], bool(key.views), vae, seed)
    for name in part.names_of(CROP_OFFSET) if key.buckets and key.views else ():
        yield Sampler(name, stored[CROP_OFFSET], True, None, seed)


def _check_same_views(parts: Sequence[Part]) -> None:
    """Raise if joined sets store different views, and warn if only some have views."""
    views = {
        part.metadata.ref: key.views
        for part in parts
        if (key := part.metadata.lineage.key) and part.names_of("latent", CROP_OFFSET)
    }
    names = {ref: str(stored) for ref, stored in views.items() if stored}
    if len(set(names.values())) > 1:
        sets = " and ".join(f"{ref} ({stored})" for ref, stored in names.items())
        raise SpecError(
            f"{sets} have different views, so their samples would not match. Encode them with the "
            "same views, which encodes only those that are missing."
        )
    if names and (plain := [ref for ref in views if ref not in names]):
        log.warning(
            f"{some(plain)} has no views, so its plain latent is paired with any view of "
            f"{some(list(names))}. If their positions must match, give it the same views."
        )


def _scaled_leaves(source: IndexedRows) -> list[Leaf]:
    """Return the floating-point leaves of a release's latents, or of all columns if it has none."""
    metadata = source.release.metadata
    leaves = source.codec.leaves_for(metadata.latent_columns or metadata.record_schema.columns)
    return [
        leaf for leaf in leaves if leaf.key in metadata.stats and is_float(numpy_dtype(leaf.dtype))
    ]


def _scale(leaf: Leaf, metadata: ReleaseMetadata) -> tuple[Any, Any]:
    stats = metadata.stats[leaf.key]
    if len(stats.mean) == 1 and leaf.shape and leaf.shape[stats.axis] > MAX_CHANNELS:
        raise SpecError(
            f"Cannot normalise {leaf.key}: statistics are kept for up to {MAX_CHANNELS:,} "
            f"channels, and it has {leaf.shape[stats.axis]:,}. Store it with its spatial axes, "
            "instead of flattened."
        )
    dtype: Any = np.float64 if leaf.dtype == "float64" else np.float32
    shape = (-1,) + (1,) * (-1 - stats.axis)  # to broadcast along the channel axis
    mean, std = (np.array(x, dtype).reshape(shape) for x in (stats.mean, stats.std))
    return mean, np.where(std > 0, std, 1)


def _with_dtypes(feature: Feature, key: str, dtypes: Mapping[str, str], depth: int = 0) -> Feature:
    """Return the feature with other dtypes for some of its leaves."""
    if isinstance(feature, Tensor):
        dtype = dtypes.get(leaves_of(feature, key, depth)[0].key, feature.dtype)
        return feature.model_copy(update={"dtype": dtype})
    if isinstance(feature, ListOf | Nullable):
        return type(feature)(item=_with_dtypes(feature.item, key, dtypes, depth + 1))
    members = {
        name: _with_dtypes(child, f"{key}/{name}" if key else name, dtypes, depth)
        for name, child in children(feature).items()
    }
    if isinstance(feature, TupleOf):
        return TupleOf(items=tuple(members.values()))
    return DictOf(fields=members) if members else feature
