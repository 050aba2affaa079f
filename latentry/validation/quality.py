"""Measure how well the latents predict labels, and how far two sets agree on neighbours."""

import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentry.dataset.vectors import Vectors
from latentry.schemas.report import Accuracy, Quality
from latentry.tfrecord.spans import Ints
from latentry.validation.neighbours import NEIGHBOURS, nearest_neighbours
from latentry.validation.sample import Sample, centred, directions

Mask = NDArray[np.bool_]

_HELD_OUT = ("val", "valid", "validation", "test")
_MIN_ROWS = 5
_RIDGE = 0.1


class HeldOut(NamedTuple):
    name: str
    train: Mask
    test: Mask


def measure_quality(sample: Sample, outputs: Iterable[tuple[str, Vectors]] = ()) -> Quality | None:
    """Score classifiers on the latents and on raw pixels, or return None without enough labels."""
    if not (held_out := hold_out(sample.labels, sample.splits, sample.groups)):
        return None
    name, train, test = held_out
    labels, step = sample.labels, max(sample.pixels.shape[1] // 16, 1)
    pixels = sample.pixels[:, ::step, ::step].reshape(len(sample), -1).astype(np.float32)
    return Quality(
        held_out=name,
        train_rows=int(train.sum()),
        test_rows=int(test.sum()),
        latents=accuracy(classify(sample.vectors, labels, held_out)),
        pixels=accuracy(classify(pixels, labels, held_out)),
        chance=float((labels[test] == np.bincount(labels[train]).argmax()).mean()),
        outputs={name: accuracy(classify(x, labels, held_out)) for name, x in outputs},
    )


def hold_out(labels: Ints, splits: NDArray[Any], groups: Ints | None) -> HeldOut | None:
    """Choose the rows to test on: a held-out split if there is one, or else every fifth row.

    With `groups`, no group is on both sides.
    """
    labelled = labels >= 0
    train = labelled & (splits == "train")
    others = set(splits[labelled]) - {"train"}
    split = next((name for name in (*_HELD_OUT, *sorted(others)) if name in others), None)
    test = labelled & (splits == split)
    if groups is not None and (is_seen := test & np.isin(groups, groups[train])).any():
        test &= ~is_seen
        split = f"{split}, without the groups in train" if test.sum() >= _MIN_ROWS else None
    if not (split and train.any()):
        numbers = np.arange(len(labels)) if groups is None else np.unique_inverse(groups)[1]
        test = labelled & (numbers % 5 == 0)
        train, split = labelled & ~test, f"a fifth of the {'rows' if groups is None else 'groups'}"
    if min(train.sum(), test.sum()) < _MIN_ROWS or len(set(labels[train])) < 2:
        return None
    return HeldOut(split, train, test)


def classify(vectors: Vectors, labels: Ints, held_out: HeldOut) -> dict[str, Mask]:
    """Return which test rows a k-NN vote and a ridge probe get right. Neither needs a seed."""
    from sklearn.linear_model import RidgeClassifier
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    _, train, test = held_out

    def correct(classifier: Any, features: Vectors) -> Mask:
        with warnings.catch_warnings(action="ignore"):  # sklearn warns about rare classes
            classifier.fit(features[train], labels[train])
            return np.asarray(classifier.predict(features[test]) == labels[test])

    # DINO's weights, exp(cosine / 0.07). Between unit vectors, cosine = 1 - distance² / 2.
    knn = KNeighborsClassifier(
        min(NEIGHBOURS, int(train.sum())), weights=lambda distance: np.exp(-(distance**2) / 0.14)
    )
    probe = make_pipeline(StandardScaler(), RidgeClassifier(_RIDGE * train.sum()))
    return {"knn": correct(knn, directions(vectors)), "linear": correct(probe, centred(vectors))}


def accuracy(correct: dict[str, Mask]) -> Accuracy:
    return Accuracy(**{name: float(rows.mean()) for name, rows in correct.items()})


def neighbour_agreement(first: Vectors, second: Vectors) -> float | None:
    """Return the share of neighbours that two sets of vectors for the same rows agree on."""
    if len(first) <= NEIGHBOURS + 1:
        return None
    ours, theirs = nearest_neighbours(directions(first)), nearest_neighbours(directions(second))
    return float((ours[:, :, None] == theirs[:, None, :]).any(2).mean())
