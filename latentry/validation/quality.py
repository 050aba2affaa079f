"""Measure how well the latents predict labels, and how far two sets agree on neighbours."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentry.dataset.vectors import Vectors
from latentry.schemas.report import Accuracy, Quality
from latentry.tfrecord.spans import Ints
from latentry.validation.copies import Mask
from latentry.validation.neighbours import NEIGHBOURS, nearest_neighbours
from latentry.validation.sample import Sample, centred, directions

_HELD_OUT = ("val", "valid", "validation", "test")
_MIN_ROWS = 5
_FOLDS = 5
_MIN_FOLDED_ROWS = 20
_RIDGE = 0.1


class Fold(NamedTuple):
    train: Mask
    test: Mask


class HeldOut(NamedTuple):
    """The rows to test on, each with the rows to fit on. No row is tested twice."""

    name: str
    folds: list[Fold]

    @property
    def tested(self) -> Ints:
        return np.concatenate([np.flatnonzero(fold.test) for fold in self.folds])


def measure_quality(sample: Sample, outputs: Iterable[tuple[str, Vectors]]) -> Quality | None:
    """Score classifiers on the latents and on raw pixels, or return None without enough labels."""
    if not (held_out := hold_out(sample.labels, sample.splits, sample.groups)):
        return None
    labels, step = sample.labels, max(sample.pixels.shape[1] // 16, 1)
    pixels = sample.pixels[:, ::step, ::step].reshape(len(sample), -1).astype(np.float32)
    return Quality(
        held_out=held_out.name,
        train_rows=min(int(fold.train.sum()) for fold in held_out.folds),
        test_rows=len(held_out.tested),
        latents=accuracy(classify(sample.vectors, labels, held_out)),
        pixels=accuracy(classify(pixels, labels, held_out)),
        chance=chance(labels, held_out),
        outputs={name: accuracy(classify(x, labels, held_out)) for name, x in outputs},
    )


def hold_out(labels: Ints, splits: NDArray[Any], groups: Ints | None) -> HeldOut | None:
    """Choose the rows to test on: a held-out split if there is one, or else all, fold by fold.

    With `groups`, no group is on both sides.
    """
    labelled = labels >= 0
    train = labelled & (splits == "train")
    others = set(splits[labelled]) - {"train"}
    split = next((name for name in (*_HELD_OUT, *sorted(others)) if name in others), None)
    test = labelled & (splits == split)
    if groups is not None and (is_seen := test & np.isin(groups, groups[train])).any():
        test &= ~is_seen
        split = f"{split}, without the groups in train"
    fold = Fold(train, test)
    if split and test.sum() >= _MIN_ROWS and _can_fit(fold, labels):
        return HeldOut(split, [fold])
    return _cross_validation(labels, groups)


def _cross_validation(labels: Ints, groups: Ints | None) -> HeldOut | None:
    labelled, numbers = labels >= 0, np.full(len(labels), -1)
    rows = np.flatnonzero(labelled)
    if len(rows) < _MIN_FOLDED_ROWS:
        return None
    units = rows if groups is None else groups[rows]
    _, first, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    # Deal the units out class by class, so that every fold has its share of each.
    ranks = np.argsort(np.argsort(labels[rows[first]], kind="stable"))
    numbers[rows] = ranks[unit_of_row] % _FOLDS
    folds = [Fold(labelled & (numbers != n), numbers == n) for n in range(numbers.max() + 1)]
    if not (folds := [fold for fold in folds if _can_fit(fold, labels)]):
        return None
    name = f"{len(folds)}-fold cross-validation{'' if groups is None else ' by group'}"
    return HeldOut(name, folds)


def _can_fit(fold: Fold, labels: Ints) -> bool:
    return bool(fold.train.sum() >= _MIN_ROWS and np.ptp(labels[fold.train]) > 0)


def classify(vectors: Vectors, labels: Ints, held_out: HeldOut) -> dict[str, Mask]:
    """Return which tested rows a k-NN vote and a ridge probe get right. Neither needs a seed."""
    from sklearn.linear_model import RidgeClassifier
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    def knn(rows: int) -> Any:
        # DINO's weights, exp(cosine / 0.07). Between unit vectors, cosine = 1 - distance² / 2.
        return KNeighborsClassifier(
            min(NEIGHBOURS, rows), weights=lambda distance: np.exp(-(distance**2) / 0.14)
        )

    def probe(rows: int) -> Any:
        return make_pipeline(StandardScaler(), RidgeClassifier(_RIDGE * rows))

    def correct(classifier: Callable[[int], Any], features: Vectors) -> Mask:
        with warnings.catch_warnings(action="ignore"):  # sklearn warns about rare classes
            predicted = [
                classifier(train.sum()).fit(features[train], labels[train]).predict(features[test])
                for train, test in held_out.folds
            ]
        return np.asarray(np.concatenate(predicted) == labels[held_out.tested])

    return {"knn": correct(knn, directions(vectors)), "linear": correct(probe, centred(vectors))}


def chance(labels: Ints, held_out: HeldOut) -> float:
    """Return the accuracy of always guessing the commonest class of the training rows."""
    fitted = np.any([fold.train for fold in held_out.folds], axis=0)
    return float((labels[held_out.tested] == np.bincount(labels[fitted]).argmax()).mean())


def accuracy(correct: dict[str, Mask]) -> Accuracy:
    return Accuracy(**{name: float(rows.mean()) for name, rows in correct.items()})


def neighbour_agreement(first: Vectors, second: Vectors) -> float | None:
    """Return the share of neighbours that two sets of vectors for the same rows agree on."""
    if len(first) <= NEIGHBOURS + 1:
        return None
    ours, theirs = nearest_neighbours(directions(first)), nearest_neighbours(directions(second))
    return float((ours[:, :, None] == theirs[:, None, :]).any(2).mean())
