"""What earlier releases and scans say of a source's images: their splits, labels and ids."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import pyarrow as pa

from latentry.dataset.index import IndexedRows
from latentry.dataset.index_files import SCHEMA
from latentry.dataset.matching import match_images, unmatched
from latentry.errors import DamagedError
from latentry.schemas.project import ImagesSpec
from latentry.schemas.release import ImagesLineage
from latentry.store.caches import Cache
from latentry.store.documents import parse_table, table_bytes
from latentry.store.fs import Location
from latentry.store.layout import Store
from latentry.store.releases import Release
from latentry.support.arrow_ops import conform, differs, filter_rows, take_rows, without
from latentry.support.digests import digest_values
from latentry.tfrecord.spans import Ints

ROWS = pa.schema(SCHEMA.field(name) for name in ("id", "image", "split", "label", "metadata_crc"))

_ASSIGNING_KEYS = ("splits", "split_column", "label_column", "pattern", "group")


@dataclass(frozen=True)
class SetHistory:
    """The releases of one set. A retracted one counts only if all were retracted."""

    store: Store
    versions: list[str]
    latest: Release
    images: ImagesLineage  # of the latest

    @classmethod
    def of(cls, store: Store, name: str) -> Self | None:
        releases = store.releases(name)
        with suppress(DamagedError):  # a later stage says what to do about it
            if versions := releases.usable() or releases.versions():
                latest = releases.get(versions[-1])
                if images := latest.metadata.lineage.images:
                    return cls(store, versions, latest, images)
        return None

    @cached_property
    def rows(self) -> pa.Table:
        return _rows_of(self.latest)

    def ids_not_in(self, table: pa.Table) -> list[str]:
        """Return the ids of the latest release that the table lacks."""
        return list(without(self.rows.select(["id"]), "id", table["id"])["id"].to_pylist())

    def match(
        self, table: pa.Table, left_out: pa.Table, by_any_id: bool = False
    ) -> tuple[pa.Table, Ints]:
        """Return all known rows, newest first, and the position in them of each row of `table`.

        Unless `by_any_id`, new content under an id that had left the set is a new image.
        """
        positions = match_images(self.rows, table)
        found = take_rows(self.rows.select(["image"]), positions)["image"]
        if not (len(left_out) or differs(table["image"], found).any()):
            return self.rows, positions
        known = pa.concat_tables([self.rows, self._departed(), left_out])
        if len(known) > len(self.rows):
            positions = match_images(known, table, None if by_any_id else len(self.rows))
        return known, positions

    def _departed(self) -> pa.Table:
        """Return the images that earlier releases had and the latest lacks, newest first."""
        entry = Cache.HISTORY.file(self.store, self.latest.metadata.name)
        departed, start = entry.get_table(), 0
        done = (
            departed.schema.metadata[b"versions"].decode().split() if departed is not None else []
        )
        if done and done == self.versions[: len(done)]:
            start = len(done) - 1
        else:
            departed = ROWS.empty_table()
        if start < len(self.versions) - 1:
            for (before, old), (after, new) in pairwise(self._releases(start)):
                departed = _missing_from(new, pa.concat_tables([old, departed]))
                if any(before.get(key) != after.get(key) for key in _ASSIGNING_KEYS):
                    departed = ROWS.empty_table()
            entry.put_table(departed, versions=" ".join(self.versions))
        return conform(departed, ROWS)

    def _releases(self, start: int) -> Iterator[tuple[dict[str, Any], pa.Table]]:
        """Yield the source's settings and the rows of each release from this position on."""
        releases = self.store.releases(self.latest.metadata.name)
        for version in self.versions[start:-1]:
            with suppress(DamagedError):
                if images := (release := releases.get(version)).metadata.lineage.images:
                    yield images.source, _rows_of(release)
        yield self.images.source, self.rows


@dataclass(frozen=True)
class SourceHistory:
    """The sets that read a source, and the images that were left out of them on purpose."""

    store: Store
    name: str
    spec: ImagesSpec
    set_names: Sequence[str] = ()

    @cached_property
    def sets(self) -> list[SetHistory]:
        """Newest first. A set that used to read other images counts only if there is no other."""
        found = list(filter(None, (SetHistory.of(self.store, name) for name in self.set_names)))
        found.sort(key=lambda history: history.latest.metadata.created, reverse=True)
        return [history for history in found if history.images.name == self.name] or found

    def left_out(self) -> pa.Table:
        """Return the rows that `remember` was given, newest first. They may be in no release."""
        with suppress(FileNotFoundError, DamagedError):
            return conform(parse_table("left_out", self._file.read(), self._file), ROWS)
        return ROWS.empty_table()

    def remember(self, left_out: pa.Table) -> None:
        rows = conform(left_out.filter(left_out["image"].is_valid()), ROWS)
        if len(rows) and (earlier := self.left_out())[: len(rows)] != rows:
            others = _missing_from(rows, earlier)
            self._file.write(table_bytes("left_out", pa.concat_tables([rows, others])))

    @property
    def _file(self) -> Location:
        """The file of left-out rows. Splits depend on the ratios, so each set of them has one."""
        name = f"left_out-{digest_values(self.spec.splits)}.parquet"
        return self.store.outputs / self.name / name


def _rows_of(release: Release) -> pa.Table:
    with suppress(DamagedError):  # a damaged release must not block its replacement
        return conform(IndexedRows(release).columns(ROWS.names), ROWS)
    return ROWS.empty_table()


def _missing_from(new: pa.Table, old: pa.Table) -> pa.Table:
    return filter_rows(old, unmatched(match_images(old, new, editable=0), len(old)))
