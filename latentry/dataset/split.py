"""`Split`, the public interface to rows. Only `to_tf` and `to_torch` need more than numpy."""

import operator
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from latentry.dataset import joining
from latentry.dataset.arrow_data import record_batches
from latentry.dataset.batching import check_order, read_batches
from latentry.dataset.export import Format, export_views
from latentry.dataset.grouping import group_positions
from latentry.dataset.order import Order, check_rank, whole_number
from latentry.dataset.view import View
from latentry.errors import SpecError
from latentry.schemas.features import Schema
from latentry.support.imports import import_extra, needing_full_install
from latentry.support.process_state import restoring_random_state, restoring_settings
from latentry.support.progress import log
from latentry.tfrecord.shred import plain, rows_of
from latentry.tfrecord.spans import Ints


@dataclass(frozen=True, repr=False, eq=False)
class Split:
    """One split of a release: a read-only sequence of rows that are read on demand.

    Get a split by indexing a `Latents`. It supports `len`, iteration, indexing and slicing.
    `select`, `take`, `filter`, `join`, `shard`, `normalized`, `sampled` and slices return views,
    which hold no rows, can be chained, and can be passed to `latentry.save`. It can be pickled.

    A row has the structure of the schema: a dict, a tuple or a single value. A `Tensor` is a numpy
    array or scalar, `Text` is `str`, `Bytes` is `bytes`, a `ClassLabel` is the class index, a
    `ListOf` is a list, and a `Nullable` is its value or `None`.

    Every record is verified against the checksum in the release's index, unless the release was
    loaded with `checksums=False`.

    Attributes:
        name: The name of the split, such as `"train"`.
        schema: The columns and their types, limited to the selected ones after `select`. It
            describes the stored data, so `normalized` does not change its dtypes.
        unmatched: On the result of `join`, the ids that only the `left` or `right` side has.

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

    _view: View
    name: str
    _smallest_share: Mapping[str, int] | None = None  # see `shard`
    unmatched: joining.Unmatched | None = None

    def __repr__(self) -> str:
        refs = " + ".join(part.metadata.ref for part in self._view.parts)
        return (
            f"Split({refs}, {self.name}, {len(self):,} rows, columns {list(self.schema.columns)})"
        )

    @property
    def schema(self) -> Schema:
        """The columns and their stored types."""
        return self._view.schema

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self._view)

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
        if not isinstance(index, slice) and (isinstance(index, str) or np.ndim(index)):
            raise TypeError(
                "A split is indexed by a row's position or a slice. For a column use select, for "
                "an id use get, and for several rows use take or filter."
            )
        if not isinstance(index, slice):
            return self.__getitems__([index])[0]
        if index.step not in (None, 1):
            raise SpecError("A split cannot be sliced with a step. Use take(range(...)).")
        return self._with_rows(index)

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
        positions = self._positions(np.array(list(map(operator.index, indices)), np.int64))
        view = self._view
        if view.samplers and len(positions) > 1:  # a new order is the only sign of a new epoch
            view = replace(view, epoch=zlib.crc32(positions.tobytes()))
        return rows_of(view.batch(view.read(positions)))

    def __iter__(self) -> Iterator[Any]:
        """Iterate over the rows in order, reading a block of rows at a time.

        Yields:
            One row at a time.

        Raises:
            DamagedError: If a shard or the index is missing or damaged.
        """
        for columns in self._view.blocks(np.arange(len(self))):
            yield from rows_of(self._view.batch(columns))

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
        part, missing = self._view.parts[0], f"{self.name} has no row with the id {id!r}."
        # Only an encoded set's ids are known to be unique without reading them all.
        if part.source.is_sparse and part.metadata.lineage.images and isinstance(part.rows, range):
            for row in part.source.find(str(id)):
                if row in part.rows:
                    return self[part.rows.index(row)]
            raise KeyError(missing)
        if (index := self._indices_by_id.get(str(id))) is None:
            reason = "" if self._indices_by_id else " It needs an 'id' column of unique values."
            raise KeyError(missing + reason)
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
        if not all(isinstance(name, str) for name in columns):
            raise SpecError("select takes each name as an argument. For a list: select(*names).")
        return replace(self, _view=self._view.select(columns))

    def take(self, indices: Any) -> Self:
        """Return a view of the rows at these positions, in this order.

        Args:
            indices: A sequence or array of integers. They may repeat, or count from the end.

        Raises:
            SpecError: If `indices` is not a sequence of integers.
            IndexError: If a position is out of range.
        """
        positions = np.array(indices)
        if positions.ndim != 1 or (positions.size and positions.dtype.kind not in "iu"):
            raise SpecError(
                f"take needs a sequence of row positions, not {_describe(indices)}. For the first "
                "rows use a slice, and for a mask use filter."
            )
        return self._with_rows(self._positions(positions))

    def filter(self, mask: Any | Callable[[Any], bool]) -> Self:
        """Return a view of the rows that a mask or a function keeps.

        Args:
            mask: One boolean for each row, or a function from a row to a boolean. A function is
                called on every row now.

        Raises:
            SpecError: If the mask is not one boolean for each row.

        Example:
            >>> labels = train.select("label").to_numpy()["label"]
            >>> cats = train.filter(labels == 0)
        """
        keep = np.array([bool(mask(row)) for row in self] if callable(mask) else mask)
        if keep.shape != (len(self),) or (keep.size and keep.dtype != bool):
            raise SpecError(
                f"filter needs {len(self):,} booleans, one for each row, not {_describe(mask)}. "
                "For row positions use take."
            )
        if len(self) and not keep.any():
            log.warning(
                f"The filter keeps none of the {len(self):,} rows of {self.name}. Note that a "
                "label is its class's number, not its name."
            )
        return self._with_rows(np.flatnonzero(keep))

    def join(self, other: "Split", *, suffix: str | None = None) -> Self:
        """Return a view with the columns of both splits, matched by id.

        It has the rows of this split that `other` also has, in this split's order. The ids that
        only one side has are counted in a warning, and listed in the result's `unmatched`.

        Args:
            other: A split, or a view, whose ids are unique.
            suffix: What to add to the name of a column of `other` that this split has too. By
                default `_` and the name of its set, as in `latent_captions`.

        Raises:
            SpecError: If a side has no `id` column, or the suffix does not make names unique.
            DataError: If `other` repeats an id, or the two have no id in common.
        """
        if not isinstance(other, Split):
            raise SpecError(
                f'join needs a split, such as latents["train"], not a {type(other).__name__}. To '
                "join a table, save it first."
            )
        view, unmatched = joining.join(self._view, other._view, suffix)
        is_share = (self._smallest_share, other._smallest_share) != (None, None)
        return replace(
            self, _view=view, _smallest_share={} if is_share else None, unmatched=unmatched
        )

    def shard(self, rank: int, world_size: int) -> Self:
        """Return a view of one process's share of the rows.

        The shares are contiguous, do not overlap and together cover the split, which suits
        evaluation. Their sizes differ by at most one row. With `drop_remainder=True`, all give the
        same number of batches. For training, prefer the readers' `rank` and `world_size`, which
        give each rank other rows in each epoch. With buckets, all this holds for each bucket.

        Args:
            rank: The index of this process, from 0 to `world_size - 1`.
            world_size: The total number of processes.

        Returns:
            A `Split` with this rank's rows. It can be empty if there are more ranks than rows.

        Raises:
            SpecError: If `rank` is not between 0 and `world_size - 1`.
        """
        check_rank(rank, world_size)
        own, smallest, known = [], {}, self._smallest_share or {}
        for name, rows in self._view.groups.items():
            own.append(rows[len(rows) * rank // world_size : len(rows) * (rank + 1) // world_size])
            smallest[name] = known.get(name, len(rows)) // world_size
        if own and isinstance(own[0], range):
            share = self._with_rows(slice(own[0].start, own[0].stop))
        else:
            share = self._with_rows(np.sort(np.concatenate([np.empty(0, np.int64), *own])))
        return replace(share, _smallest_share=smallest)

    def normalized(self) -> Self:
        """Return a view whose floating-point values are standardised as `(value - mean) / std`.

        The mean and standard deviation come from `Latents.stats`, with one value per channel (see
        `channel_axis`). They were computed over `train`, or over the first split if there is no
        `train`, so every split is scaled identically. A channel with a standard deviation of 0 is
        only centred.

        In a release or a join with a checkpoint, only its latents are normalised. In any other,
        every floating-point tensor is. Calling this on a normalised view has no further effect.

        Returns:
            A `Split` whose normalised values are float32, or float64 if stored as float64.

        Raises:
            SpecError: If the release has no floating-point column to normalise, or one with more
                than 65,536 channels.
        """
        return replace(self, _view=self._view.normalized())

    def sampled(self, seed: int = 0) -> Self:
        """Return a view whose `latent` is ready for training.

        For each row it picks one of the stored views, with its `crop_offset`. For a VAE it then
        draws from the mean and deviation, and applies the model's shift and scale, in float32.

        A row's draw depends on `seed`, and is new whenever the reader's order or `epoch` is. It
        does not depend on ranks, workers or the batch size. A row that `take` repeats gets another
        draw each time.

        Raises:
            SpecError: If the set has neither views nor a VAE, or joined sets have different views.
        """
        return replace(self, _view=self._view.sampled(whole_number("seed", seed, 0)))

    def to_numpy(self) -> Any:
        """Read all the rows into memory.

        Returns:
            An array, or a dict or tuple of arrays, with the structure of a row. The first axis of
            each array runs over the rows. Text, bytes, lists, nullable values and arrays of varying
            shape are returned as object arrays.

        Raises:
            DamagedError: If a shard or the index is missing or damaged.
        """
        view, positions = self._view, np.arange(len(self))
        arrays: Any = None
        start = 0
        for block in map(view.batch, view.blocks(positions)):
            arrays = _fill(arrays, plain(block), start, len(self))
            start += len(block)
        return plain(view.batch(view.read(positions))) if arrays is None else arrays

    def batches(
        self,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        drop_remainder: bool = False,
        epoch: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        start: int | None = None,
    ) -> Iterator[Any]:
        """Iterate over one epoch, in batches of numpy arrays that are read ahead in a thread.

        The epoch is cut into global batches of `batch_size * world_size` rows, and each rank takes
        its part of every one. So all ranks get the same number of batches, and no row comes twice.
        The rows left over are shared out as one or two smaller batches for each rank.

        With buckets, each batch is of one bucket, and its latents are one array. Text that varies
        in length is padded with zeros, and `text_embedding_mask` is true for real tokens.

        Args:
            batch_size: The number of rows in each of this rank's batches.
            shuffle: Whether to permute all the rows. The order depends only on `seed` and `epoch`.
            seed: The seed for `shuffle`. If it is `None`, each call shuffles differently, unless
                `epoch`, `world_size` or `start` is given, which makes it 0.
            drop_remainder: Whether to drop the rows that do not fill a global batch.
            epoch: The number of the epoch, from 0.
            rank: The index of this process, from 0 to `world_size - 1`.
            world_size: The number of processes.
            start: The number of batches to skip, without reading them, to resume an epoch. The
                number of ranks may have changed, if `batch_size * world_size` has not.

        Returns:
            An iterator of batches, each with the same structure as the result of `to_numpy`.

        Raises:
            SpecError: If an argument is out of range.
            DamagedError: During iteration, if a shard or the index is missing or damaged.
        """
        place = epoch, rank, world_size, start, self._smallest_share
        order = Order(batch_size, shuffle, seed, drop_remainder, *place)
        check_order(self._view, order)
        return read_batches(self._view, order)

    def groups(
        self, column: str | None = None, *, shuffle: bool = False, seed: int | None = None
    ) -> Iterator[Any]:
        """Iterate over the groups, such as patients or videos, with all rows of one in a batch.

        Args:
            column: The column that says which rows belong together. By default, the set's `group`.
                It need not be among the selected columns. A row without a value is a group alone.
            shuffle: Whether to permute the groups. By default they are in the order of their ids.
            seed: The seed for `shuffle`. If it is `None`, each call shuffles differently.

        Returns:
            An iterator of batches like the result of `to_numpy`, each in the order of its ids.

        Raises:
            SpecError: If there is no such column, or none is given and the set has no `group`.
            DamagedError: If a shard or the index is missing or damaged.

        Example:
            >>> for bag in latents["train"].groups():
            ...     print(bag["patient"][0], bag["latent"].shape)
        """
        bags, view = group_positions(self._view, column), self._view
        if shuffle:
            random = np.random.default_rng(None if seed is None else whole_number("seed", seed, 0))
            bags = [bags[number] for number in random.permutation(len(bags))]
            view = replace(view, epoch=int(random.integers(1 << 31)))  # new draws for `sampled`
        return (plain(view.batch(view.read(positions))) for positions in bags)

    @restoring_settings()
    @restoring_random_state()
    def to_torch(
        self,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        drop_remainder: bool = False,
        epoch: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        start: int | None = None,
        pad: bool = False,
    ) -> Any:
        """Return the batches of `batches` as tensors, in a PyTorch `IterableDataset`.

        Iterate over it directly, or through `DataLoader(dataset, batch_size=None)` with any number
        of workers: the batches and their order are the same. Each shuffled pass is the next epoch,
        unless `set_epoch` chooses one, and `start` applies once.

        Numbers keep their dtype, bfloat16 included. Text, bytes, nullable values and whatever
        varies in size are lists with an item for each row.

        Args:
            batch_size, shuffle, seed, drop_remainder, epoch, start: As for `batches`.
            rank, world_size: As for `batches`. By default they come from `torch.distributed`,
                unless this view came from `shard`.
            pad: Whether to pad numbers that vary in size or may be missing, to one tensor. A column
                `x` is then joined by `x_mask`, which is true where the values are real.

        Raises:
            SpecError: If an argument is out of range, or PyTorch is not installed.
            DamagedError: During iteration, if a shard or the index is missing or damaged.
        """
        import_extra("torch", "torch", "to_torch")
        from latentry.dataset.torch_data import TorchBatches

        place = epoch, rank, world_size, start, self._smallest_share
        return TorchBatches(
            self._view, Order(batch_size, shuffle, seed, drop_remainder, *place), pad
        )

    @restoring_settings()
    @restoring_random_state()
    def to_tf(
        self,
        batch_size: int | None = None,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        drop_remainder: bool = False,
        epoch: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        start: int | None = None,
    ) -> Any:
        """Return the rows as a `tf.data.Dataset`. This imports TensorFlow.

        With `epoch`, `world_size` or `start`, for a view from `take`, `filter`, `join` or
        `sampled`, and for a set with buckets or text, the batches are those of `batches`.
        Otherwise `shuffle` mixes the shards, and then the rows
        within a buffer of up to 50,000 rows or about 256 MiB, and a local release is read by
        TensorFlow's own ops alone. Each shuffled pass is the next epoch, and `start` applies once.

        `Text` and `Bytes` become string tensors, and a `ClassLabel` becomes int64. In a batch,
        lists and arrays of varying shape are ragged tensors. A list of dicts becomes a dict of
        lists, and a `Nullable` becomes a list of zero or one values.

        Args:
            batch_size: The number of rows in each batch. With `None`, rows are not batched, and
                `start` counts rows.
            shuffle, seed, drop_remainder, epoch, rank, world_size, start: As for `batches`.

        Returns:
            A finite `tf.data.Dataset` of rows or batches, whose cardinality is known
            unless `start` skips some.

        Raises:
            SpecError: If an argument is out of range.
            DamagedError: If the index is damaged, or a shard that TensorFlow's own ops would read.
                Other damage is found during iteration, where TensorFlow wraps the same message
                in a `tf.errors.OpError`.
        """
        with needing_full_install("to_tf"):
            from latentry.dataset.tf_data import build_dataset

        place = epoch, rank, world_size, start, self._smallest_share
        size = 1 if batch_size is None else batch_size
        order = Order(size, shuffle, seed, drop_remainder, *place)
        return build_dataset(self._view, order, batched=batch_size is not None)

    def to_arrow(self) -> pa.RecordBatchReader:
        """Stream the rows as Arrow record batches, for pandas, Polars, DuckDB or `datasets`.

        An array becomes lists nested as deeply as it has axes, and a tuple becomes the columns
        `item_0`, `item_1` and so on. 16-bit floats become float32, exactly, because Arrow
        has no bfloat16 and DuckDB no float16.

        Returns:
            A reader that can be consumed once. `read_all()` gives a table.

        Raises:
            DamagedError: While reading, if a shard or the index is missing or damaged.
        """
        return record_batches(self._view)

    def export(
        self,
        directory: str | PathLike[str],
        format: Format = "parquet",  # noqa: A002
        *,
        class_names: bool = False,
    ) -> Path:
        """Write these rows to a new folder, like `Latents.export`, and return its path."""
        return export_views({self.name: self._view}, directory, format, class_names).path

    def __getstate__(self) -> dict[str, Any]:
        """Leave the cached properties out of a pickle."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def _indices_by_id(self) -> dict[str, int]:
        """The position of each id. It is empty unless every row has a unique id."""
        ids = self._view.ids.to_pylist()
        indices = {id_: index for index, id_ in enumerate(ids) if id_ is not None}
        return indices if len(indices) == len(ids) else {}

    def _positions(self, indices: Any) -> Ints:
        """Check an array of indices, and resolve those that count from the end."""
        if len(outside := indices[(indices < -len(self)) | (indices >= len(self))]):
            raise IndexError(f"{self.name} has {len(self):,} rows, so it has no row {outside[0]}.")
        positions: Ints = indices.astype(np.int64) % max(len(self), 1)
        return positions

    def _with_rows(self, positions: slice | Ints) -> Self:
        """Return a split with other rows. A shard stays a shard, but forgets the others' sizes."""
        share: dict[str, int] | None = None if self._smallest_share is None else {}
        return replace(self, _view=self._view.take(positions), _smallest_share=share)


def view_of(split: Split) -> View:
    """Return a split's view, for the rest of Latentry."""
    return split._view


def _describe(value: Any) -> str:
    array = np.asarray(value) if isinstance(value, list | tuple) else value
    if hasattr(array, "dtype") and array.ndim:
        return f"{array.dtype} values of shape {tuple(array.shape)}"
    return f"a value of the type {type(value).__name__}"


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
