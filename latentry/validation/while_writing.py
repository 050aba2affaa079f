"""Check and measure the records of `save` as they are written, instead of reading them back."""

from collections.abc import Collection, Iterator
from functools import partial

import numpy as np

from latentry.schemas import Lineage, Schema
from latentry.schemas.release import ReleaseMetadata
from latentry.schemas.report import Check
from latentry.store.releases import Release
from latentry.support.messages import counted
from latentry.support.threads import cores, thread_map
from latentry.tfrecord.codec import Codec
from latentry.tfrecord.framing import Frames, payloads
from latentry.tfrecord.shards import Watch
from latentry.tfrecord.spans import MalformedError, Spans, boundaries
from latentry.validation.readback import ReadBack, measured_split
from latentry.validation.statistics import Axes, ColumnMoments, Moments


class WrittenRecords:
    """Decodes the very bytes that go to the disk. The caller may reuse its arrays meanwhile."""

    def __init__(
        self, schema: Schema, lineage: Lineage, splits: Collection[str], axes: Axes
    ) -> None:
        so_far = ReleaseMetadata.model_construct(record_schema=schema, lineage=lineage)  # type: ignore[call-arg]
        self._codec, self._totals = Codec(schema), ColumnMoments(so_far, axes)
        self._measured, self._rows = measured_split(splits), 0
        self._damage: str | None = None

    def watch(self, split: str) -> Watch:
        def passing(blocks: Iterator[Frames]) -> Iterator[Frames]:
            for frames, moments in thread_map(
                partial(self._measure, split), blocks, min(cores(), 4)
            ):
                self._totals.include(moments)
                self._rows += len(frames.lengths)
                yield frames

        return passing

    @property
    def results(self) -> ReadBack:
        stats = self._totals.results(self._measured)
        return ReadBack(rows=self._rows, damage=self._damage, stats=stats)

    def integrity(self, draft: Release) -> Check:
        problems = [self._damage] if self._damage else []
        for shard in draft.metadata.shards:
            if (size := (file := draft.directory / shard.name).size()) != shard.size:
                problems.append(f"{file} has {size:,} bytes instead of {shard.size:,}.")
        success = (
            f"{counted(self._rows, 'record')} decoded with correct shapes while being written. "
            "Every shard has its full size."
        )
        return Check(name="integrity", passed=not problems, summary=[*problems, success][0])

    def _measure(self, split: str, frames: Frames) -> tuple[Frames, dict[str, Moments]]:
        records = payloads(Spans(boundaries(frames.lengths)[:-1], frames.lengths))
        try:
            columns = self._codec.decode(
                np.frombuffer(frames.data, np.uint8), records, self._codec.leaves
            )
        except MalformedError as error:
            self._damage = f"A record of {split} cannot be decoded: {error}."
            return frames, {}
        return frames, self._totals.measure(columns, split == self._measured)
