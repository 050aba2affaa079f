"""Every row is audited, copies are grouped, and what is found can be dropped."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

import latentry
from latentry import LatentryError, SpecError
from latentry.validation import neighbours
from support import ROOT, encode, flip_bit, numpy_project, photo_folder, picture, pooled, put


def flat(images):
    return images.reshape(len(images), -1) / 255


def noise(count, seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, 8, 8, 3), dtype=np.uint8)


def retouched(images, seed=1):
    changed = images + np.random.default_rng(seed).normal(0, 5, images.shape)
    return changed.clip(0, 255).astype(np.uint8)


def audit(splits, **options):
    return encode(splits, flat, size=8, thumbnails=False, **options)[0].report


def groups(report, name):
    return sorted(sorted(flag.ids) for flag in report.lists.get(name, ()))


@pytest.fixture(autouse=True)
def _small_map(monkeypatch):
    monkeypatch.setattr("latentry.pipeline.validation_report.pictures._POINTS", 50)
    monkeypatch.setattr("latentry.pipeline.validation_report.pictures._FLAGGED_POINTS", 10)


@pytest.mark.extended
def test_leaks_beyond_the_sample_are_found_and_all_listed(monkeypatch):
    monkeypatch.setattr(neighbours, "EXACT_PAIRS", 1000**2)
    train = noise(6000)
    splits = {"train": train, "test": retouched(train[:700])}
    report = audit(splits)
    assert (report.audited, report.sampled, len(groups(report, "split_leaks"))) == (6700, 5000, 700)
    dropped = report.flagged()
    assert len(dropped) == 700
    assert all("train" in id_ for id_ in dropped)

    limited = audit(splits, name="limited", validation={"sample": 5000})
    assert limited.audited == 5000
    assert 400 < len(groups(limited, "split_leaks")) < 600
    assert '"sample": 5000' in Path(".latentry/specs/limited.json").read_text()


@pytest.mark.parametrize("exact_pairs", [10**9, 100], ids=["exact", "cells"])
def test_an_update_gives_the_neighbours_of_a_new_search(monkeypatch, exact_pairs):
    random = np.random.default_rng(0)
    vectors = (random.normal(size=(20, 16))[np.arange(900) % 20] * 3).astype(np.float32)
    vectors += random.normal(size=vectors.shape)
    distances = np.square(vectors[:, None] - vectors).sum(2) + np.diag(np.full(900, np.inf))
    new = np.arange(900) >= 850
    known = np.argsort(distances[:850, :850])[:, :10]
    known = np.take_along_axis(distances[:850], known, 1).astype(np.float32), known
    monkeypatch.setattr(neighbours, "EXACT_PAIRS", exact_pairs)
    for found in (
        neighbours.nearest_neighbours(vectors),
        neighbours.update_neighbours(vectors, new, new, known)[1],
    ):
        assert (np.sort(found) == np.sort(np.argsort(distances)[:, :10])).mean() > 0.99


@pytest.mark.extended
def test_a_large_graph_is_kept_as_changes_that_give_the_findings_of_a_new_audit(monkeypatch):
    monkeypatch.setattr("latentry.pipeline.validation_report.graph_cache.SMALL_GRAPH", 0)
    monkeypatch.setattr(neighbours, "EXACT_PAIRS", 100)
    images = np.concatenate([originals := noise(1200), retouched(originals[:4])])

    def copies(*gone, added=4):
        rows = np.setdiff1d(np.arange(1200 + added), gone)
        report = audit(images[rows])
        pairs = groups(report, "near_duplicates")
        firsts = [rows[min(int(id_.rpartition("/")[2]) for id_ in pair)] for pair in pairs]
        return sorted(firsts), report.queried

    assert copies(added=1) == ([0], 1201)
    [base] = Path(".latentry/cache/neighbours").iterdir()
    before = base.read_bytes()
    assert copies(added=3) == ([0, 1, 2], 2)
    assert copies(1, added=3)[0] == [0, 2]
    assert copies() == ([0, 1, 2, 3], 2)  # one is new, and one is back
    changes = sorted(set(base.parent.iterdir()) - {base})
    assert (len(changes), base.read_bytes()) == (3, before)
    assert all(file.stat().st_size < len(before) / 10 for file in changes)
    flip_bit(changes[1], changes[1].stat().st_size // 2)
    assert copies(0)[0] == [1, 2, 3]


def test_after_a_small_change_only_new_rows_are_queried(cli):
    def save(names, images):
        Path("photos").mkdir(exist_ok=True)
        for name, image in zip(names, images, strict=True):
            Image.fromarray(image).save(f"photos/{name}.png")

    images = noise(300)
    save([*range(300), "a", "b"], [*images, *retouched(images[:2])])
    assert audit("photos").queried == 302
    save(["c"], retouched(images[2:3]))
    assert audit("photos").queried == 1
    Path("photos/a.png").unlink()
    report = audit("photos")
    assert 0 < report.queried < 40
    assert groups(report, "near_duplicates") == [["1.png", "b.png"], ["2.png", "c.png"]]

    [cached] = Path(".latentry/cache/neighbours").iterdir()
    flip_bit(cached, cached.stat().st_size // 2)
    Path("photos/b.png").unlink()
    report = audit("photos")
    assert (report.queried, groups(report, "near_duplicates")) == (301, [["2.png", "c.png"]])
    cli("gc")
    assert not cached.exists()


@pytest.mark.extended
def test_look_alike_digits_raise_no_alarm():
    digits = load_digits()
    images = (digits.images * 255 / 16).astype(np.uint8)[..., None].repeat(3, 3)
    parts = {"train": slice(0, None, 2), "test": slice(1, None, 2)}
    splits = {name: (images[rows], digits.target[rows]) for name, rows in parts.items()}
    report = encode(splits, flat, thumbnails=False)[0].report
    assert (report.cautions, report.flagged()) == ([], [])
    assert len(report.flagged("label_conflicts")) == len(report.lists["label_conflicts"]) > 0


def test_more_copies_than_neighbours_are_one_group():
    images = noise(60)
    copies = (images[0] + np.random.default_rng(0).normal(0, 1.5, (30, 8, 8, 3))).clip(0, 255)
    report = audit(np.concatenate([images, copies.astype(np.uint8), images[[1] * 30]]))
    assert [len(ids) for ids in groups(report, "near_duplicates")] == [31]
    assert [len(ids) for ids in groups(report, "exact_duplicates")] == [31]
    assert len(report.flagged()) == 60


def test_flagged_and_exclude_ids_give_a_clean_release_and_encode_nothing(cli):
    photo_folder(count=30)
    shutil.copy("photos/train/cat/0.png", "photos/train/cat/0 (copy) é.png")
    shutil.copy("photos/train/cat/4.png", "photos/train/dog/=4.png")
    shutil.copy("photos/train/dog/1.png", "photos/val/dog/leak.png")
    picture(1).save("photos/train/dog/1.bmp")
    Path("photos/val/cat/broken.jpg").write_bytes(b"\xff\xd8\xff nothing")
    validation = {"block": {"split_leaks": 0}}
    with pytest.raises(LatentryError, match="split_leaks"):
        encode(validation=validation)

    leaked = ["train/dog/1.bmp", "train/dog/1.png"]
    assert cli("flagged", "photos", "--finding", "split_leaks").out.splitlines() == leaked
    entries = cli("flagged", "photos", "--json", "--finding", "conflicting_copies").json
    assert {each["id"] for each in entries} == {"train/cat/4.png", "train/dog/=4.png"}
    assert [each["drop"] for each in entries] == [False, True]
    assert entries[0]["reason"] in ("labelled cat, dog", "labelled dog, cat")
    printed = cli("flagged", "photos").out
    assert printed.splitlines() == sorted(
        [*leaked, "train/cat/0 (copy) é.png", "val/cat/broken.jpg"]
    )
    Path("dropped.txt").write_text(printed + entries[1]["id"])
    latents, counts = encode(validation=validation, exclude_ids="dropped.txt")
    assert (counts.encoded, counts.images, latents.report.verdict) == (0, 30, "pass")
    assert cli("flagged", "photos").out == ""
    assert "Did you mean outliers" in cli("flagged", "photos", "--finding", "outlier", code=2).err
    assert "no earlier" in cli("flagged", "photos", "--finding", "removed_images", code=2).err


def test_one_of_a_group_stays_even_if_it_is_an_outlier():
    images = noise(40) // 8
    images[:2] = np.where(noise(1, seed=5) > 100, 255, 0)
    report = audit(images)
    assert len(report.flagged("outliers")) == 2
    assert len(report.flagged()) == 1


@pytest.mark.parametrize("keep_tensors", [True, False])
def test_the_images_that_stop_a_run_are_listed(cli, keep_tensors):
    photo_folder()
    broken = [f"train/cat/bad{n}.jpg" for n in range(5)]
    for id_ in broken:
        Path("photos", id_).write_bytes(b"\xff\xd8\xff" + id_.encode())
    with pytest.raises(LatentryError, match="max_rejected"):
        encode(keep_tensors=keep_tensors)
    Path("dropped.txt").write_text(printed := cli("flagged", "photos").out)
    assert printed.splitlines() == broken
    encode(keep_tensors=keep_tensors, exclude_ids="dropped.txt")
    assert cli("flagged", "photos").out == ""


def test_every_id_behind_a_warning_is_kept(cli):
    for seed in range(8):
        put(f"photos/{seed}.png", seed)
    Path("photos/metadata.csv").write_text("file_name,size\n0.png,1\n1.png,2\n")
    [flag] = encode()[0].report.lists["warnings"]
    assert (flag.ids, flag.note) == (
        tuple(f"{n}.png" for n in range(2, 8)),
        "no row in metadata.csv",
    )
    assert cli("flagged", "photos").out == ""
    assert cli("flagged", "photos", "--finding", "warnings").out.split() == list(flag.ids)


def test_latents_that_do_no_better_than_pixels_get_a_warning(cli):
    images, labels = noise(200), np.arange(200) % 2
    images[labels == 1, :4] //= 2
    report = encode((images, labels), lambda x: pooled(x)[:, 6:], size=8)[0].report
    assert [line.partition(":")[0] for line in report.cautions] == ["gain_over_pixels"]
    printed = cli("report", "photos").out
    assert f"k-NN {report.quality.latents.knn:.1%} (" in printed
    assert "split_leaks: the set has only one split." in printed


def test_other_settings_validate_a_release_again_once(cli):
    photo_folder()
    shutil.copy("photos/train/cat/0.png", "photos/train/cat/copy.png")
    numpy_project()
    cli("run")
    numpy_project(validation={"warn": {"exact_duplicates": 1}})
    for replayed in (False, True):
        cli("run")
        report = cli("report", "photos", "--json").json
        assert (report["verdict"], bool(report["checks"][0]["replayed_from"])) == ("pass", replayed)
    assert cli("flagged", "photos").out == ""
    assert cli("flagged", "photos@1.0.0").out == "train/cat/copy.png\n"


def test_a_report_without_whole_lists_is_not_passed_off_as_clean(cli):
    shutil.copytree(ROOT / "tests/format_1", ".", dirs_exist_ok=True)
    assert "run the set again" in cli("flagged", "photos", code=2).err
    assert "up to date" in cli("run", "photos").out
    cli("flagged", "photos")
    with pytest.raises(SpecError, match="not been audited"):
        latentry.save([1.0], name="saved").report.flagged()


def test_diff_scores_two_checkpoints_side_by_side(cli):
    images, labels = noise(300), np.arange(300) % 2
    images[labels == 1, :4] //= 2
    splits = {"train": (images[:200], labels[:200]), "test": (images[200:], labels[200:])}
    poor = encode(splits, lambda x: pooled(x)[:, 6:], "poor", size=8)[0]
    good = encode(splits, pooled, "good", size=8, dtype="float16")[0]
    scores = cli("diff", "poor", "good", "--json").json["scores"]
    for side, latents in (("old", poor), ("new", good)):
        assert scores[side]["accuracy"]["knn"]["value"] == latents.report.quality.latents.knn
        assert scores[side]["images_per_second"] > 0
    # Wilson's interval for 100 of 100.
    assert scores["new"]["accuracy"]["knn"]["low"] == pytest.approx(0.963, abs=1e-3)
    assert 0.2 < scores["gain"]["knn"]["low"] < scores["gain"]["knn"]["value"]
    assert 0.05 < scores["neighbour_agreement"] < 0.9
    printed = cli("diff", "good", "poor").out
    assert all(text in printed for text in ("worse", "12 values, 24 B", "6 values, 24 B", "on CPU"))
    encode(noise(5, seed=9), flat, "other", size=8)
    assert "no image in common" in cli("diff", "good", "other").out


def test_copies_are_linked_past_their_own_crowds():
    """Each image's ten neighbours are all copies from its own split."""
    images, random = noise(40), np.random.default_rng(0)
    train, test = (
        (image + random.normal(0, 0.5, (12, 8, 8, 3))).round().clip(0, 255).astype(np.uint8)
        for image in (images[0], retouched(images[0]))
    )
    report = audit({"train": np.concatenate([images, train]), "test": test})
    assert [len(ids) for ids in groups(report, "split_leaks")] == [25]


def test_one_scene_with_different_marks_is_not_a_copy():
    images = np.stack([np.asarray(picture(max(seed, 7), 32)) for seed in range(30)])
    for number in range(8):
        images[number, 4 * number, 10] ^= 128
    assert encode(images, flat, size=32)[0].report.flagged("near_duplicates") == []


def test_a_looser_part_of_the_set_is_not_outliers():
    images = noise(90)
    images[30:] = images[30:] // 16 + 100
    assert audit(images).flagged("outliers") == []


def test_the_larger_copy_and_the_likelier_label_stay():
    images = noise(40) // 2
    images[20:] += 127
    for number, image in enumerate(images):
        (folder := Path("photos", "light" if number >= 20 else "dark")).mkdir(0o777, True, True)
        Image.fromarray(image).save(folder / f"{number}.png")
    Image.fromarray(images[0].repeat(4, 0).repeat(4, 1)).save("photos/dark/0 original.bmp")
    shutil.copy("photos/light/20.png", "photos/dark/x.png")
    report = encode("photos", flat, size=8, filter="box")[0].report
    assert report.flagged() == ["dark/0.png"]
    assert report.flagged("conflicting_copies") == ["dark/x.png"]


def test_images_that_were_excluded_on_purpose_raise_no_alarm():
    Path("dropped.txt").write_text("\n".join(photo_folder()[:4]))
    encode()
    report = encode(exclude_ids="dropped.txt")[0].report
    assert (report.changes.removed, report.changes.excluded, report.cautions) == (0, 4, [])
