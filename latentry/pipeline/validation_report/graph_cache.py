"""Keep a set's neighbour graph between runs, as a base file and a chain of changes to it."""

import base64
import json
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from latentry.schemas.release import ReleaseMetadata
from latentry.store.caches import Cache
from latentry.store.documents import parse_table
from latentry.store.layout import Store
from latentry.support.arrow_ops import filter_rows, to_numpy
from latentry.support.digests import digest_bytes
from latentry.tfrecord.spans import Ints
from latentry.validation.graph import NODE, renumber

SMALL_GRAPH = 20_000  # nodes. It is quicker to write whole than to read back in pieces

_MAX_CHANGES = 32
_CHANGE = pa.schema({"image": pa.string(), "number": pa.int64()})


class GraphCache:
    """A set's stored neighbour graph.

    A node keeps its number through the changes, and a removed one has a length of NaN. Each change
    names the file before it, so one from a concurrent run ends the chain.
    """

    def __init__(self, store: Store, metadata: ReleaseMetadata, width: int) -> None:
        self._file = partial(Cache.NEIGHBOURS.file, store, metadata.name, metadata.fingerprint.key)
        self.images, self.nodes = pa.chunked_array([], pa.string()), np.zeros(0, NODE)
        self.centre, self.centroids = np.full(width, np.inf), np.empty((0, width), np.float32)
        self._files, self._last, self._changed = 0, "", 0
        while self._read_next():
            self._files += 1
        self._present = ~np.isnan(self.nodes["length"])

    def save(
        self,
        images: pa.ChunkedArray,
        nodes: NDArray[Any],
        numbers: Ints,
        changed: NDArray[np.bool_],
        centre: NDArray[Any],
        centroids: NDArray[Any],
    ) -> None:
        """Store the current graph. `numbers` has each node's number in this cache, or -1."""
        table = pa.table({"image": images})
        is_long = self._files > _MAX_CHANGES or self._changed + changed.sum() >= len(nodes)
        if is_long or len(nodes) <= SMALL_GRAPH or centroids is not self.centroids:
            packed = base64.b64encode(centroids.astype(np.float32).tobytes()).decode()
            notes = {"centroids": packed, "width": str(centroids.shape[1])}
            self._write(0, table, nodes, centre=json.dumps(centre.tolist()), **notes)
            for number in range(1, self._files):
                self._file(number).location.remove()
            return
        is_gone = self._present.copy()
        is_gone[numbers[numbers >= 0]] = False
        gone = np.zeros(is_gone.sum(), NODE)
        gone["length"] = np.nan
        numbers = np.where(numbers < 0, len(self._present) + np.cumsum(numbers < 0) - 1, numbers)
        table = pa.concat_tables(
            [
                filter_rows(table, changed).append_column("number", [numbers[changed]]),
                pa.table(
                    {"image": [""] * len(gone), "number": np.flatnonzero(is_gone)}, schema=_CHANGE
                ),
            ]
        )
        records = np.concatenate([renumber(nodes[changed], numbers), gone])
        self._write(self._files, table, records)

    def _read_next(self) -> bool:
        if not (data := (file := self._file(self._files)).get()):
            return False
        table = parse_table("cache", data, file.location)
        notes, records = table.schema.metadata, table["node"].combine_chunks()
        if records.type.byte_width != NODE.itemsize or notes[b"after"].decode() != self._last:
            return False
        nodes, images = np.frombuffer(records.buffers()[1], NODE, len(records)), table["image"]
        if self._files:
            numbers = to_numpy(table["number"])
            images = images.filter(is_added := numbers >= len(self.nodes))
            self.nodes = np.concatenate([self.nodes, nodes[is_added]])
            self.nodes[numbers] = nodes
            self._changed += len(nodes)
        elif len(centre := np.array(json.loads(notes[b"centre"]))) == len(self.centre):
            centroids = np.frombuffer(base64.b64decode(notes[b"centroids"]), np.float32)
            self.nodes, self.centre = nodes, centre
            self.centroids = centroids.reshape(-1, int(notes[b"width"]))
        else:
            return False
        self.images = pa.chunked_array([*self.images.chunks, *images.chunks], pa.string())
        self._last = digest_bytes(data)
        return True

    def _write(self, number: int, table: pa.Table, nodes: NDArray[Any], **notes: str) -> None:
        buffers = [None, pa.py_buffer(nodes.view(np.uint8))]
        records = pa.Array.from_buffers(pa.binary(NODE.itemsize), len(nodes), buffers)
        table, after = table.append_column("node", records), self._last if number else ""
        self._file(number).put_table(table, after=after, **notes)
