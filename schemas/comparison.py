"""What `latentry compare` finds. It is printed, and never stored."""

from collections.abc import Iterator
from statistics import fmean

from pydantic import Field, computed_field

from latentry.schemas.base import Model
from latentry.support.messages import byte_size, counted, format_table, some

CLASSIFIERS = {"knn": "k-NN", "linear": "probe"}

Table = tuple[list[str], list[list[str]]]  # the header, and the rows
Pairs = list[tuple[str, str]]  # the id of a row, and that of a row of the reference


class Estimate(Model):
    """A figure with its 95% confidence interval."""

    value: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        """Of a difference."""
        return "better" if self.low > 0 else "worse" if self.high < 0 else "within noise"

    def as_share(self) -> str:
        return f"{self.value:.1%} ({100 * self.low:.1f} to {100 * self.high:.1f})"

    def as_points(self) -> str:
        return f"{100 * self.value:+.1f} ({100 * self.low:+.1f} to {100 * self.high:+.1f})"


def overall_verdict(gain: dict[str, Estimate]) -> str:
    """Return "better", "worse", "mixed" or "within noise", given each classifier's gain."""
    verdicts = {each.verdict for each in gain.values()} - {"within noise"}
    return "mixed" if len(verdicts) > 1 else next(iter(verdicts), "within noise")


class Score(Model):
    """The accuracy, size and speed of some outputs of one release."""

    release: str
    checkpoint: str
    outputs: tuple[str, ...]  # several are joined into one vector
    accuracy: dict[str, Estimate]  # of "knn" and "linear", if there are labels
    gain: dict[str, Estimate] = Field(default_factory=dict)  # over the best, row by row
    neighbour_agreement: float | None = None  # with the first
    values: int  # in one latent
    row_bytes: int
    images_per_second: float | None
    device: str | None

    @property
    def name(self) -> str:
        return f"{self.release} ({' + '.join(self.outputs)})"

    @property
    def mean_accuracy(self) -> float:
        return fmean(each.value for each in self.accuracy.values())

    @property
    def size(self) -> str:
        return f"{counted(self.values, 'value')}, {byte_size(self.row_bytes)}"

    @property
    def speed(self) -> str:
        rate = self.images_per_second
        return f"{rate:,.1f} on {self.device}" if rate else "not measured"


class Distances(Model):
    """How far one release's images are from those of the first release, the reference."""

    release: str
    rows: int
    frechet_distance: float
    kernel_distance: float
    kernel_interval: tuple[float, float]  # 95%
    precision: float  # the share of its rows that lie among the reference's
    recall: float  # the share of the reference's rows that lie among its own
    differs_in: list[str]  # the figures that are clearly worse than the reference's own
    identical_images: Pairs = Field(repr=False)
    likely_copies: Pairs = Field(repr=False)  # judged by their latents alone

    @property
    def copies(self) -> dict[str, Pairs]:
        return {"identical": self.identical_images, "likely copies": self.likely_copies}

    @property
    def copy_count(self) -> int:
        return len(self.identical_images) + len(self.likely_copies)


class SetComparison(Model):
    """The result of `latentry.compare`. Printing it gives the table of `latentry compare`.

    Attributes:
        releases: The releases, in the order given.
        verdict: The conclusion, in a few sentences.
        method: What was measured, and on which rows.
        warnings: Why a figure may mislead, such as too few rows.
        scores: For the same images, one entry for each release and output.
        chance: The accuracy of always guessing the commonest class.
        best: The most accurate release, if it beats chance. The verdict says how clear its lead is.
        distances: For different images, one entry for each release after the first.
        frechet_distance: That of the second release, as are `kernel_distance`, `precision` and
            `recall`. They are None for the same images.
    """

    releases: list[str]
    verdict: str
    method: str
    warnings: list[str]
    scores: list[Score] = Field(default_factory=list)
    chance: float | None = None
    best: str | None = None
    distances: list[Distances] = Field(default_factory=list)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def frechet_distance(self) -> float | None:
        return self.distances[0].frechet_distance if self.distances else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def kernel_distance(self) -> float | None:
        return self.distances[0].kernel_distance if self.distances else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def precision(self) -> float | None:
        return self.distances[0].precision if self.distances else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def recall(self) -> float | None:
        return self.distances[0].recall if self.distances else None

    def __str__(self) -> str:
        warnings = (f"Warning: {warning}" for warning in self.warnings)
        lines = *format_table(*self.table()), "", *self._examples(), self.method, *warnings
        return "\n".join([*lines, self.verdict])

    def table(self) -> Table:
        rows = [*map(_score_cells, self.scores), *map(_distance_cells, self.distances)]
        header = list({name: None for row in rows for name in row})
        return header, [[row.get(name, "") for name in header] for row in rows]

    def _examples(self) -> Iterator[str]:
        for each in self.distances:
            for kind, pairs in each.copies.items():
                if pairs:
                    listed = some([" = ".join(pair) for pair in pairs], 3)
                    yield f"{kind.capitalize()} in {each.release}: {listed}."


def _score_cells(score: Score) -> dict[str, str]:
    cells = {"set": score.name}
    for name, accuracy in score.accuracy.items():
        gain = score.gain[name].as_points() if score.gain else "best"
        cells |= {CLASSIFIERS[name]: accuracy.as_share(), f"{CLASSIFIERS[name]} vs best": gain}
    if not score.accuracy and score.neighbour_agreement is not None:
        cells["neighbours shared with the first"] = f"{score.neighbour_agreement:.1%}"
    return cells | {"a latent": score.size, "images a second": score.speed}


def _distance_cells(each: Distances) -> dict[str, str]:
    low, high = each.kernel_interval
    return {
        "set": each.release,
        "rows": f"{each.rows:,}",
        "Fréchet": f"{each.frechet_distance:.5g}",
        "kernel": f"{each.kernel_distance:.3g} ({low:.3g} to {high:.3g})",
        "precision": f"{each.precision:.1%}",
        "recall": f"{each.recall:.1%}",
        **{kind: f"{len(pairs):,}" for kind, pairs in each.copies.items()},
    }
