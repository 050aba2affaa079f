"""`group`: the images of one patient or video stay together."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import latentry
from latentry import SpecError
from support import encode, indexed, placed, pooled, put, write_tree

GROUPED = {"pattern": "{patient}/*", "group": "patient"}
HALVES = {"train": 0.5, "val": 0.5}


def splits_by_group(latents):
    pairs = {(row["patient"], split) for split in latents for row in latents[split]}
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


def test_a_group_keeps_one_split_for_life():
    write_tree("photos", "p{1..8}/{1..3}.png")
    encode(pattern="{patient}/*", splits=HALVES)
    first = splits_by_group(latentry.update("photos", group="patient", encoder=pooled))
    assert set(first.values()) == set(HALVES)
    for n in range(1, 9):  # renamed, so that its hash would put it elsewhere
        shutil.move(f"photos/p{n}", f"photos/q{n}")
        put(f"photos/q{n}/new.png", 100 + n)
    second = splits_by_group(latentry.update("photos", encoder=pooled))
    assert second == {name.replace("p", "q"): split for name, split in first.items()}
    third = splits_by_group(
        latentry.update("photos", splits={"train": 3, "val": 1}, encoder=pooled)
    )
    assert all(third[name] == "train" for name, split in second.items() if split == "train")


def test_every_split_gets_a_group():
    write_tree("d", "p{1..3}/{1,2}.png")
    ratios = {"train": 98, "val": 1, "test": 1}
    assert indexed("d", **GROUPED, splits=ratios)[1].splits == {"train": 2, "test": 2, "val": 2}
    with pytest.raises(SpecError, match="2 groups"):
        indexed("d", **GROUPED, splits=ratios, exclude="p1")
    with pytest.raises(SpecError, match="Did you mean patient"):
        indexed("d", pattern="{patient}/*", group="patients")


def test_few_groups_meet_the_ratios_in_every_class():
    write_tree("d", "{sick/s,well/w}{0..4}/{1,2}.png")
    rows = placed("d", pattern="{label}/{p}/*", group="p", splits={"train": 0.8, "val": 0.2})
    assert sorted(label for split, label in rows.values() if split == "val") == [
        *["sick"] * 2,
        *["well"] * 2,
    ]


def patients(split_of):
    """Ten patients, whose images are alike. The label says nothing about the pixels."""
    random, lines = np.random.default_rng(0), ["file,patient,label,split"]
    Path("photos").mkdir()
    for patient in range(10):
        look = random.integers(20, 230, (2, 2, 3))
        for n in range(6):
            pixels = (look + random.integers(0, 9, look.shape)).astype("u1")
            Image.fromarray(pixels).save(f"photos/{patient}_{n}.png")
            lines.append(f"{patient}_{n}.png,{patient},{patient % 2},{split_of(patient, n)}")
    Path("photos/metadata.csv").write_text("\n".join(lines))


def test_leaking_groups_are_listed_and_not_tested_on():
    patients(lambda patient, n: "val" if patient > 7 or (patient < 3 and n < 2) else "train")
    assert encode()[0].report.quality.test_rows == 18
    report = encode(group="patient")[0].report
    [finding] = [each for each in report.findings if each.name == "group_leaks"]
    assert (finding.status, finding.value) == ("warn", 3)
    assert finding.flags[0].note == "0: 4 in train and 2 in val"
    assert report.quality.test_rows == 12


@pytest.mark.parametrize("other", ["train", "val"])
def test_without_a_clean_split_whole_groups_are_held_out(other):
    patients(lambda _, n: other if n < 2 else "train")
    assert encode()[0].report.quality.latents.knn == 1
    quality = encode(group="patient")[0].report.quality
    assert (quality.held_out, quality.test_rows) == ("5-fold cross-validation by group", 60)
    assert quality.latents.knn < 1


def test_bags():
    write_tree("photos", "p{1..4}/{1,2,10}.png")
    train = encode(**GROUPED)[0]["train"]
    bags = list(train.select("id", "latent").groups())
    assert [bag["id"].tolist() for bag in bags[:1]] == [["p1/1.png", "p1/2.png", "p1/10.png"]]
    assert [bag["latent"].shape for bag in bags] == [(3, 12)] * 4
    np.testing.assert_array_equal(bags[3]["latent"][2], train.get("p4/10.png")["latent"])
    orders = [[b["patient"][0] for b in train.groups(shuffle=True, seed=s)] for s in (0, 0, 1)]
    assert orders[0] == orders[1] != orders[2]
    assert sum(len(bag["id"]) for bag in train[2:7].groups()) == 5
    saved = latentry.save({"x": np.arange(4), "k": [1, 2, 1, 2]}, name="plain")["train"]
    assert [bag["x"].tolist() for bag in saved.groups("k")] == [[0, 2], [1, 3]]
    with pytest.raises(SpecError, match="no group"):
        saved.groups()
