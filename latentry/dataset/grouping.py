"""Find the rows of a view that belong to one group, such as a patient or a video."""

import numpy as np

from latentry.dataset.view import View
from latentry.errors import SpecError
from latentry.schemas import project
from latentry.schemas.release import ReleaseMetadata
from latentry.support.ordering import natural_order
from latentry.tfrecord.shred import plain
from latentry.tfrecord.spans import Ints


def group_column(metadata: ReleaseMetadata) -> str | None:
    """Return the column that `group` named when the release's latents were encoded."""
    sources = (column.images.source for column in metadata.latent_columns.values() if column.images)
    return next(filter(None, map(project.group_column, sources)), None)


def group_numbers(view: View, column: str) -> Ints:
    """Number each row by its value in a column, which the view may have left out."""
    if column not in view.schema.columns:
        first = view.parts[0]
        view = View.of(first.source, first.split, range(first.metadata.rows))
        view = view.take(first.at(np.arange(len(first.rows))))
    view, numbers = view.select([column]), dict[object, int]()
    blocks = (plain(view.batch(block))[column] for block in view.blocks(np.arange(len(view))))
    values = (value for block in blocks for value in block)
    try:
        keys = ((row,) if value is None else value for row, value in enumerate(values))
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
    except TypeError:
        raise SpecError(
            f"The column {column} cannot be the group: it has several values a row."
        ) from None


def group_positions(view: View, column: str | None) -> list[Ints]:
    """Return the positions of each group's rows. Both are in the natural order of the ids."""
    metadata = view.parts[0].metadata
    if not (column := column or group_column(metadata)):
        raise SpecError(f"{metadata.ref} has no group. Name a column: groups('patient').")
    numbers, ids = group_numbers(view, column).tolist(), view.ids.fill_null("").to_pylist()
    ranks = {id_: rank for rank, id_ in enumerate(natural_order(set(ids)))}
    groups: dict[int, list[int]] = {}
    for position in sorted(range(len(ids)), key=lambda position: ranks[ids[position]]):
        groups.setdefault(numbers[position], []).append(position)
    return [np.array(positions) for positions in groups.values()]
