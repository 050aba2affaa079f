"""Read a candidate's shards for validation, but reuse what is known of those that it shares."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from latentry.compute.local import Compute
from latentry.dataset.index import IndexedRows
from latentry.dataset.vectors import Vectors, read_vectors
from latentry.store.caches import Cache
from latentry.store.file_cache import CachedFile
from latentry.store.layout import Store
from latentry.tfrecord.spans import Ints
from latentry.validation.readback import ReadBack, ShardSummary, combine, measured_split, summarize

_POOLING_GAIN = 8  # how many times smaller than its record a vector must be, to be worth keeping


@dataclass(frozen=True)
class ShardResults:
    store: Store
    rows: IndexedRows

    def read_back(self, compute: Compute, shared: Collection[str]) -> ReadBack:
        """Read and measure the shards on `compute`, except the `shared` ones with a summary."""
        metadata, known = self.rows.release.metadata, {}
        for number in (n for n, shard in enumerate(metadata.shards) if shard.name in shared):
            if data := self._entry(number, "summary").get():
                known[number] = ShardSummary.model_validate_json(data)
        unknown = [number for number in range(len(metadata.shards)) if number not in known]
        new = summarize(compute, self.rows, unknown, self._axes)
        for number, summary in new.items():
            if metadata.appends and not (summary.damage or summary.misplaced):
                self._entry(number, "summary").put(summary.model_dump_json().encode())
        readback = combine(metadata, known | new, self._axes)
        readback.reused = sum(summary.rows for summary in known.values())
        return readback

    def vectors(self, chosen: Ints, width: int) -> Iterator[Vectors]:
        """Like `read_vectors` of ascending rows. Vectors that pool far larger latents are kept."""
        metadata, edges = self.rows.release.metadata, self.rows.shard_edges
        is_pooled = metadata.size / metadata.rows >= _POOLING_GAIN * 4 * width
        if not (metadata.appends and is_pooled and 2 * len(chosen) > metadata.rows):
            yield from read_vectors(self.rows, chosen)
            return
        for number, rows in enumerate(np.split(chosen, np.searchsorted(chosen, edges[1:-1]))):
            if len(rows):
                yield self._shard_vectors(number).reshape(-1, width)[rows - edges[number]]

    def _shard_vectors(self, number: int) -> Vectors:
        def read() -> bytes:
            rows = np.arange(*self.rows.shard_edges[number : number + 2])
            return np.concatenate(list(read_vectors(self.rows, rows))).tobytes()

        return np.frombuffer(self._entry(number, "vectors").get_or_create(read), np.float32)

    @property
    def _axes(self) -> dict[str, int]:
        key = self.rows.release.metadata.lineage.key
        return key.channel_axes if key else {}

    def _entry(self, number: int, what: str) -> CachedFile:
        metadata = self.rows.release.metadata
        shard = metadata.shards[number]
        is_measured = shard.split == measured_split(metadata.splits)
        key = shard.digest, metadata.fingerprint.key, self._axes, is_measured
        return Cache.SUMMARIES.file(self.store, *key, what)
