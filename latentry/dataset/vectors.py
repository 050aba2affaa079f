"""Reduce each row's latent to one vector, for comparing rows."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentry.dataset.index import IndexedRows
from latentry.dataset.tensors import StoredTensor, latent_tensors
from latentry.support.threads import cores, thread_map
from latentry.tfrecord.shards import block_rows
from latentry.tfrecord.spans import Ints

Vectors = NDArray[np.float32]

MAX_WIDTH = 2048


def summary_vectors(latents: Sequence[NDArray[Any]], max_width: int = MAX_WIDTH) -> Vectors:
    """Join channels-last outputs into one vector per row. Wide ones are average-pooled."""
    vectors = []
    with np.errstate(all="ignore"):
        for values in latents:
            flat: NDArray[Any] = values.reshape(len(values), -1).astype(np.float32, copy=False)
            if flat.shape[1] > max_width and 32 <= values.shape[-1] <= max_width:
                flat = flat.reshape(len(values), -1, values.shape[-1]).mean(1)  # over the tokens
            elif flat.shape[1] > max_width:
                edges = np.linspace(0, flat.shape[1], max_width + 1).astype(int)
                flat = np.add.reduceat(flat, edges[:-1], axis=1) / np.diff(edges)
            vectors.append(flat)
        return np.concatenate(vectors, axis=1, dtype=np.float32)


def read_vectors(
    source: IndexedRows,
    rows: Ints,
    tensors: list[StoredTensor] | None = None,
    max_width: int = MAX_WIDTH,
) -> Iterator[Vectors]:
    """Yield the summary vectors of these rows, a block at a time. By default, of their latents."""
    metadata, reader = source.release.metadata, source.for_pass(rows)
    chosen = tensors or latent_tensors(metadata)

    def read(block: Ints) -> Vectors:
        columns = reader.read(block, [leaf for tensor in chosen for leaf in tensor.leaves])
        return summary_vectors(
            [tensor.comparable(tensor.rows(columns)) for tensor in chosen], max_width
        )

    step = block_rows(metadata.size / metadata.rows)
    blocks = (rows[start : start + step] for start in range(0, len(rows), step))
    return thread_map(read, blocks, min(cores(), 4))


def pooling_width(tensor: StoredTensor) -> int:
    """Return the width above which a latent is pooled. It is at least that of the last axis."""
    return max(MAX_WIDTH, tensor.tensor.shape[-1] or 0)


def unit_length(vectors: Vectors) -> Vectors:
    """L2-normalise rows. One that is all zeros, or not finite, becomes zeros."""
    with np.errstate(all="ignore"):
        scaled = vectors / np.abs(vectors).max(1, keepdims=True)  # so that squares cannot overflow
        unit: Vectors = scaled / np.linalg.norm(scaled, axis=1, keepdims=True)
    return np.nan_to_num(unit, copy=False)
