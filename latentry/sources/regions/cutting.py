"""Turn each file's row into a row for each region, keyed by the file's digest and the region."""

import io
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.errors import AccessError, SpecError
from latentry.images.decode import Pixels, failure_reason
from latentry.schemas.project import FILE, ImagesSpec
from latentry.sources.entries import (
    CONTENT,
    METADATA_PREFIX,
    REGION,
    Scan,
    metadata_of,
    region_digest,
    with_column,
)
from latentry.sources.fetch import fetchers
from latentry.sources.listing import Listing
from latentry.sources.workers import examine_files
from latentry.store.caches import Cache
from latentry.store.fs import Location, Stat
from latentry.store.layout import Store
from latentry.store.stamps import scan_changed_files
from latentry.support.arrow_ops import first_of_each, without
from latentry.support.digests import digest_values
from latentry.support.limits import MAX_REGIONS
from latentry.support.threads import thread_map

Box = tuple[int, int, int, int]  # x, y, width and height, in upright pixels
Measure = Callable[[IO[bytes] | Pixels], Any]  # returns something that JSON can hold

_REVISION = 1  # increase it when a fix changes what a `Measure` returns


class Region(NamedTuple):
    fragment: str  # what its id has after the file's, as in a media fragment of a URL
    cut: str  # what is cut out: a rectangle, or the number of a frame
    value: Box | float  # of the column `box` or `time`
    position: int | None = None  # see `FrameReader`

    @classmethod
    def of_box(cls, box: Box, crop: Box | None = None) -> "Region":
        return cls(f"#xywh={','.join(map(str, box))}", ",".join(map(str, crop or box)), box)


@dataclass(frozen=True)
class Files:
    """The files of a scan, before they are cut."""

    store: Store
    listing: Listing
    spec: ImagesSpec

    def measure(self, rows: pa.Table, measure: Measure, *settings: object) -> list[Any]:
        """Return what `measure` finds in each row's file, or else a string that says why not.

        Only new and changed files are read.
        """
        topic = digest_values("regions", *settings, _REVISION)
        is_file = pc.equal(rows["reader"], "file")
        paths = list(map(os.fsdecode, rows.filter(is_file)["file"].to_pylist()))
        by_path = scan_changed_files(
            self.store,
            self.listing.root,
            self.listing.files,
            partial(_measure_file, measure),
            _is_result,
            topic,
            wanted=paths,
            run=partial(examine_files, self.listing.compute),
        )
        of_files = map(by_path.__getitem__, paths)
        of_members = iter(self._measure_members(rows.filter(pc.invert(is_file)), measure, topic))
        return [json.loads(next(of_files if own else of_members)) for own in is_file.to_pylist()]

    def _measure_members(self, rows: pa.Table, measure: Measure, topic: str) -> list[str]:
        """Like `measure`, for the images in archives and arrays, whose digests are known."""
        if not len(rows):
            return []
        cache = Cache.PREVIEWS.rows(self.store, topic, pa.field("result", pa.string()))
        known = cache.read()
        missing = first_of_each(without(rows, "image", known["image"]), "image")

        def measure_one(fetch: Any) -> str:
            if isinstance(picture := fetch(), str):
                return json.dumps(picture)
            return _result(measure, io.BytesIO(picture) if isinstance(picture, bytes) else picture)

        results = thread_map(measure_one, fetchers(self.store, self.spec, missing))
        new = dict(zip(missing["image"].to_pylist(), results, strict=True))
        cache.add({image: result for image, result in new.items() if _is_result(result)})
        found = (
            dict(zip(known["image"].to_pylist(), known["result"].to_pylist(), strict=True)) | new
        )
        return [found[image] for image in rows["image"].to_pylist()]


def _measure_file(measure: Measure, file: Location, _stat: Stat) -> str:
    try:
        with file.open() as stream:
            return _result(measure, stream)
    except (OSError, AccessError) as error:
        return json.dumps(f"it cannot be opened: {getattr(error, 'strerror', 'access is denied')}")


def _result(measure: Measure, content: IO[bytes] | Pixels) -> str:
    try:
        return json.dumps(measure(content))
    except Exception as error:  # decoders raise almost any type on damaged input
        return json.dumps(failure_reason(error))


def _is_result(text: str) -> bool:
    return not text.startswith('"')


def check_count(file: str, count: int, noun: str, advice: str) -> None:
    if count > MAX_REGIONS:
        raise SpecError(
            f"{file} would give {count:,} {noun}, and the limit for one file is {MAX_REGIONS:,}. "
            f"{advice}"
        )


def cut(scan: Scan, regions: Sequence[Sequence[Region] | str], column: str) -> None:
    """Replace each row by one for each of its regions, with the columns `file` and `column`.

    A file with an error message instead of regions keeps one row, so that it is rejected by name.
    """
    if taken := {FILE, column} & set(metadata_of(scan.table).column_names):
        name = min(taken)
        raise SpecError(
            f"The source has a column {name}, which its regions need. Give it another name with "
            f"rename (--rename {name}=source_{name})."
        )
    whole = [Region("", "", (0, 0, 0, 0) if column == "box" else 0.0)]
    found = [whole if isinstance(each, str) else each for each in regions]
    parents = np.repeat(np.arange(len(found)), list(map(len, found)))
    problems = pa.array([each if isinstance(each, str) else None for each in regions], pa.string())
    table = with_column(scan.table, "problem", pc.coalesce(scan.table["problem"], problems))
    table = table.take(parents)
    flat = [region for each in found for region in each]
    value_type = pa.list_(pa.int32(), 4) if column == "box" else pa.float64()
    fragments = pa.array([region.fragment for region in flat], pa.string())
    cuts = pa.array([region.cut for region in flat], pa.string())
    values = pa.array([region.value for region in flat], value_type)
    positions = pa.array([region.position for region in flat], pa.int64())
    files, contents = table["id"], table["image"]
    pairs = zip(contents.to_pylist(), cuts.to_pylist(), strict=True)
    digests = pa.array([pair[0] and region_digest(*pair) for pair in pairs], pa.string())
    table = with_column(table, "id", pc.binary_join_element_wise(files, fragments, ""))
    table = with_column(table, "image", digests)
    table = with_column(table, "position", pc.coalesce(positions, table["position"]))
    added = {
        CONTENT: contents,
        REGION: cuts,
        METADATA_PREFIX + FILE: files,
        METADATA_PREFIX + column: values,
    }
    for name, new in added.items():
        table = table.append_column(name, new)
    if scan.warned:
        pairs = zip(table["id"].to_pylist(), files.to_pylist(), strict=True)
        scan.warned = {id_: scan.warned[file] for id_, file in pairs if file in scan.warned}
    scan.table = table
