"""Score encoders side by side, on the images that their releases share."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentry.comparison.shared_images import SharedImages
from latentry.dataset.index import IndexedRows
from latentry.dataset.tensors import StoredTensor, float_tensor, latent_tensors, stored_tensors
from latentry.dataset.vectors import Vectors, read_vectors
from latentry.errors import DataError
from latentry.schemas.comparison import Estimate, Score, SetComparison, overall_verdict
from latentry.schemas.report import wilson_interval
from latentry.support.messages import some
from latentry.support.ordering import natural_order
from latentry.validation.copies import Mask
from latentry.validation.quality import HeldOut, chance, classify, neighbour_agreement

_FEW_TEST_ROWS = 500
_MIN_TIMED_IMAGES = 16  # with fewer, the first batch's warm-up is most of the time


class Scored(NamedTuple):
    score: Score
    correct: dict[str, Mask]  # by classifier
    vectors: Vectors


def compare_encoders(shared: SharedImages, names: list[str], column: str | None) -> SetComparison:
    scores, correct, first = [], [], None
    for number, source in enumerate(shared.sources):
        for tensors in outputs_to_score(source, column):
            score, rows, vectors = score_outputs(shared, number, tensors)
            first = vectors if first is None else first
            agreement = neighbour_agreement(first, vectors)
            update = {"release": names[number], "neighbour_agreement": agreement}
            scores.append(score.model_copy(update=update))
            correct.append(rows)
    method, warnings = shared.method, list(shared.disagreements(names))
    best, guess, verdict = None, None, "Without accuracy, there is no verdict."
    if held_out := shared.held_out:
        top = max(range(len(scores)), key=lambda n: (scores[n].mean_accuracy, -scores[n].row_bytes))
        for n in set(range(len(scores))) - {top}:
            gain = paired_gain(shared, correct[top], correct[n])
            scores[n] = scores[n].model_copy(update={"gain": gain})
        guess = chance(shared.labels, held_out)
        method += f" Always guessing the commonest class gives {guess:.1%}."
        warnings += _warnings(shared, held_out)
        verdict = "No set does clearly better than that guess."
        if _beats(scores[top], guess):
            best, verdict = scores[top].release, _verdict(scores[top], scores, guess)
    return SetComparison(
        releases=names,
        verdict=verdict,
        method=method,
        warnings=warnings,
        scores=scores,
        chance=guess,
        best=best,
    )


def outputs_to_score(source: IndexedRows, column: str | None) -> list[list[StoredTensor]]:
    """Return `column` if the release has it, or else each output alone and all of them together."""
    metadata = source.release.metadata
    tensors = {tensor.key: tensor for tensor in latent_tensors(metadata)}
    if (is_named := column in stored_tensors(metadata)) or not tensors:
        return [[float_tensor(metadata, column if is_named else None)]]
    alone = [[tensors[key]] for key in natural_order(tensors)]
    return [*alone, [tensor for [tensor] in alone]] if len(alone) > 1 else alone


def score_outputs(shared: SharedImages, number: int, tensors: list[StoredTensor]) -> Scored:
    """Score these outputs of one release, as one vector."""
    source, held_out = shared.sources[number], shared.held_out
    metadata, report = source.release.metadata, source.release.report()
    vectors = np.concatenate(list(read_vectors(source, shared.rows[number], tensors)))
    if not (metadata.lineage.images or np.isfinite(vectors).all()):  # encoded sets are validated
        raise DataError(f"{metadata.ref} has NaN or infinity in its latents. Remove those rows.")
    correct = classify(vectors, shared.labels, held_out) if held_out else {}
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
        accuracy={name: _accuracy(shared, rows) for name, rows in correct.items()},
        values=sum(column.values.size for column in first),
        row_bytes=sum(column.values.nbytes for column in first),
        images_per_second=speed.images / speed.seconds if speed else None,
        device=speed.device if speed else None,
    )
    return Scored(score, correct, vectors)


def paired_gain(
    shared: SharedImages, old: dict[str, Mask], new: dict[str, Mask]
) -> dict[str, Estimate]:
    """Estimate each difference of accuracies, with Bonett and Price's interval (2012)."""
    gain = {}
    for name in old:
        change = new[name].astype(int) - old[name]
        count = _independent_rows(shared, change)
        won, lost = ((np.mean(change == n) * count + 1) / (count + 2) for n in (1, -1))
        half = 1.96 * np.sqrt((won + lost - (won - lost) ** 2) / (count + 2))
        low, high = np.clip([won - lost - half, won - lost + half], -1, 1)
        gain[name] = Estimate(value=change.mean(), low=low, high=high)
    return gain


def _accuracy(shared: SharedImages, correct: Mask) -> Estimate:
    low, high = wilson_interval(correct.mean(), _independent_rows(shared, correct))
    return Estimate(value=correct.mean(), low=low, high=high)


def _independent_rows(shared: SharedImages, outcomes: NDArray[Any]) -> float:
    """Return the effective sample size. The rows of one group tend to fail together."""
    if shared.groups is None or not shared.held_out:
        return len(outcomes)
    groups, errors = shared.groups[shared.held_out.tested], outcomes - outcomes.mean()
    by_row, by_group = (errors**2).sum(), (np.bincount(groups, errors) ** 2).sum()
    if not (by_row and by_group):
        return len(np.unique(groups))
    return float(len(outcomes) * min(by_row / by_group, 1))


def _warnings(shared: SharedImages, held_out: HeldOut) -> Iterator[str]:
    labels, tested = shared.labels, len(held_out.tested)
    if tested < _FEW_TEST_ROWS:
        yield f"{tested:,} test rows are too few to show a small difference."
    unseen = sum((~np.isin(labels[test], labels[train])).sum() for train, test in held_out.folds)
    if unseen:
        yield f"The classifiers never saw the class of {unseen:,} of the {tested:,} test rows."


def _beats(score: Score, guess: float) -> bool:
    return any(each.low > guess + 1e-9 for each in score.accuracy.values())


def _verdict(best: Score, scores: list[Score], guess: float) -> str:
    close = [each for each in scores if each.gain and overall_verdict(each.gain) != "worse"]
    has_other_sets = any(each.release != best.release for each in scores)
    rivals = [each.name for each in close if each.release != best.release or not has_other_sets]
    verdict = f"{best.name} is the most accurate, and its lead is clear."
    if rivals:
        verdict = (
            f"There is no clear winner: {best.name} is not clearly better than {some(rivals)}."
        )
    elif close:
        verdict = f"{best.name} is the most accurate, and its lead over the other sets is clear."
    usable = [best, *(each for each in close if _beats(each, guess))]
    smallest = min(usable, key=lambda each: (each.row_bytes, -each.mean_accuracy))
    if (rivals or smallest is not best) and any(s.row_bytes > smallest.row_bytes for s in usable):
        verdict += f" {smallest.name} is the smallest that is not clearly worse."
    return verdict
