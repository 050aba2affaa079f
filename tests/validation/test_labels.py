"""Suspect labels are ranked, each with a suggestion."""

import numpy as np
import pytest

from support import encode


def flat(images):
    return images.reshape(len(images), -1) / 255


def clusters(classes, each, spread=30):
    random = np.random.default_rng(0)
    labels = np.arange(classes * each) % classes
    looks = random.integers(60, 196, (classes, 5, 5, 3))[labels]
    return (looks + random.normal(0, spread, looks.shape)).clip(0, 255).astype("u1"), labels


def report_of(images, labels):
    return encode((images, labels), flat, size=5, thumbnails=False)[0].report


def suggested(report, name="label_conflicts"):
    return {int(flag.ids[0].rpartition("/")[2]): int(flag.label) for flag in report.lists[name]}


@pytest.mark.parametrize(
    ("classes", "each", "wrong"), [(4, 12, 6), (7, 14, 8), (150, 5, 10), (2, 6, 1)]
)
def test_wrong_labels_come_first_and_none_is_dropped(classes, each, wrong):
    images, truth = clusters(classes, each)
    labels = truth.copy()
    labels[:wrong] = (labels[:wrong] + 1) % classes
    report = report_of(images, labels)
    assert dict(list(suggested(report).items())[:wrong]) == dict(enumerate(truth[:wrong]))
    confidence = [flag.confidence for flag in report.lists["label_conflicts"]]
    assert confidence == sorted(confidence, reverse=True)
    assert report.flagged() == []


def test_half_of_a_class_under_another():
    images, truth = clusters(4, 40)
    moved = np.flatnonzero(truth == 0)[::2]
    found = suggested(report_of(images, np.where(np.isin(np.arange(160), moved), 1, truth)))
    assert len(found.keys() & set(moved)) >= 16


def test_beyond_the_limit_the_most_doubtful_are_scored(monkeypatch):
    monkeypatch.setattr("latentry.validation.labels.MAX_SCORES", 1)
    monkeypatch.setattr("latentry.validation.labels._CALIBRATION_ROWS", 10)
    images, truth = clusters(12, 8)
    report = report_of(images, np.where(np.arange(96) == 50, 0, truth))
    assert suggested(report) == {50: 2}
    assert "86 less doubtful" in report.not_checked[-1]


def test_images_without_a_label_get_a_suggestion():
    images, truth = clusters(3, 12)
    report = report_of(images, np.where(np.arange(36) < 6, -1, truth))
    assert suggested(report, "unlabelled") == dict(enumerate(truth[:6]))
    assert "label_conflicts" not in report.lists


def test_a_check_that_was_skipped_is_beside_the_verdict(capsys):
    images, labels = clusters(4, 20, spread=3000)
    capsys.readouterr()
    latents = encode((images, labels), flat, size=5)[0]
    printed, page = capsys.readouterr().err, (latents.path / "report.html").read_text()
    for text in (printed, page.partition("</header>")[0]):
        assert "label_conflicts, unlabelled: the latents predict only" in text
        assert "rotated" in text


def test_a_new_encoder_is_compared_with_the_old(capsys):
    data = clusters(4, 50)
    encode(data, lambda images: images[:, 0, 0, :2], size=5)
    latents = encode(data, flat, size=5)[0]
    change = latents.report.comparison.accuracy
    assert (change.verdict, change.new.knn) == ("better", latents.report.quality.latents.knn)
    assert change.old.knn < 0.9 < change.new.knn
    assert "encoder is better" in capsys.readouterr().err
    assert (
        "encoder is better" in (latents.path / "report.html").read_text().partition("</header>")[0]
    )
