"""Take frames from each video, by their times in its stream."""

import math
import os
from functools import partial
from typing import Any

import pyarrow as pa

from latentry.images.video import import_av, read_timeline
from latentry.sources.entries import SEEKABLE_VIDEO, VIDEO, Scan, with_column
from latentry.sources.regions.cutting import Files, Region, check_count, cut
from latentry.support.limits import MAX_REGIONS

_ROUNDING_SECONDS = 0.0005  # Matroska stores times in milliseconds


def cut_frames(scan: Scan, files: Files) -> None:
    import_av()
    rate = None if isinstance(files.spec.frames, str) else files.spec.frames
    found = files.measure(scan.table, partial(_choose_frames, rate), "frames", rate)
    regions: list[list[Region] | str] = []
    for id_, video in zip(scan.table["id"].to_pylist(), found, strict=True):
        if isinstance(video, str):
            regions.append(video)
        else:
            check_count(id_, video["count"], "frames", "Set a lower rate in frames.")
            regions.append(_regions(video["frames"]))
    readers = [
        SEEKABLE_VIDEO if type(each) is dict and each["can_seek"] else VIDEO for each in found
    ]
    paths = map(os.fsdecode, scan.table["file"].to_pylist())
    stamps = pa.array([files.listing.files[path].stamp for path in paths], pa.string())
    scan.table = with_column(scan.table, "reader", pa.array(readers, pa.string()))
    scan.table = with_column(scan.table, "member", stamps)  # so that reading need not hash it
    cut(scan, regions, "time")


def _choose_frames(rate: float | None, file: Any) -> dict[str, Any]:
    """Choose the first frame in each period of the rate, or every frame."""
    times, stamps = read_timeline(file)
    periods = [
        math.floor((time + _ROUNDING_SECONDS) * rate) if rate else n for n, time in enumerate(times)
    ]
    chosen = [n for n, period in enumerate(periods) if not n or period > periods[n - 1]]
    frames = [(n, times[n], stamps[n] if stamps else n) for n in chosen[: MAX_REGIONS + 1]]
    return {"count": len(chosen), "frames": frames, "can_seek": bool(stamps)}


def _regions(frames: list[tuple[int, float, int]]) -> list[Region]:
    """Name each frame by its time, and by its number too if another has that millisecond."""
    regions, last = [], None
    for number, time, position in frames:
        name = f"#t={time:.3f}"
        regions.append(
            Region(f"{name}&n={number}" if name == last else name, str(number), time, position)
        )
        last = name
    return regions
