"""Predict each image's label from all the others, to rank the labels that are likely wrong.

Two classifiers vote, and both leave the image itself out exactly. Its neighbours follow any shape
of class. Linear discriminant analysis sees a class that is filed under another in bulk.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentry.tfrecord.spans import Ints
from latentry.validation.keypoints import Floats
from latentry.validation.neighbours import NEIGHBOURS, as_float32

MIN_CLASS = 3  # images. Fewer cannot show what a class looks like

MAX_SCORES = 100_000_000  # images times classes

_MIN_GAIN = 0.2  # the share of the errors of guessing that the predictions must avoid
_LOW_ERROR = 0.1  # or else, as where one class has nearly all images
_SHRINKAGE = 0.5
_COVARIANCE_ROWS = 20_000
_CALIBRATION_ROWS = 2000
_BLOCK_VALUES = 1 << 22
_FLOOR = 0.03  # no estimate of a probability is finer than this
_CLOSENESS = 0.4  # of the squared distance between unit vectors


class Predictions(NamedTuple):
    """The nodes that have no label, or whose label is not the likeliest, the surest first."""

    nodes: Ints
    labels: Ints
    confidence: Floats  # in the likeliest label: against the node's own, or else against all
    judged: int  # how many labels were looked at
    left_out: int  # how many nodes were beyond the limit
    error: float  # the share of a sample's labels that are not the likeliest
    is_useful: bool  # if not, the predictions are little better than guessing, and none is made


def predict_labels(directions: Any, labels: Ints, nodes: NDArray[Any]) -> Predictions | None:
    """Predict the graph's `nodes` from each other. `labels` has -1 for an unlabelled node."""
    if ((sizes := np.bincount(labels[labels >= 0])) >= MIN_CLASS).sum() < 2:
        return None
    is_judged = (labels >= 0) & (sizes[labels] >= MIN_CLASS)
    nearby = np.append(labels, -1).astype(np.int32)[nodes["neighbours"]]
    model, sample = _Discriminant(directions, labels, sizes), np.flatnonzero(is_judged)
    sample = _spread(sample, min(_CALIBRATION_ROWS, max(_BLOCK_VALUES // len(sizes), 100)))
    temperature = model.temperature(sample)

    def predict(block: Ints) -> tuple[Ints, Ints, Floats]:
        """Return the nodes that another label suits better, that label, and the confidence."""
        own, rows = labels[block], np.arange(len(block))
        votes = _votes(nearby[block], nodes["distances"][block], own, sizes)
        linear = _softmax(model.scores(block) / temperature)
        shares = np.where(votes.any(1, keepdims=True), (votes + linear) / 2, linear)
        best = shares.argmax(1)
        ours, theirs = shares[rows, own] + _FLOOR, shares[rows, best] + _FLOOR
        confidence = np.where(own < 0, shares[rows, best], theirs / (theirs + ours))
        return block[best != own], best[best != own], confidence[best != own]

    error, guessing = len(predict(sample)[0]) / len(sample), 1 - sizes.max() / sizes.sum()
    is_useful = error <= max((1 - _MIN_GAIN) * guessing, _LOW_ERROR)
    # Where nearly all neighbours agree with a label, nothing could outvote them.
    agreeing = (nearby == labels[:, None]).sum(1)
    is_open = (is_judged & (agreeing < NEIGHBOURS - 1)) | (labels < 0)
    wanted = np.flatnonzero(is_open & is_useful)
    if (limit := max(MAX_SCORES // len(sizes), _CALIBRATION_ROWS)) < (count := len(wanted)):
        median = np.sort(nearby[wanted], axis=1)[:, NEIGHBOURS // 2, None]
        against = (nearby[wanted] == median).sum(1) - agreeing[wanted]
        wanted = wanted[np.argsort(-against, kind="stable")[:limit]]
    blocks = [sample[:0], *_blocks(wanted, max(len(sizes), model.width))]
    chosen, likeliest, confidence = map(np.concatenate, zip(*map(predict, blocks), strict=True))
    order = np.argsort(-confidence, kind="stable")
    found = chosen[order], likeliest[order], confidence[order]
    return Predictions(*found, int(is_judged.sum()), count - len(wanted), error, bool(is_useful))


class _Discriminant:
    """Gaussian classes with one shrunk covariance."""

    def __init__(self, directions: Any, labels: Ints, sizes: Ints) -> None:
        from scipy.linalg import cholesky, solve_triangular  # slow to import
        from scipy.sparse import csr_array

        self._directions, self._labels, self._sizes = directions, labels, sizes
        self.width, labelled = directions.shape[1], np.flatnonzero(labels >= 0)
        means = np.zeros((len(sizes), self.width), np.float32)
        for block in _blocks(labelled, self.width):
            places = labels[block], np.arange(len(block))
            members = csr_array((np.ones(len(block), "f4"), places), (len(sizes), len(block)))
            means += members @ as_float32(directions[block])
        means /= sizes.clip(1)[:, None]
        sample = _spread(labelled, _COVARIANCE_ROWS)
        offsets = as_float32(directions[sample]) - means[labels[sample]]
        covariance = (offsets.T @ offsets).astype(np.float64) / len(sample)
        ridge = _SHRINKAGE * np.trace(covariance) / self.width + 1e-9
        lower = cholesky((1 - _SHRINKAGE) * covariance + ridge * np.eye(self.width), lower=True)
        self._whiten = solve_triangular(lower, np.eye(self.width), lower=True).T.astype(np.float32)
        self._means, self._weight = means @ self._whiten, (1 - _SHRINKAGE) / len(labelled)

    def scores(self, nodes: Ints) -> Floats:
        """Return each class's log likelihood, as if the node had not been trained on."""
        points, own = as_float32(self._directions[nodes]) @ self._whiten, self._labels[nodes]
        rows, count = np.flatnonzero(own >= 0), self._sizes[own[own >= 0]]
        growth = count / (count - 1).clip(1)  # of its distance from a mean that lacks it
        distances = (
            np.square(points).sum(1, keepdims=True)
            - 2 * points @ self._means.T
            + np.square(self._means).sum(1)
        )
        # Take the node's own offset out of the covariance, by Sherman and Morrison's formula.
        offsets, weight = points[rows] - self._means[own[rows]], (self._weight * growth)[:, None]
        along = (offsets * points[rows]).sum(1, keepdims=True) - offsets @ self._means.T
        left = (1 - weight * np.square(offsets).sum(1, keepdims=True)).clip(1e-3)
        distances[rows] += weight * along**2 / left
        distances[rows, own[rows]] *= growth**2
        # The mean of few images is further from any other by chance, which is no evidence.
        members = np.tile(self._sizes, (len(nodes), 1))
        members[rows, own[rows]] -= 1
        fair = distances * members / (members + 1)
        return np.where(members >= MIN_CLASS - 1, -fair / 2, -np.inf)

    def temperature(self, nodes: Ints) -> float:
        """Return the scale of the scores that predicts the labels best, allowing for wrong ones."""
        scores, own = self.scores(nodes), (np.arange(len(nodes)), self._labels[nodes])

        def fit(temperature: float) -> float:
            return float(np.log(_softmax(scores / temperature)[own] + 0.05 / len(scores.T)).sum())

        return float(max(np.geomspace(0.3, 3000, 17), key=fit))


def _votes(nearby: Ints, distances: Floats, own: Ints, sizes: Ints) -> Floats:
    """Return each node's weighted k-NN vote by class, corrected for small classes."""
    rows, votes = np.arange(len(own)), np.zeros((len(own), len(sizes)), np.float32)
    weights = np.where(nearby >= 0, np.exp(-distances.clip(0, 4) / _CLOSENESS), 0)
    others = sizes[nearby] - (nearby == own[:, None])
    np.add.at(votes, (rows[:, None], nearby), weights / others.clip(MIN_CLASS, NEIGHBOURS))
    return np.asarray(votes / votes.sum(1, keepdims=True).clip(1e-30))


def _softmax(scores: Floats) -> Floats:
    weights = np.exp(scores - scores.max(1, keepdims=True))
    return np.asarray(weights / weights.sum(1, keepdims=True))


def _spread(nodes: Ints, count: int) -> Ints:
    return nodes[:: len(nodes) // count + 1]


def _blocks(nodes: Ints, width: int) -> Iterator[Ints]:
    step = max(_BLOCK_VALUES // width, 1)
    return (nodes[start : start + step] for start in range(0, len(nodes), step))
