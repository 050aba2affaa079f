"""Measure how well the latents predict labels, and how they differ from the last release's."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentry.encoders.probe import relative_errors
from latentry.schemas.report import Accuracy, Comparison, Quality
from latentry.tfrecord.spans import Ints
from latentry.validation.sample import (
    NEIGHBOURS,
    Sample,
    Vectors,
    centred,
    directions,
    nearest_neighbours,
)

_HELD_OUT = ("val", "valid", "validation", "test")
_MIN_ROWS = 5
_RIDGE = 0.1


def measure_quality(sample: Sample) -> Quality | None:
    """Score classifiers on the latents and on raw pixels, or return None without enough labels.

    They are tested on a held-out split if there is one, or else on every fifth row.
    """
    labelled = sample.labels >= 0
    train = labelled & (sample.splits == "train")
    others = set(sample.splits[labelled]) - {"train"}
    split = next((name for name in (*_HELD_OUT, *sorted(others)) if name in others), None)
    if split and train.any():
        test = labelled & (sample.splits == split)
    else:
        test = labelled & (np.arange(len(sample)) % 5 == 0)
        train, split = labelled & ~test, "a fifth of the rows"
    if min(train.sum(), test.sum()) < _MIN_ROWS or len(set(sample.labels[train])) < 2:
        return None
    labels, step = sample.labels, max(sample.pixels.shape[1] // 16, 1)
    pixels = sample.pixels[:, ::step, ::step].reshape(len(sample), -1).astype(np.float32)
    return Quality(
        held_out=split,
        train_rows=int(train.sum()),
        test_rows=int(test.sum()),
        latents=_accuracy(sample.vectors, labels, train, test),
        pixels=_accuracy(pixels, labels, train, test),
        chance=float((labels[test] == np.bincount(labels[train]).argmax()).mean()),
    )


def _accuracy(vectors: Vectors, labels: Ints, train: NDArray[Any], test: NDArray[Any]) -> Accuracy:
    """Score a k-NN vote and a ridge probe. Neither needs iterations or a seed."""
    from sklearn.linear_model import RidgeClassifier
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    def score(classifier: Any, features: Vectors) -> float:
        with warnings.catch_warnings(action="ignore"):  # sklearn warns about rare classes
            classifier.fit(features[train], labels[train])
            return float(classifier.score(features[test], labels[test]))

    # DINO's weights, exp(cosine / 0.07). Between unit vectors, cosine = 1 - distance² / 2.
    knn = KNeighborsClassifier(
        min(NEIGHBOURS, int(train.sum())), weights=lambda distance: np.exp(-(distance**2) / 0.14)
    )
    probe = make_pipeline(StandardScaler(), RidgeClassifier(_RIDGE * train.sum()))
    return Accuracy(knn=score(knn, directions(vectors)), linear=score(probe, centred(vectors)))


def compare(version: str, now: Vectors, before: Vectors) -> Comparison:
    """Measure drift and neighbour overlap between two releases' vectors for the same rows.

    Drift needs vectors of equal width. Neighbours can be compared at any widths.
    """
    drift = kept = None
    if now.shape == before.shape:
        drift = float(relative_errors(now, before).clip(max=1e6).mean())
    if len(now) > NEIGHBOURS + 1:
        new, old = nearest_neighbours(directions(now)), nearest_neighbours(directions(before))
        kept = float((new[:, :, None] == old[:, None, :]).any(2).mean())
    return Comparison(version=version, rows=len(now), drift=drift, neighbours_kept=kept)
