"""One split of a release. Reading needs only numpy, except for `Split.to_tf`."""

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
from latentry.tfrecord.leaves import MAX_CHANNELS, Column, Leaf, numpy_dtype
from latentry.tfrecord.shards import block_rows
from latentry.tfrecord.shred import plain, rows_of, unshred
from latentry.tfrecord.spans import Ints, MalformedError
from latentry.tfrecord.values import is_float


@dataclass(frozen=True, repr=False, eq=False)
class Split:
    """One split of a release: a read-only sequence of rows that are read on demand.

    Get a split by indexing a `Latents`. It supports `len`, iteration, indexing and slicing.
    `select`, `shard`, `normalized` and slices return views, which read no rows and can be chained.
    A split can be pickled, so it works directly with a PyTorch `DataLoader` or with Grain.
    PyTorch's default collation does not support bfloat16 or `None`.

    A row has the structure of the schema: a dict, a tuple or a single value. A `Tensor` is a numpy
    array or scalar, `Text` is `str`, `Bytes` is `bytes`, a `ClassLabel` is the class index, a
    `ListOf` is a list, and a `Nullable` is its value or `None`.

    Every record is verified against the checksum in the release's index, unless the release was
    loaded with `checksums=False`.

    Attributes:
        name: The name of the split, such as `"train"`.
        schema: The columns and their types, limited to the selected ones after `select`. It
            describes the stored data, so `normalized` does not change its dtypes.

    Example:
        >>> import latentry
        >>> rows = [{"id": "a", "x": 1.0}, {"id": "b", "x": 2.0}, {"id": "c", "x": 3.0}]
        >>> train = latentry.save(rows, name="things")["train"]
        >>> len(train), train[0]["id"], float(train.get("b")["x"])
        (3, 'a', 2.0)
        >>> for batch in train.select("x").batches(2):
        ...     print(batch["x"])
        [1. 2.]
        [3.]
    """

    _source: IndexedRows
    name: str
    _rows: range
    schema: Schema
    _scales: dict[str, tuple[Any, Any]] = field(default_factory=dict)

    def __repr__(self) -> str:
        ref, rows = self._source.release.metadata.ref, f"{self._rows.start}:{self._rows.stop}"
        return f"Split({ref}, {self.name}, rows {rows}, columns {list(self.schema.columns)})"

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self._rows)

    def __getitem__(self, index: int | slice) -> Any:
        """Read one row, or return a view of a contiguous range of rows.

        Args:
            index: A row position or a slice. Negative positions count from the end.

        Returns:
            The row for an integer, or a `Split` for a slice.

        Raises:
            IndexError: If the position is out of range.
            SpecError: If the slice has a step other than 1.
            DamagedError: If a shard or the index is missing or damaged.
        """
        if not isinstance(index, slice):
            return self.__getitems__([index])[0]
        if index.step not in (None, 1):
            raise SpecError("A split cannot be sliced with a step. Index the rows one by one.")
        return replace(self, _rows=self._rows[index])

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """Read several rows at once. A PyTorch `DataLoader` calls this automatically.

        Args:
            indices: Row positions, in any order. Negative positions count from the end.

        Returns:
            A list of the rows, in the order of `indices`.

        Raises:
            IndexError: If a position is out of range.
            DamagedError: If a shard or the index is missing or damaged.
        """
        try:
            rows = [self._rows[operator.index(index)] for index in indices]
        except IndexError:
            raise IndexError(f"{self.name} has {len(self):,} rows.") from None
        return rows_of(self._read(np.array(rows, np.int64)))

    def __iter__(self) -> Iterator[Any]:
        """Iterate over the rows in order, reading a block of rows at a time.

        Yields:
            One row at a time.

        Raises:
            DamagedError: If a shard or the index is missing or damaged.
        """
        for block in self._blocks(self._all_rows(), 1):
            yield from rows_of(block)

    def get(self, id: str | int) -> Any:  # noqa: A002
        """Read the row with the given id.

        The release must have a top-level `id` column of text or integers, which need not be among
        the selected columns. Only the rows of this view are searched, and their ids must be unique.

        Args:
            id: The id to look up. Ids are compared as strings, so `7` and `"7"` are the same.

        Returns:
            The row.

        Raises:
            KeyError: If no row has this id, if there is no suitable `id` column, or if any id is
                repeated in this view.
            DamagedError: If a shard or the index is missing or damaged.
        """
        if (index := self._indices_by_id.get(str(id))) is None:
            reason = "" if self._indices_by_id else " It needs an 'id' column of unique values."
            raise KeyError(f"{self.name} has no row with the id {id!r}.{reason}")
        return self[index]

    def select(self, *columns: str) -> Self:
        """Return a view with only the given columns. The other columns are not decoded.

        Args:
            *columns: The names of one or more top-level columns. The items of a tuple are named
                `item_0`, `item_1` and so on, and a row that is a single value has the column
                `value`.

        Returns:
            A `Split` whose rows are always dicts, with the columns in the order given.

        Raises:
            SpecError: If a column is unknown, or if no column is given.
        """
        for name in columns or [""]:
            if name not in self.schema.columns:
                available = choices(name, self.schema.columns, "columns")
                raise SpecError(f"Unknown column {name!r}. {available}")
        features = DictOf(fields={name: self.schema.columns[name] for name in columns})
        return replace(self, schema=Schema(features=features, compression=self.schema.compression))

    def shard(self, rank: int, world_size: int) -> Self:
        """Return a view of one process's share of the rows, for distributed training.

        The shares are contiguous, do not overlap and together cover the split. They are
        independent of the release's shard files. Their sizes differ by at most one row, so two
        ranks can get different numbers of batches, even with `drop_remainder=True`.

        Args:
            rank: The index of this process, from 0 to `world_size - 1`.
            world_size: The total number of processes.

        Returns:
            A `Split` with this rank's rows. It can be empty if there are more ranks than rows.

        Raises:
            SpecError: If `rank` is not between 0 and `world_size - 1`.
        """
        if not 0 <= rank < world_size:
            raise SpecError(f"rank must be from 0 to world_size - 1, not {rank} of {world_size}.")
        start, stop = (len(self) * part // world_size for part in (rank, rank + 1))
        return replace(self, _rows=self._rows[start:stop])

    def normalized(self) -> Self:
        """Return a view whose floating-point values are standardised as `(value - mean) / std`.

        The mean and standard deviation come from `Latents.stats`, with one value per channel (see
        `channel_axis`). They were computed over `train`, or over the first split if there is no
        `train`, so every split is scaled identically. A channel with a standard deviation of 0 is
        only centred.

        In an encoded release, only `latent` is normalised. In a release from `latentry.save`,
        every floating-point tensor is. Calling this on a normalised view has no further effect.

        Returns:
            A `Split` whose normalised values are float32, or float64 if stored as float64.

        Raises:
            SpecError: If the release has no floating-point column to normalise, or one with more
                than 65,536 channels.
        """
        metadata = self._source.release.metadata
        columns = ["latent"] if metadata.lineage.checkpoint else metadata.record_schema.columns
        scales = {}
        for leaf in self._source.codec.leaves_for(columns):
            if (stats := metadata.stats.get(leaf.key)) and is_float(numpy_dtype(leaf.dtype)):
                dtype: Any = np.float64 if leaf.dtype == "float64" else np.float32
                if len(stats.mean) == 1 and leaf.shape and leaf.shape[stats.axis] > MAX_CHANNELS:
                    raise SpecError(
                        f"Cannot normalise {leaf.key}: statistics are kept for up to "
                        f"{MAX_CHANNELS:,} channels, and it has {leaf.shape[stats.axis]:,}. Store "
                        "it with its spatial axes, instead of flattened."
                    )
                shape = (-1,) + (1,) * (-1 - stats.axis)  # to broadcast along the channel axis
                mean, std = (np.array(x, dtype).reshape(shape) for x in (stats.mean, stats.std))
                scales[leaf.key] = mean, np.where(std > 0, std, 1)
        if not scales:
            raise SpecError(f"{metadata.ref} has no floating-point column to normalise.")
        return replace(self, _scales=scales)

    def to_numpy(self) -> Any:
        """Read all the rows into memory.

        Returns:
            An array, or a dict or tuple of arrays, with the structure of a row. The first axis of
            each array runs over the rows. Text, bytes, lists, nullable values and arrays of varying
            shape are returned as object arrays.

        Raises:
            DamagedError: If a shard or the index is missing or damaged.
        """
        arrays: Any = None
        start = 0
        for block in self._blocks(self._all_rows(), 1):
            arrays = _fill(arrays, plain(block), start, len(self))
            start += len(block)
        return plain(self._read(self._all_rows())) if arrays is None else arrays

    def batches(
        self,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        drop_remainder: bool = False,
    ) -> Iterator[Any]:
        """Iterate over the rows once, in batches of numpy arrays.

        Args:
            batch_size: The number of rows in each batch.
            shuffle: Whether to read the rows in a random order, as a full permutation.
            seed: The seed for `shuffle`. The same seed gives the same order, so pass a different
                one for each epoch. With `None`, each call shuffles differently.
            drop_remainder: Whether to drop the last batch if it has fewer than `batch_size` rows.

        Returns:
            An iterator of batches, each with the same structure as the result of `to_numpy`.

        Raises:
            SpecError: If `batch_size` is less than 1.
            DamagedError: During iteration, if a shard or the index is missing or damaged.
        """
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
        """Return the rows as a `tf.data.Dataset` that uses only TensorFlow's own ops.

        This imports TensorFlow. A remote release is first downloaded in full to `latentry/releases`
        under `$XDG_CACHE_HOME` (by default `~/.cache`), and later calls reuse that copy.

        `Text` and `Bytes` become string tensors, and a `ClassLabel` becomes int64. In a batch,
        lists and arrays of varying shape are ragged tensors. A list of dicts becomes a dict of
        lists, and a `Nullable` becomes a list of zero or one values.

        Args:
            batch_size: The number of rows in each batch, or `None` for unbatched rows.
            shuffle: Whether to shuffle the shard order and then the rows within a buffer of up to
                50,000 rows or about 256 MiB. Unlike `batches`, this is not a full permutation.
                Each pass over the data set is shuffled again.
            seed: The seed for `shuffle`, which makes the sequence of passes reproducible.
            drop_remainder: Whether to drop the last batch if it has fewer than `batch_size` rows.
                It is ignored if `batch_size` is `None`.

        Returns:
            A finite `tf.data.Dataset` of rows or batches, with a known cardinality.

        Raises:
            SpecError: If `batch_size` is less than 1.
            DamagedError: If the index is missing or damaged or, unless the release was loaded with
                `checksums=False`, if a shard is missing or its size or stored checksums differ
                from the index. TensorFlow detects damage inside a record during iteration, and
                raises `tf.errors.DataLossError`.
        """
        from latentry.dataset.tf_data import build_dataset
        from latentry.store.pull import on_disk

        if batch_size is not None:
            _check_batch_size(batch_size)
        source = self._source
        if (local := on_disk(source.release)) is not source.release:
            source = IndexedRows(local, source.checksums)
        return build_dataset(
            source, self._rows, self.schema, self._scales, batch_size, shuffle, seed, drop_remainder
        )

    def __getstate__(self) -> dict[str, Any]:
        """Leave the cached properties out of a pickle."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def _indices_by_id(self) -> dict[str, int]:
        """The position of each id. It is empty unless every row has a unique id."""
        ids = self._source.table["id"].slice(self._rows.start, len(self)).to_pylist()
        indices = {id_: index for index, id_ in enumerate(ids) if id_ is not None}
        return indices if len(indices) == len(ids) else {}

    @cached_property
    def _leaves(self) -> list[Leaf]:
        return self._source.codec.leaves_for(self.schema.columns)

    def _all_rows(self) -> Ints:
        return np.arange(self._rows.start, self._rows.stop)

    def _blocks(self, rows: Ints, multiple: int) -> Iterator[Any]:
        """Read the rows in blocks whose size is a multiple of `multiple`, except for the last."""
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


def _fill(arrays: Any, block: Any, start: int, total: int) -> Any:
    """Copy a block into preallocated arrays, which needs half the peak memory of concatenating."""
    if isinstance(block, dict):
        return {key: _fill(arrays and arrays[key], block[key], start, total) for key in block}
    if isinstance(block, tuple):
        return tuple(_fill(arrays and arrays[n], col, start, total) for n, col in enumerate(block))
    if arrays is None:
        arrays = np.empty((total, *block.shape[1:]), block.dtype)
    arrays[start : start + len(block)] = block
    return arrays
