"""Recognise an image from one index to the next, although it was renamed, moved or edited."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.support.arrow_ops import (
    differs,
    earlier_repeats,
    first_positions,
    positions_in,
    take_rows,
)
from latentry.tfrecord.spans import Ints


def match_images(old: pa.Table, new: pa.Table, editable: int | None = None) -> Ints:
    """Return the position in `old` of each row of `new`, or -1. No row is matched twice.

    Content counts before the id, because the ids of an array's rows shift when one is inserted.
    Only the first `editable` rows of `old`, by default all, can be matched by their id alone.
    """
    old, new = (table.select(["id", "image"]) for table in (old, new))
    positions: Ints = positions_in(new["id"], old["id"])
    positions[differs(new["image"], take_rows(old.select(["image"]), positions)["image"])] = -1
    positions[np.bincount(positions + 1)[positions + 1] > 1] = -1  # saved ids may repeat
    for key in (_id_and_content, _file_name_and_content, _content, _id):
        free = np.flatnonzero(unmatched(positions, len(old))[: editable if key is _id else None])
        if len(free) and len(waiting := np.flatnonzero(positions < 0)):
            found = positions_in(_keys(key, new, waiting), _keys(key, old, free))
            positions[waiting] = np.append(free, -1)[found]
    return positions


def unmatched(positions: Ints, count: int) -> Any:
    """Return a mask of the `count` old rows that no new row was matched to."""
    return np.bincount(positions + 1, minlength=count + 1)[1:] == 0


def _keys(key: Callable[[pa.Table], Any], table: pa.Table, rows: Ints) -> Any:
    """Number the rows that share a key, so that identical files are paired one to one."""
    keys = key(take_rows(table, rows))
    ranks = earlier_repeats(first_positions(keys))
    return _joined(keys, pa.chunked_array([ranks]).cast(pa.string()))


def _id_and_content(rows: pa.Table) -> Any:
    return _joined(rows["id"], rows["image"])


def _file_name_and_content(rows: pa.Table) -> Any:
    return _joined(pc.replace_substring_regex(rows["id"], "(?s)^.*/", ""), rows["image"])


def _content(rows: pa.Table) -> Any:
    return rows["image"]


def _id(rows: pa.Table) -> Any:
    return rows["id"]


def _joined(first: Any, second: Any) -> Any:
    return pc.binary_join_element_wise(first, second, " ")
