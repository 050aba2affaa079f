"""Score encoders side by side, on the images that their releases share."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentry.dataset.grouping import group_column, group_numbers
from latentry.dataset.index import IndexedRows
from latentry.dataset.tensors import StoredTensor, float_tensor, latent_tensors
from latentry.dataset.vectors import Vectors, read_vectors
from latentry.dataset.view import View
from latentry.schemas.comparison import Estimate, Score, SetComparison, overall_verdict
from latentry.schemas.report import wilson_interval
from latentry.support.arrow_ops import first_positions, positions_in, take_rows
from latentry.support.messages import counted, some
from latentry.support.ordering import natural_order
from latentry.tfrecord.spans import Ints
from latentry.validation.copies import Mask
from latentry.validation.quality import HeldOut, classify, hold_out, neighbour_agreement
from latentry.validation.sample import label_numbers, sample_rows

_ROWS = 20_000
_FEW_TEST_ROWS = 500
_MIN_TIMED_IMAGES = 16  # with fewer, the first batch's warm-up is most of the time


class Scored(NamedTuple):
    score: Score
    correct: dict[str, Mask]  # by classifier
    vectors: Vectors


class SharedImages:
    """A sample of the images that all of some releases have.

    Their labels, splits and groups are those of the last release that has labels.
    """

    def __init__(self, sources: Sequence[IndexedRows], size: int = _ROWS) -> None:
        labelled = [source for source in sources if source.release.metadata.classes]
        self.sources, self.judge = sources, (labelled or sources)[-1]
        images = self.judge.table["image"]
        # Only one row of each file, since a copy in another split would flatter every encoder.
        is_first = first_positions(images) == np.arange(len(images))
        places = np.array([positions_in(images, source.table["image"]) for source in sources])
        shared = np.flatnonzero(is_first & (places >= 0).all(0))
        self.count = len(shared)
        if self.count:
            shared = shared[sample_rows(take_rows(self.judge.table, shared), size)]
        self._chosen, self.rows = shared, places[:, shared]  # in the judge, and in each source

    @cached_property
    def held_out(self) -> HeldOut | None:
        splits = np.array(take_rows(self.judge.table, self._chosen)["split"].to_pylist(), object)
        return hold_out(self._labels, splits, self._groups)

    @property
    def method(self) -> str:
        rows = f"Measured on {len(self._chosen):,} of {counted(self.count, 'shared image')}."
        if not self.held_out:
            return f"{rows} There are too few labels to measure accuracy."
        tested = f"{len(self.held_out.tested):,} ({self.held_out.name})"
        return f"{rows} Accuracy is on {tested}, with 95% intervals."

    def score(self, number: int, tensors: list[StoredTensor]) -> Scored:
        """Score these outputs of one release, as one vector."""
        source, held_out = self.sources[number], self.held_out
        metadata, report = source.release.metadata, source.release.report()
        vectors = np.concatenate(list(read_vectors(source, self.rows[number], tensors)))
        correct = classify(vectors, self._labels, held_out) if held_out else {}
        # With buckets the size varies a little, and the first row stands for all.
        leaves = [leaf for tensor in tensors for leaf in tensor.leaves if leaf.channels]
        first = source.read(np.arange(1), leaves).values()
        speed = report and report.speed
        speed = speed if speed and speed.images >= _MIN_TIMED_IMAGES else None
        key, made_by = metadata.lineage.key, metadata.latent_columns.get(tensors[0].column)
        names = {stored: name for name, stored in key.record_keys.items()} if key else {}
        score = Score(
            release=metadata.ref,
            checkpoint=made_by.checkpoint.ref if made_by else "unknown",
            outputs=[names.get(tensor.key, tensor.key) for tensor in tensors],
            accuracy={name: self._share(rows) for name, rows in correct.items()},
            values=sum(column.values.size for column in first),
            row_bytes=sum(column.values.nbytes for column in first),
            images_per_second=speed.images / speed.seconds if speed else None,
            device=speed.device if speed else None,
        )
        return Scored(score, correct, vectors)

    def gain(self, old: dict[str, Mask], new: dict[str, Mask]) -> dict[str, Estimate]:
        """Estimate each paired difference of accuracies, with Bonett and Price's interval."""
        gain = {}
        for name in old:
            change = new[name].astype(int) - old[name]
            count = self._independent_rows(change)
            won, lost = ((np.mean(change == n) * count + 1) / (count + 2) for n in (1, -1))
            half = 1.96 * np.sqrt((won + lost - (won - lost) ** 2) / (count + 2))
            low, high = np.clip([won - lost - half, won - lost + half], -1, 1)
            gain[name] = Estimate(value=change.mean(), low=low, high=high)
        return gain

    def disagreements(self) -> Iterator[str]:
        """Say which releases label the shared images otherwise than the one that is used."""
        labels = take_rows(self.judge.table, self._chosen)["label"].to_pylist()
        for source, rows in zip(self.sources, self.rows, strict=True):
            own, metadata = take_rows(source.table, rows)["label"], source.release.metadata
            count = sum(a != b for a, b in zip(own.to_pylist(), labels, strict=True))
            if count and metadata.classes:
                yield (
                    f"{metadata.ref} has other labels for {counted(count, 'image')}. All sets "
                    f"were scored on those of {self.judge.release.metadata.ref}."
                )

    @cached_property
    def _labels(self) -> Ints:
        return label_numbers(take_rows(self.judge.table, self._chosen))

    @cached_property
    def _groups(self) -> Ints | None:
        if not (column := group_column(metadata := self.judge.release.metadata)):
            return None
        everything = View.of(self.judge, "all", range(metadata.rows))
        return group_numbers(everything.take(self._chosen), column)

    def _share(self, correct: Mask) -> Estimate:
        low, high = wilson_interval(correct.mean(), self._independent_rows(correct))
        return Estimate(value=correct.mean(), low=low, high=high)

    def _independent_rows(self, outcomes: NDArray[Any]) -> float:
        """Return the effective sample size. The rows of one group tend to fail together."""
        if self._groups is None or not self.held_out:
            return len(outcomes)
        groups, errors = self._groups[self.held_out.tested], outcomes - outcomes.mean()
        by_row, by_group = (errors**2).sum(), (np.bincount(groups, errors) ** 2).sum()
        if not (by_row and by_group):
            return len(np.unique(groups))
        return float(len(outcomes) * min(by_row / by_group, 1))


def compare_encoders(shared: SharedImages, names: list[str], column: str | None) -> SetComparison:
    scores, correct, first = [], [], None
    for number, source in enumerate(shared.sources):
        for tensors in _candidates(source, column):
            score, rows, vectors = shared.score(number, tensors)
            first = vectors if first is None else first
            agreement = neighbour_agreement(first, vectors)
            update = {"release": names[number], "neighbour_agreement": agreement}
            scores.append(score.model_copy(update=update))
            correct.append(rows)
    warnings, best = list(shared.disagreements()), None
    verdict = "Without accuracy there is no verdict. Label 20 images or more, in two classes."
    if shared.held_out:
        top = max(range(len(scores)), key=lambda n: _merit(scores[n]))
        for n in set(range(len(scores))) - {top}:
            scores[n] = scores[n].model_copy(update={"gain": shared.gain(correct[top], correct[n])})
        best, verdict = scores[top].release, _verdict(scores[top], scores)
        if (tested := len(shared.held_out.tested)) < _FEW_TEST_ROWS:
            half = max(each.high - each.low for s in scores for each in s.gain.values()) / 2
            warnings.append(
                f"{tested:,} rows are too few to show a difference of under about "
                f"{100 * half:.0f} points."
            )
    return SetComparison(
        releases=names,
        verdict=verdict,
        method=shared.method,
        warnings=warnings,
        scores=scores,
        best=best,
    )


def _candidates(source: IndexedRows, column: str | None) -> list[list[StoredTensor]]:
    """Return each output alone, and all of them together if there are several."""
    tensors = {tensor.key: tensor for tensor in latent_tensors(source.release.metadata)}
    if column or not tensors:
        return [[float_tensor(source.release.metadata, column)]]
    alone = [[tensors[key]] for key in natural_order(tensors)]
    return [*alone, [tensor for [tensor] in alone]] if len(alone) > 1 else alone


def _merit(score: Score) -> tuple[float, int]:
    return sum(accuracy.value for accuracy in score.accuracy.values()), -score.row_bytes


def _verdict(best: Score, scores: list[Score]) -> str:
    close = [each for each in scores if each.gain and overall_verdict(each.gain) != "worse"]
    if rivals := [each.name for each in close if each.release != best.release]:
        verdict = f"{best.name} scores highest, but is not clearly better than {some(rivals)}."
    else:
        verdict = f"{best.name} is the most accurate, and its lead over the other sets is clear."
    smallest = min([best, *close], key=lambda each: each.row_bytes)
    if smallest is best:
        return verdict
    return f"{verdict} {smallest.name} is smaller, and not clearly worse."
