"""Are the latents any good, and how do they compare with the last release's?"""

import numpy as np

from latentry.encoders.probe import relative_errors
from latentry.schemas.report import Accuracy, Comparison, Quality
from latentry.tfrecord.spans import Ints
from latentry.validation.sample import NEIGHBOURS, Sample, Vectors, centred, directions, nearest

_HELD_OUT = ("val", "valid", "validation", "test")
_FEWEST_ROWS = 5
_RIDGE = 0.1


def measure_quality(sample: Sample) -> Quality | None:
    labelled = sample.labels >= 0
    train = labelled & (sample.splits == "train")
    present = set(sample.splits[labelled])
    split = next(
        (each for each in (*_HELD_OUT, *sorted(present)) if each in present - {"train"}), None
    )
    if split and train.any():
        test = labelled & (sample.splits == split)
    else:
        test = labelled & (np.arange(len(sample)) % 5 == 0)
        train, split = labelled & ~test, "a fifth of the rows"
    if min(train.sum(), test.sum()) < _FEWEST_ROWS or len(set(sample.labels[train])) < 2:
        return None
    classes, labels = np.unique(sample.labels, return_inverse=True)

    def accuracy(vectors: Vectors) -> Accuracy:
        unit, scaled = directions(vectors), centred(vectors)
        votes = _knn(unit[train], labels[train], unit[test], len(classes))
        scores = _ridge(scaled[train], labels[train], scaled[test], len(classes))
        knn, linear = (float((each.argmax(1) == labels[test]).mean()) for each in (votes, scores))
        return Accuracy(knn=knn, linear=linear)

    step = max(sample.pixels.shape[1] // 16, 1)
    return Quality(
        held_out=split,
        train_rows=int(train.sum()),
        test_rows=int(test.sum()),
        latents=accuracy(sample.vectors),
        pixels=accuracy(
            sample.pixels[:, ::step, ::step].reshape(len(sample), -1).astype(np.float32)
        ),
        chance=float((labels[test] == np.bincount(labels[train]).argmax()).mean()),
    )


def _knn(known: Vectors, labels: Ints, asked: Vectors, classes: int) -> Vectors:
    """Nearer neighbours count for more, as in DINO's evaluation."""
    indices, similarities = nearest(known, asked, NEIGHBOURS)
    votes = np.zeros((len(asked), classes), np.float32)
    np.add.at(votes, (np.arange(len(asked))[:, None], labels[indices]), np.exp(similarities / 0.07))
    return votes


def _ridge(known: Vectors, labels: Ints, asked: Vectors, classes: int) -> Vectors:
    """A linear probe in closed form: no iterations, and no seed."""
    mean, std = known.mean(0), known.std(0) + 1e-6
    features, targets = (known - mean) / std, np.zeros((len(known), classes), np.float32)
    targets[np.arange(len(known)), labels] = 1
    gram = features.T @ features + _RIDGE * len(known) * np.eye(len(mean), dtype=np.float32)
    weights = np.linalg.solve(gram, features.T @ targets)
    return np.asarray((asked - mean) / std @ weights + targets.mean(0))


def compare(version: str, now: Vectors, before: Vectors) -> Comparison:
    """For the same rows. Neighbours can be compared whatever the two widths."""
    drift = kept = None
    if now.shape == before.shape:
        drift = float(relative_errors(now, before).clip(max=1e6).mean())
    if len(now) > NEIGHBOURS + 1:
        ours, theirs = (nearest(directions(each), None, NEIGHBOURS)[0] for each in (now, before))
        kept = float((ours[:, :, None] == theirs[:, None, :]).any(2).mean())
    return Comparison(version=version, rows=len(now), drift=drift, neighbours_kept=kept)
