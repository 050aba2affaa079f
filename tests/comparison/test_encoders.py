"""`compare` on the same images under several encoders."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import latentry
from latentry.validation.quality import classify, hold_out
from support import encode, pooled


def labelled(count=200):
    """The top half of the second class is darker."""
    images = np.random.default_rng(0).integers(256, size=(count, 8, 8, 3), dtype=np.uint8)
    images[(labels := np.arange(count) % 2) == 1, :4] //= 2
    return images, labels


def halves(images):
    return {"top": pooled(images)[:, :6], "$bottom$": pooled(images)[:, 6:]}


def bottom(images):
    return pooled(images)[:, 6:]


def test_every_set_and_output_is_scored_against_the_best(cli):
    poor = encode(labelled(), bottom, "poor", size=8)[0]
    encode(labelled(220), halves, "good", size=8, dtype="float16")
    result = latentry.compare(poor, "good")
    scores = {score.name: score for score in result.scores}
    assert [(s.release[:4], s.row_bytes) for s in result.scores] == [
        *[("poor", 24), ("good", 12), ("good", 12), ("good", 24)]
    ]
    assert (result.best, result.frechet_distance) == ("good@1.0.0", None)
    assert "good@1.0.0 (top) is the most accurate" in result.verdict
    assert scores["good@1.0.0 (top)"].gain == {}
    first = result.scores[0]
    assert first.accuracy["knn"].value == poor.report.quality.latents.knn
    assert first.gain["knn"].low < first.accuracy["knn"].value - 1 < first.gain["knn"].high < 0
    assert "on 200 (5-fold cross-validation)" in result.method
    assert "too few" in result.warnings[0]
    printed = cli("compare", "poor", "good", "--html", "page.html").out
    assert printed == f"{result}\n"
    assert all(text in printed for text in ("100.0%", "best", "6 values, 12 B", "on CPU"))
    assert Path("page.html").read_text().count("data:image/png") == 2


def test_equal_sets_have_no_winner_and_other_labels_are_pointed_out():
    images, labels = labelled()
    splits = {"train": slice(100), "test": slice(100, None)}
    right, wrong = ({n: (images[x], y[x]) for n, x in splits.items()} for y in (labels, 1 - labels))
    first = encode(wrong, size=8, store="a")[0]
    second = encode(right, size=8, store="b", dtype="bfloat16")[0]
    result = latentry.compare(first, second)
    assert result.releases == ["photos@1.0.0 #1", "photos@1.0.0 #2"]
    assert "not clearly better" in result.verdict
    assert "on 100 (test)" in result.method
    assert "other labels for 200" in result.warnings[0]


def test_the_outputs_of_one_set_and_one_column_against_another_set():
    encode(labelled(), halves, "good", size=8)
    encode(labelled(), bottom, "poor", size=8)
    assert len(latentry.compare("good").scores) == 3
    scores = latentry.compare("poor", "good", column="latent/top").scores
    assert [score.outputs for score in scores] == [("latent",), ("top",)]
    assert "same encoder" in latentry.compare("good", "good").verdict
    with pytest.raises(latentry.SpecError, match="no float array"):
        latentry.compare("poor", "good", column="latent/side")


def test_nothing_wins_that_is_no_better_than_guessing():
    images, _ = labelled()
    rare = (np.arange(200) % 40 == 0).astype(int)
    result = latentry.compare(*(encode((images, rare), f, f.__name__)[0] for f in (pooled, bottom)))
    assert (result.best, result.chance) == (None, 0.975)
    assert "No set" in result.verdict


def test_saved_latents_are_matched_by_id_and_label():
    images, labels = labelled()

    def saved(name, model, rows=slice(None), labels=labels):
        columns = {"id": np.arange(200).astype(str), "latent": model(images), "label": labels}
        return latentry.save({key: values[rows] for key, values in columns.items()}, name=name)

    result = latentry.compare(saved("poor", bottom), saved("good", pooled, slice(None, 20, -1)))
    assert (result.best, result.scores[1].accuracy["knn"].value) == ("good@1.0.0", 1)
    assert "179 shared" in result.method
    with pytest.raises(latentry.SpecError, match="too few images"):
        latentry.compare("good", saved("others", bottom, labels=labels + 2))


def test_without_labels_there_is_no_verdict_but_neighbours_are_compared():
    images, _ = labelled(60)
    result = latentry.compare(encode(images, name="a")[0], encode(images, bottom, "b")[0])
    assert (result.best, result.scores[1].accuracy) == (None, {})
    assert 0.2 < result.scores[1].neighbour_agreement < 0.9
    assert "neighbours" in str(result)


def test_rows_of_one_group_do_not_count_as_independent():
    images, labels = labelled(40)
    images, labels = images.repeat(5, 0), labels.repeat(5)
    images[:, 0, 0, 0] = np.arange(200)  # or they would count once
    np.savez("rows.npz", images=images, labels=labels, patient=np.arange(200) // 5)
    widths = []
    for group in (None, "patient"):
        sets = [
            encode("rows.npz", model, f"{model.__name__}_{bool(group):d}", group=group)[0]
            for model in (bottom, pooled)
        ]
        widths.append(latentry.compare(*sets).scores[0].accuracy["linear"])
    alone, grouped = (each.high - each.low for each in widths)
    assert grouped > 1.8 * alone
    for pair in (("bottom_0", "pooled_1"), ("pooled_1", "bottom_0")):
        assert "by group" in latentry.compare(*pair).method


@pytest.mark.parametrize("groups", [None, np.arange(103) // 4])
def test_cross_validation_tests_each_labelled_row_once_as_scikit_learn_does(groups):
    random = np.random.default_rng(0)
    labels = random.integers(-1, 3, 103)
    features = np.float32(random.normal(size=(103, 5)) + labels[:, None] / 2)
    held_out = hold_out(labels, np.full(103, "train"), groups)
    assert sorted(held_out.tested) == list(np.flatnonzero(labels >= 0))
    assert len(held_out.folds) == 5
    correct = []
    for train, test in held_out.folds:
        assert (train ^ test == (labels >= 0)).all()
        assert groups is None or set(groups[train]).isdisjoint(groups[test])
        probe = make_pipeline(StandardScaler(), RidgeClassifier(0.1 * train.sum()))
        correct += list(
            probe.fit(features[train], labels[train]).predict(features[test]) == labels[test]
        )
    assert list(classify(features, labels, held_out)["linear"]) == correct
