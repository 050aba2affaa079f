"""Apply a condition of `where`, for a source and for a search."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from latentry.errors import SpecError
from latentry.support.globs import nfc
from latentry.support.messages import choices, some


def where_mask(
    column: pa.ChunkedArray, name: str, values: Sequence[str]
) -> tuple[pa.ChunkedArray, str | None]:
    """Return which rows have one of the values, and a warning if some value matches no row."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    try:
        wanted = pa.array(map(nfc, values), pa.string()).cast(column.type)
        matches = pc.is_in(column, wanted)
    except pa.ArrowException:
        problem = f"where: the column {name} holds {column.type} values, unlike {some(values)}."
        raise SpecError(problem) from None
    found = pc.is_in(wanted, column.filter(matches).unique()).to_pylist()
    if not (absent := [value for value, seen in zip(values, found, strict=True) if not seen]):
        return matches, None
    present = list(map(str, column.drop_null().unique()[:1000].to_pylist()))
    available = choices(absent[0], present, "values")
    problem = f"where: no image has the {name} {some(absent)}. {available}"
    if any("," in value for value in present):
        problem += " In --where, put a value that has a comma in double quotes: 'name=\"a, b\"'."
    if not any(found):
        raise SpecError(problem)
    return matches, problem
