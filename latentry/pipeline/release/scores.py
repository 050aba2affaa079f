"""Score a release's encoder against an earlier one's, for `latentry diff` and the report."""

from collections.abc import Iterator
from importlib.util import find_spec

from latentry.dataset.index import IndexedRows
from latentry.dataset.tensors import latent_tensors
from latentry.schemas.base import Model
from latentry.schemas.comparison import CLASSIFIERS, Estimate, Score
from latentry.store.releases import Release

_ROWS = 10_000


class Scores(Model):
    old: Score
    new: Score
    shared_images: int
    rows: int  # those that were measured
    held_out: str | None
    test_rows: int
    method: str
    gain: dict[str, Estimate]  # the new accuracy minus the old, row by row
    neighbour_agreement: float | None

    def table(self) -> Iterator[list[str]]:
        """Yield the rows of a table with the columns: figure, old, new and difference."""
        sides = old, new = self.old, self.new
        yield ["checkpoint", old.checkpoint, new.checkpoint, ""]
        for name, gain in self.gain.items():
            shares = [side.accuracy[name].as_share() for side in sides]
            yield [f"{CLASSIFIERS[name]} accuracy", *shares, f"{gain.as_points()}, {gain.verdict}"]
        yield ["a latent", old.size, new.size, f"{new.row_bytes / old.row_bytes:.3g}x"]
        yield ["outputs scored", *(", ".join(side.outputs) for side in sides), ""]
        before, after = (side.images_per_second for side in sides)
        ratio = f"{after / before:.3g}x" if before and after else ""
        yield ["images a second", old.speed, new.speed, ratio]

    def sentences(self) -> Iterator[str]:
        if self.neighbour_agreement is not None:
            yield f"They agree on {self.neighbour_agreement:.1%} of the 10 nearest neighbours."
        yield self.method


def score(old: Release, new: Release) -> Scores | str | None:
    """Return the scores, or why there are none. Return None unless two encoders made the two."""
    columns = [release.metadata.latent_columns.get("latent") for release in (old, new)]
    if not all(column and column.images for column in columns):
        return None
    if old.metadata.is_comparable(new.metadata, "latent"):
        return None
    if not find_spec("sklearn"):
        return "Their accuracy is not compared, because that needs the full install."
    from latentry.comparison.same_images import paired_gain, score_outputs
    from latentry.comparison.shared_images import SharedImages
    from latentry.validation.quality import neighbour_agreement

    shared = SharedImages([IndexedRows(old), IndexedRows(new)], _ROWS)
    if not shared.count:
        return "Their accuracy is not compared, because they have no image in common."
    outputs = (latent_tensors(release.metadata) for release in (old, new))
    before, after = (score_outputs(shared, *each) for each in enumerate(outputs))
    return Scores(
        old=before.score,
        new=after.score,
        shared_images=shared.count,
        rows=len(before.vectors),
        held_out=shared.held_out and shared.held_out.name,
        test_rows=len(shared.held_out.tested) if shared.held_out else 0,
        method=shared.method,
        gain=paired_gain(shared, before.correct, after.correct),
        neighbour_agreement=neighbour_agreement(before.vectors, after.vectors),
    )
