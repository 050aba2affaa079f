"""Score two encoders side by side on the images that two releases share, for `latentry diff`."""

from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np

from latentry.dataset.grouping import group_column, group_numbers
from latentry.dataset.index import IndexedRows
from latentry.dataset.vectors import Vectors, read_vectors
from latentry.dataset.view import View
from latentry.schemas.base import Model
from latentry.schemas.report import wilson_interval
from latentry.store.releases import Release
from latentry.support.arrow_ops import first_positions, positions_in
from latentry.support.messages import byte_size, counted
from latentry.tfrecord.spans import Ints
from latentry.validation.sample import label_numbers, shared_equally

_ROWS = 10_000
_MIN_TIMED_IMAGES = 16  # with fewer, the first batch's warm-up is most of the time


class Estimate(Model):
    """A figure with its 95% confidence interval."""

    value: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        """Of a difference."""
        return "better" if self.low > 0 else "worse" if self.high < 0 else "within noise"


class Side(Model):
    checkpoint: str
    accuracy: dict[str, Estimate]  # of "knn" and "linear", if there are labels
    outputs: tuple[str, ...]  # several are joined into one vector
    values: int  # in one latent
    row_bytes: int
    images_per_second: float | None
    device: str | None


class Scores(Model):
    old: Side
    new: Side
    shared_images: int
    rows: int  # those that were measured
    held_out: str | None
    test_rows: int
    gain: dict[str, Estimate]  # the new accuracy minus the old, row by row
    neighbour_agreement: float | None

    def table(self) -> Iterator[list[str]]:
        """Yield the rows of a table with the columns: figure, old, new and difference."""
        sides = self.old, self.new
        yield ["checkpoint", *(side.checkpoint for side in sides), ""]
        for name, gain in self.gain.items():
            shares = [side.accuracy[name] for side in sides]
            cells = [f"{s.value:.1%} ({100 * s.low:.1f} to {100 * s.high:.1f})" for s in shares]
            change = f"{100 * gain.value:+.1f} ({100 * gain.low:+.1f} to {100 * gain.high:+.1f})"
            title = "k-NN accuracy" if name == "knn" else "probe accuracy"
            yield [title, *cells, f"{change}, {gain.verdict}"]
        sizes = [f"{counted(side.values, 'value')}, {byte_size(side.row_bytes)}" for side in sides]
        yield ["a latent", *sizes, f"{self.new.row_bytes / self.old.row_bytes:.3g}x"]
        yield ["outputs scored", *(", ".join(side.outputs) for side in sides), ""]
        old, new = rates = [side.images_per_second for side in sides]
        speeds = [
            f"{rate:,.1f} on {side.device}" if rate else "not measured"
            for rate, side in zip(rates, sides, strict=True)
        ]
        yield ["images a second", *speeds, f"{new / old:.3g}x" if old and new else ""]

    def sentences(self) -> Iterator[str]:
        if self.neighbour_agreement is not None:
            yield f"They agree on {self.neighbour_agreement:.1%} of the 10 nearest neighbours."
        rows = f"Measured on {self.rows:,} of the {counted(self.shared_images, 'image')} in both."
        if self.held_out:
            yield f"{rows} Accuracy is on {self.test_rows:,} ({self.held_out}), with 95% intervals."
        else:
            yield f"{rows} There are too few labels to measure accuracy."


def score(old: Release, new: Release) -> Scores | str | None:
    """Return the scores, or why there are none. Return None unless two encoders made the two."""
    columns = [release.metadata.latent_columns.get("latent") for release in (old, new)]
    if not (columns[0] and columns[1] and columns[0].images and columns[1].images):
        return None
    keys = [release.metadata.lineage.key for release in (old, new)]
    have_equal_plain_views = keys[0] and keys[1] and keys[0].view_digest == keys[1].view_digest
    if columns[0].space == columns[1].space or have_equal_plain_views:
        return None
    if not find_spec("sklearn"):
        return "Their accuracy is not compared, because that needs the full install."
    from latentry.validation import quality

    before, after = IndexedRows(old), IndexedRows(new)
    old_rows = positions_in(after.table["image"], before.table["image"])
    # Only one row of each file, since a copy in another split would flatter both encoders.
    is_first = first_positions(after.table["image"]) == np.arange(len(old_rows))
    shared = np.flatnonzero((old_rows >= 0) & is_first)
    spans = map(after.split_rows, new.metadata.splits)
    rows = shared_equally([shared[(shared >= s.start) & (shared < s.stop)] for s in spans], _ROWS)
    if not len(rows):
        return "Their accuracy is not compared, because they have no image in common."
    vectors = _vectors(before, old_rows[rows]), _vectors(after, rows)
    index = after.table.take(rows)
    labels = label_numbers(index)
    groups = None
    if column := group_column(new.metadata):
        groups = group_numbers(View.of(after, "all", range(new.metadata.rows)).take(rows), column)
    held_out = quality.hold_out(labels, np.array(index["split"].to_pylist(), object), groups)
    first, second = (quality.classify(v, labels, held_out) if held_out else {} for v in vectors)
    return Scores(
        old=_side(before, first),
        new=_side(after, second),
        shared_images=len(shared),
        rows=len(rows),
        held_out=held_out and held_out.name,
        test_rows=int(held_out.test.sum()) if held_out else 0,
        gain={name: _gain(first[name], second[name]) for name in first},
        neighbour_agreement=quality.neighbour_agreement(*vectors),
    )


def _vectors(source: IndexedRows, rows: Ints) -> Vectors:
    return np.concatenate(list(read_vectors(source, rows)))


def _side(source: IndexedRows, correct: dict[str, np.ndarray]) -> Side:
    leaves, report = source.codec.leaves_for(["latent"]), source.release.report()
    # With buckets the size varies a little, and the first row stands for all.
    first = source.read(np.arange(1), [leaf for leaf in leaves if leaf.channels]).values()
    speed = report and report.speed
    speed = speed if speed and speed.images >= _MIN_TIMED_IMAGES else None
    accuracy = {}
    for name, rows in correct.items():
        low, high = wilson_interval(rows.mean(), len(rows))
        accuracy[name] = Estimate(value=rows.mean(), low=low, high=high)
    return Side(
        checkpoint=source.release.metadata.latent_columns["latent"].checkpoint.ref,
        accuracy=accuracy,
        outputs=source.release.metadata.lineage.output or [leaf.key for leaf in leaves],
        values=sum(column.values.size for column in first),
        row_bytes=sum(column.values.nbytes for column in first),
        images_per_second=speed.images / speed.seconds if speed else None,
        device=speed.device if speed else None,
    )


def _gain(old: np.ndarray, new: np.ndarray) -> Estimate:
    """Estimate a paired difference of accuracies, with Bonett and Price's interval (2012)."""
    won, lost = ((np.sum(rows) + 1) / (len(old) + 2) for rows in (new & ~old, old & ~new))
    half = 1.96 * np.sqrt((won + lost - (won - lost) ** 2) / (len(old) + 2))
    low, high = np.clip([won - lost - half, won - lost + half], -1, 1)
    return Estimate(value=new.mean() - old.mean(), low=low, high=high)
