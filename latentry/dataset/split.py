"""One split of a release, read with numpy alone."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from latentry.dataset.index import IndexedRows
from latentry.errors import DamagedError, SpecError
from latentry.schemas.features import DictOf, Schema
from latentry.support.messages import choices
from latentry.tfrecord.leaves import Column, Leaf, numpy_dtype
from latentry.tfrecord.shards import block_rows
from latentry.tfrecord.shred import plain, rows_of, unshred
from latentry.tfrecord.spans import Ints, MalformedError
from latentry.tfrecord.values import is_float


@dataclass(frozen=True, repr=False, eq=False)
class Split:
    """A sequence of rows that pickles, so a PyTorch DataLoader or Grain takes it as it is."""

    _source: IndexedRows
    name: str
    _rows: range
    schema: Schema
    _scales: dict[str, tuple[Any, Any]] = field(default_factory=dict)

    def __repr__(self) -> str:
        ref, rows = self._source.release.metadata.ref, f"{self._rows.start}:{self._rows.stop}"
        return f"Split({ref}, {self.name}, rows {rows}, columns {list(self.schema.columns)})"

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int | slice) -> Any:
        """A row, or for a slice a smaller `Split`."""
        if not isinstance(index, slice):
            return self.__getitems__([index])[0]
        if index.step not in (None, 1):
            raise SpecError("A slice of a split takes no step. For every nth row, index each.")
        return replace(self, _rows=self._rows[index])

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """Several rows in one read. A DataLoader calls this by itself."""
        try:
            rows = [self._rows[operator.index(index)] for index in indices]
        except IndexError:
            raise IndexError(f"{self.name} has {len(self):,} rows.") from None
        return rows_of(self._read(np.array(rows, np.int64)))

    def __iter__(self) -> Iterator[Any]:
        for block in self._blocks(self._all_rows(), 1):
            yield from rows_of(block)

    def get(self, id: str | int) -> Any:  # noqa: A002
        """The row with this id. Raises `KeyError` where there is none."""
        if (index := self._indices_by_id.get(str(id))) is None:
            reason = "" if self._indices_by_id else " Its rows have no column of unique ids."
            raise KeyError(f"{self.name} has no row with the id {id!r}.{reason}")
        return self[index]

    def select(self, *columns: str) -> Self:
        """Only these columns, as a dict. The others are not decoded."""
        for name in columns or [""]:
            if name not in self.schema.columns:
                raise SpecError(
                    f"Unknown column {name!r}. {choices(name, self.schema.columns, 'columns')}"
                )
        features = DictOf(fields={name: self.schema.columns[name] for name in columns})
        return replace(self, schema=Schema(features=features, compression=self.schema.compression))

    def shard(self, rank: int, world_size: int) -> Self:
        """One rank's share. Shares are disjoint, cover the split, and differ by at most a row."""
        if not 0 <= rank < world_size:
            raise SpecError(f"rank must be from 0 to world_size - 1, not {rank} of {world_size}.")
        start, stop = (len(self) * each // world_size for each in (rank, rank + 1))
        return replace(self, _rows=self._rows[start:stop])

    def normalized(self) -> Self:
        """Latents as (value - mean) / std by the release's `stats`, in at least float32."""
        metadata = self._source.release.metadata
        columns = ["latent"] if metadata.lineage.checkpoint else metadata.record_schema.columns
        scales = {}
        for leaf in self._source.codec.leaves_for(columns):
            if (stats := metadata.stats.get(leaf.key)) and is_float(numpy_dtype(leaf.dtype)):
                dtype: Any = np.float64 if leaf.dtype == "float64" else np.float32
                mean, std = np.array(stats.mean, dtype), np.array(stats.std, dtype)
                scales[leaf.key] = mean, np.where(std > 0, std, 1)
        if not scales:
            raise SpecError(f"{metadata.ref} has no floating-point column to normalise.")
        return replace(self, _scales=scales)

    def to_numpy(self) -> Any:
        """The whole split in memory, shaped like a row, with the rows on each first axis."""
        whole: Any = None
        start = 0
        for block in self._blocks(self._all_rows(), 1):
            whole = _fill(whole, plain(block), start, len(self))
            start += len(block)
        return plain(self._read(self._all_rows())) if whole is None else whole

    def batches(
        self,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        drop_remainder: bool = False,
    ) -> Iterator[Any]:
        """One pass. A shuffle is a full permutation, and the same for the same seed."""
        _check_batch_size(batch_size)
        rows = self._all_rows()
        if shuffle:
            np.random.default_rng(seed).shuffle(rows)
        if drop_remainder:
            rows = rows[: len(rows) - len(rows) % batch_size]
        return (
            plain(block[start : start + batch_size])
            for block in self._blocks(rows, batch_size)
            for start in range(0, len(block), batch_size)
        )

    def to_tf(
        self,
        batch_size: int | None = None,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        drop_remainder: bool = False,
    ) -> Any:
        """A `tf.data.Dataset` of rows or batches. What varies in size is a ragged tensor."""
        from latentry.dataset.tf_data import build_dataset
        from latentry.store.pull import on_disk

        if batch_size is not None:
            _check_batch_size(batch_size)
        local = on_disk(self._source.release)
        return build_dataset(
            self._source
            if local is self._source.release
            else IndexedRows(local, self._source.checksums),
            self._rows,
            self.schema,
            self._scales,
            batch_size=batch_size,
            shuffle=shuffle,
            seed=seed,
            drop_remainder=drop_remainder,
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def _indices_by_id(self) -> dict[str, int]:
        ids = self._source.table["id"].slice(self._rows.start, len(self)).to_pylist()
        indices = {id_: index for index, id_ in enumerate(ids) if id_ is not None}
        return indices if len(indices) == len(ids) else {}

    @cached_property
    def _leaves(self) -> list[Leaf]:
        return self._source.codec.leaves_for(self.schema.columns)

    def _all_rows(self) -> Ints:
        return np.arange(self._rows.start, self._rows.stop)

    def _blocks(self, rows: Ints, multiple: int) -> Iterator[Any]:
        metadata = self._source.release.metadata
        step = max(block_rows(metadata.size / metadata.rows) // multiple, 1) * multiple
        return (self._read(rows[start : start + step]) for start in range(0, len(rows), step))

    def _read(self, rows: Ints) -> Any:
        columns = self._source.read(rows, self._leaves)
        for key in self._scales.keys() & columns.keys():
            (mean, std), (values, lengths) = self._scales[key], columns[key]
            columns[key] = Column((values.astype(mean.dtype) - mean) / std, lengths)
        try:
            return unshred(self.schema, columns)
        except MalformedError as error:
            raise DamagedError(f"{self._source.release.directory} is damaged: {error}.") from None


def _check_batch_size(batch_size: int) -> None:
    if batch_size < 1:
        raise SpecError(f"batch_size must be at least 1, not {batch_size}.")


def _fill(whole: Any, block: Any, start: int, total: int) -> Any:
    """Copies a block into arrays of the final size, which halves the peak of concatenating."""
    if isinstance(block, dict):
        return {key: _fill(whole and whole[key], each, start, total) for key, each in block.items()}
    if isinstance(block, tuple):
        return tuple(_fill(whole and whole[n], each, start, total) for n, each in enumerate(block))
    if whole is None:
        whole = np.empty((total, *block.shape[1:]), block.dtype)
    whole[start : start + len(block)] = block
    return whole
